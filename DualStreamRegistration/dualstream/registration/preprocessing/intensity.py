"""Intensity normalization, and block averaging to a bounded resolution."""

import numpy as np
import torch
import torch.nn.functional as F

from ...core.modality import find_hounsfield_offset, sample_values
from ...core.volume import Modality, Volume
from ...tensor_ops.image import TensorImage
from ..parameters import preprocessing as parameters
from ..parameters.preprocessing import AIR_HU, CT_AIR, CT_WINDOW_HU


def _find_window(volume: Volume, modality: Modality) -> tuple[float, float]:
    """Return the stored values that are mapped to 0 and 1."""
    if modality == "ct":
        offset = find_hounsfield_offset(volume.voxels) or 0
        return CT_WINDOW_HU[0] + offset, CT_WINDOW_HU[1] + offset
    values = sample_values(volume.voxels)
    foreground = values[values > values.min()]
    if not foreground.size:
        return float(np.nanmin(volume.voxels)), float(np.nanmax(volume.voxels))
    low = float(np.percentile(foreground, parameters.MR_PERCENTILES[0]))
    if low - values.min() < parameters.MR_PADDING_GAP * (foreground.mean() - low):
        low = float(values.min())
    tissue = foreground[foreground >= low + parameters.MR_TISSUE_FRACTION_OF_MEAN * (foreground.mean() - low)]
    return low, max(float(np.percentile(tissue, parameters.MR_PERCENTILES[1])), low + 1e-12)


def normalize_intensities(volume: Volume, modality: Modality, device: torch.device) -> TensorImage:
    """Return ``volume`` as ``(1, k, j, i)`` with tissue from 0 to about 1. NaN becomes the lowest intensity."""
    low, high = _find_window(volume, modality)
    air = (AIR_HU - CT_WINDOW_HU[0]) / (CT_WINDOW_HU[1] - CT_WINDOW_HU[0])
    shape = np.array(volume.grid.shape)
    block = np.rint(parameters.FINEST_SPACING_MM / volume.grid.spacing[::-1] - parameters.BLOCK_ROUNDING_BIAS)
    block = block.clip(1, np.maximum(shape // 2, 1)).astype(int)
    stop = shape // block * block
    slice_count = block[0] * max(1, parameters.SLAB_VOXEL_COUNT // int(block[0] * shape[1] * shape[2]))
    slabs = []
    for start in range(0, stop[0], slice_count):
        voxels = np.array(volume.voxels[start : min(start + slice_count, stop[0])], dtype=np.float32, order="C")
        slab = torch.from_numpy(voxels).to(device).sub_(low).div_(high - low).nan_to_num_(air)[None]
        slab = (
            F.leaky_relu_(slab.clamp_(air, 1), CT_AIR / air) if modality == "ct" else slab.clamp_(0, parameters.MR_MAX)
        )
        slabs.append(F.avg_pool3d(slab, block.tolist()) if block.max() > 1 else slab)
    return TensorImage(torch.cat(slabs, 1), volume.grid.get_subgrid((0, 0, 0), stop).with_shape(tuple(stop // block)))
