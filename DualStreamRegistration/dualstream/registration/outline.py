"""The skin as a soft mask, which looks the same in CT and MR."""

import torch
from torch import Tensor

from ..core.grid import Grid
from ..tensor_ops.filters import apply_ramp, dilate, erode, gaussian_blur
from ..tensor_ops.image import TensorImage
from .parameters import refinement as parameters
from .parameters.preprocessing import CT_AIR
from .preprocessing.scan import PreprocessedScan

_BAND_RADIUS = (parameters.OUTLINE_BAND_VOXELS, parameters.OUTLINE_BAND_VOXELS, 0)


def shows_air(scan: PreprocessedScan) -> bool:
    """False for a CT that was clipped to the soft-tissue window, in which fat and air look alike."""
    return scan.modality == "mr" or bool(scan.source.data.min() < CT_AIR / 2)


def compute_outline(scan: PreprocessedScan) -> TensorImage:
    """Return the fraction of each voxel of ``scan.source`` that lies inside the skin."""
    image, grid = scan.source
    ramp = parameters.CT_OUTLINE_RAMP if scan.modality == "ct" else parameters.MR_OUTLINE_RAMP
    bounds = torch.cat([erode(scan.body, _BAND_RADIUS), dilate(scan.body, (1, 1, 0))])
    return TensorImage(apply_ramp(image, *ramp).clamp(*TensorImage(bounds, scan.grid).resample(grid).split(1)), grid)


def compute_outline_reliability(scan: PreprocessedScan, grid: Grid) -> Tensor:
    """Return weights ``(1, k, j, i)`` on ``grid`` that are 0 where an MR's skin is too dark to stand out from noise."""
    if scan.modality == "ct":
        return scan.body.new_ones(1, *grid.shape)
    band = scan.body - erode(scan.body, _BAND_RADIUS)
    coarse = scan.grid.with_spacing(parameters.SKIN_SIGMA_MM)
    sums = gaussian_blur(TensorImage(torch.cat([band * scan.image, band]), scan.grid).downsample(coarse), 1.0)
    return TensorImage(apply_ramp(sums[:1] / (sums[1:] + 1e-3), *parameters.SKIN_SIGNAL_RAMP), coarse).resample(grid)
