"""Filters and warps on batches ``(n, c, k, j, i)``, for the stream networks and for training."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .filters import apply_separable, cache_matrix, get_constant
from .image import sample_normalized


@cache_matrix
def _get_resize_matrix(size: int, new_size: int) -> np.ndarray:
    step = size / new_size
    positions = ((np.arange(new_size) + 0.5) * step - 0.5).clip(0, size - 1)
    weights = (1 - np.abs(positions[:, None] - np.arange(size)) / max(step, 1)).clip(0)
    return weights / weights.sum(1, keepdims=True)


def resize_batch(data: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Resample linearly to `shape` over the same box, with antialiasing."""
    sizes = zip(data.shape[-3:], shape, strict=True)
    return apply_separable(
        data, [None if old == new else _get_resize_matrix(old, new, data.device) for old, new in sizes]
    )


@cache_matrix
def _get_difference_matrix(size: int) -> np.ndarray:
    return np.gradient(np.eye(size), axis=0)


def compute_batch_gradient(data: Tensor) -> Tensor:
    """Central differences per voxel along ``(i, j, k)``, as ``(n, c, 3, k, j, i)``."""
    along_k, along_j, along_i = (_get_difference_matrix(size, data.device) for size in data.shape[-3:])
    matrices = ((None, None, along_i), (None, along_j, None), (along_k, None, None))
    return torch.stack([apply_separable(data, axes) for axes in matrices], 2)


def warp_batch(data: Tensor, displacement_mm: Tensor, extent_mm: np.ndarray, padding: str = "border") -> Tensor:
    """Sample `data` at the voxels that `displacement_mm` moves. Both cover `extent_mm` along ``(i, j, k)``."""
    device = data.device
    grid = displacement_mm * get_constant(2 / extent_mm, device).view(3, 1, 1, 1)
    for axis, size in enumerate(grid.shape[:1:-1]):
        grid[:, axis] += get_constant((2 * np.arange(size) + 1) / size - 1, device).view(-1, *[1] * axis)
    if len(data) == 1:
        return sample_normalized(data[0], grid[0].movedim(0, -1), padding)[None]
    return F.grid_sample(data, grid.movedim(1, -1), padding_mode=padding, align_corners=False)
