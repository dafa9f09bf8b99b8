"""Both scans on one coarse grid over their overlap, after the final transform."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from ..core.grid import Grid
from ..tensor_ops.filters import gaussian_blur
from ..tensor_ops.image import TensorImage
from ..tensor_ops.transform import DeformableTransform
from .organ_weights import get_organ_maps
from .outline import shows_air
from .parameters import diagnostics as parameters
from .parameters.preprocessing import COARSE_SPACING_MM
from .preprocessing.scan import PreprocessedScan
from .scan_pair import ScanPair, compute_inside_weight, find_overlap_box, make_level_grid


@dataclass(frozen=True)
class WarpedPair:
    """Tensors end in the axes ``(k, j, i)`` of `grid`. A leading axis of size 2 is (reference, floating)."""

    grid: Grid
    points: Tensor
    """``(k, j, i, 3)``: the voxels' images in the floating scan."""
    images: Tensor
    bodies: Tensor
    organs: Tensor
    """``(2, 4, k, j, i)``."""
    fov_mask: Tensor
    """Where both scans have data."""
    overlap: Tensor
    """The reference's body inside `fov_mask`."""
    weight: Tensor
    """The product of the weight masks."""
    noise_level: Tensor
    """The standard deviation of the reference's noise, in normalised intensity."""
    has_outlines: bool
    """Whether both scans distinguish fat from air, so that `bodies` end at the skin."""

    @cached_property
    def valid_mask(self) -> Tensor:
        """`fov_mask` without the ignored regions."""
        return self.fov_mask * (self.weight > 0)

    @cached_property
    def tissue(self) -> Tensor:
        """`overlap` without the ignored regions."""
        return self.overlap * self.valid_mask

    def average(self, data: Tensor) -> Tensor:
        """Return the mean of ``data`` ``(..., k, j, i)`` over `tissue`."""
        return data.flatten(-3) @ self.tissue.flatten() / self.tissue.sum().clamp(min=1)

    def blur(self, data: Tensor, sigma_mm: float) -> Tensor:
        return gaussian_blur(data, sigma_mm / self.grid.spacing)


def _estimate_noise(image: Tensor) -> Tensor:
    """Return the standard deviation of the noise in tissue, from the median of second differences along the rows."""
    rows = image[:, :: parameters.NOISE_ROW_STRIDE, :: parameters.NOISE_ROW_STRIDE]
    is_tissue = rows.unfold(-1, 3, 1).mean(-1) > parameters.MIN_TISSUE_INTENSITY
    median = torch.where(is_tissue, rows.diff(n=2).abs(), torch.nan).nanmedian().nan_to_num()
    return median / (np.sqrt(6) * NormalDist().inv_cdf(0.75))


def _stack_masks(scan: PreprocessedScan) -> TensorImage:
    coarse = scan.coarse
    return TensorImage(torch.cat([coarse.body, coarse.fov_mask, get_organ_maps(coarse).data]), coarse.grid)


def warp_pair(pair: ScanPair, transform: DeformableTransform) -> WarpedPair:
    box = find_overlap_box(pair, transform.matrix)
    grid = make_level_grid(box, parameters.VOXEL_COUNT)
    grid = grid.with_spacing(np.maximum(grid.spacing, parameters.MIN_SPACING_MM))
    points, mapped = transform.transform_grid(grid), grid.apply_affine(transform.matrix)
    is_coarse = grid.spacing.min() > COARSE_SPACING_MM
    reference, floating = (
        scan.coarse.source if is_coarse else TensorImage(scan.image, scan.grid) for scan in pair.scans
    )
    images = torch.cat([reference.downsample(grid), floating.antialias(mapped).sample_points(points)])
    masks = torch.stack(
        [_stack_masks(pair.reference).resample(grid), _stack_masks(pair.floating).sample_points(points)]
    )
    inside = compute_inside_weight(floating.grid, points, floating.grid.get_voxel_extent(mapped))[0]
    fov_mask = ((masks[:, 1].amin(0) > 0.5) & (inside > parameters.MIN_COVERAGE)).float()
    weight, (reference_mask, floating_mask) = torch.ones_like(fov_mask), pair.weight_masks
    if reference_mask is not None:
        weight *= reference_mask.resample(grid)[0]
    if floating_mask is not None:
        weight *= floating_mask.sample_points(points)[0]
    bodies, organs, overlap = masks[:, 0], masks[:, 2:], fov_mask * masks[0, 0].round()
    noise_level, has_outlines = _estimate_noise(pair.reference.source.data), all(map(shows_air, pair.scans))
    return WarpedPair(grid, points, images, bodies, organs, fov_mask, overlap, weight, noise_level, has_outlines)
