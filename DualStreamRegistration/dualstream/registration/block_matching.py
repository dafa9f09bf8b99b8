"""An exhaustive local search, which finds misalignments that are out of reach of a gradient."""

from itertools import product
from types import EllipsisType

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.grid import Grid
from ..tensor_ops.filters import (
    apply_ramp,
    apply_separable,
    cache_matrix,
    compute_gradient,
    gaussian_blur,
    get_constant,
    make_gaussian_matrix,
)
from ..tensor_ops.image import TensorImage
from .parameters import diagnostics as parameters
from .parameters.diagnostics import SEARCH_RADIUS, SEARCH_SIGMA, SEARCH_STRIDE
from .preprocessing.scan import find_mask_corners
from .warped_pair import WarpedPair

OFFSETS = np.array(list(product(range(-SEARCH_RADIUS, SEARCH_RADIUS + 1), repeat=3)))
"""Voxels along ``(k, j, i)``."""
STRIDED: tuple[EllipsisType | slice, ...] = (..., *[slice(None, None, SEARCH_STRIDE)] * 3)


@cache_matrix
def _get_pooling_matrix(size: int) -> np.ndarray:
    return make_gaussian_matrix(size, SEARCH_SIGMA)[::SEARCH_STRIDE]


def compute_cost_volume(images: Tensor, mask: Tensor, variance_floor: float) -> Tensor:
    """Return the local correlation of ``images`` ``(2, k, j, i)`` for each of `OFFSETS`, at every `SEARCH_STRIDE`."""
    details = (images - gaussian_blur(images, SEARCH_SIGMA)) * mask
    variances = gaussian_blur(details.square(), SEARCH_SIGMA) + variance_floor
    pooling = [_get_pooling_matrix(size, images.device) for size in mask.shape]

    def unfold_offsets(image: Tensor, padding: str) -> Tensor:
        unfolded = F.pad(image[None], (SEARCH_RADIUS,) * 6, padding)[0]
        for axis, size in enumerate(mask.shape):
            unfolded = unfolded.unfold(axis, size, 1)
        return unfolded

    shifted = unfold_offsets(details[1], "constant")
    products = details.new_empty(shifted.shape[1:])
    covariances = torch.stack([apply_separable(torch.mul(x, details[0], out=products), pooling) for x in shifted])
    scales = variances.rsqrt_()
    return covariances.mul_(unfold_offsets(scales[1], "replicate")[STRIDED]).mul_(scales[0][STRIDED]).flatten(0, 2)


def match_blocks(warped: WarpedPair) -> Tensor:
    """Match the scans' edge strengths. Return two maps ``(2, k, j, i)``.

    The first is the length in mm of a local shift that matches clearly better than none. The second is the ambiguity:
    the regional score of the best distant shift, relative to that of no shift.
    """
    grid, device = warped.grid, warped.images.device
    gradient = compute_gradient(warped.images, grid.spacing / grid.spacing.min())
    edges = gradient.square_().sum(0).sqrt_().sqrt_()
    scores = compute_cost_volume(edges, warped.valid_mask, parameters.SEARCH_VARIANCE_FLOOR).relu_().square_()
    strided_grid = Grid.from_parts(scores.shape[1:], SEARCH_STRIDE * grid.spacing, grid.origin, grid.direction)
    lengths_mm = np.linalg.norm(OFFSETS * grid.spacing[::-1], axis=1)
    lengths, zero_index = get_constant(lengths_mm, device), len(OFFSETS) // 2

    best, indices = scores.sub(lengths.view(-1, 1, 1, 1), alpha=parameters.SHIFT_PENALTY).max(0)
    local_shift = lengths[indices] * apply_ramp(best - scores[zero_index], *parameters.SHIFT_GAIN_RAMP)

    sigma = np.array(parameters.POOLING_SIGMA_MM) / strided_grid.spacing
    pooled = gaussian_blur(scores.mul_(warped.tissue[STRIDED]), sigma).add_(parameters.SCORE_FLOOR)
    is_distant = get_constant(lengths_mm > parameters.MIN_DISTANT_SHIFT_MM, device).view(-1, 1, 1, 1)
    ambiguity = ((pooled * is_distant).amax(0) / pooled[zero_index]).clamp_(max=parameters.MAX_AMBIGUITY)
    return TensorImage(torch.stack([local_shift, ambiguity]), strided_grid).resample(grid)


def compute_organ_shift_gain(warped: WarpedPair) -> Tensor:
    """Return the largest gain in squared correlation that a distant shift gives any block inside the organs.

    The organs' borders are masked out, so a high gain means a misplaced structure within one, such as a lesion.
    """
    depth = warped.blur((warped.organs.amin(0).sum(0) > 0.5).float(), parameters.ORGAN_SIGMA_MM) * warped.tissue
    if not (is_inside := depth > parameters.MIN_ORGAN_DEPTH).any():
        return depth.new_zeros(())
    box = warped.grid.get_index_box(find_mask_corners(is_inside[None], warped.grid), warped.grid.spacing.max())
    data = TensorImage(torch.cat([warped.images, is_inside[None]]), warped.grid).get_subgrid(*box).data
    images, mask = data[:2], data[2]
    sums = gaussian_blur(data * mask, parameters.ORGAN_MEAN_SIGMA)
    details = (images - sums[:2] / (sums[2] + 1e-4)) * mask
    scores = compute_cost_volume(details, mask, parameters.ORGAN_VARIANCE_FLOOR).square_()
    lengths_mm = np.linalg.norm(OFFSETS * warped.grid.spacing[::-1], axis=1)
    low, high = parameters.ORGAN_SHIFT_RANGE_MM
    distant, near = (
        (scores * get_constant(is_member, mask.device).view(-1, 1, 1, 1)).amax(0)
        for is_member in ((lengths_mm > low) & (lengths_mm < high), lengths_mm <= low)
    )
    return ((distant - near) * mask[STRIDED]).max()
