"""Interpolation kernels in numpy.

Continuous indices have the shape ``(3, ...)`` and the order ``(i, j, k)``: numpy is several times slower along a last
axis of length three. On blocks that fit the cache, these kernels are faster than scipy's and ITK's.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ..core.field import Field
from ..core.grid import Grid

BLOCK_VOXEL_COUNT = 2**16
MAX_THREAD_COUNT = 8
ALIGNMENT_TOLERANCE_VOXELS = 1e-3
"""Two grids are parallel if ignoring the rotation between them moves no voxel further than this."""

type Block = tuple[slice, slice, slice]


def process_blocks(shape: Sequence[int], process_block: Callable[[Block], None]) -> None:
    """Call ``process_block`` on disjoint ``(k, j, i)`` blocks that cover ``shape``, in parallel if there are many."""
    row_count = max(1, BLOCK_VOXEL_COUNT // shape[2])
    slice_count = max(1, row_count // shape[1])
    blocks = [
        (slice(k, min(k + slice_count, shape[0])), slice(j, min(j + row_count, shape[1])), slice(0, shape[2]))
        for k in range(0, shape[0], slice_count)
        for j in range(0, shape[1], row_count)
    ]
    with ThreadPoolExecutor(min(MAX_THREAD_COUNT, os.cpu_count() or 1, 1 + len(blocks) // 8)) as pool:
        list(pool.map(process_block, blocks))


def evaluate_affine(matrix: np.ndarray, block: Block) -> np.ndarray:
    """Apply a 4x4 ``matrix`` to the voxel indices of ``block``. Returns float32 of shape ``(3, k, j, i)``."""
    k, j, i = np.ogrid[block]
    columns = matrix[:3].T[..., None, None, None]
    return (columns[3] + columns[2] * k + columns[1] * j).astype(np.float32) + (columns[0] * i).astype(np.float32)


def compute_indices(grid: Grid, points: np.ndarray) -> np.ndarray:
    """Return the continuous indices ``(3, n)`` of world points ``(..., 3)``, in the precision of ``points``."""
    matrix = grid.world_to_index.astype(np.result_type(points, np.float32))
    return matrix[:3, :3] @ points.reshape(-1, 3).T + matrix[:3, 3:]


def is_inside(shape: Sequence[int], indices: np.ndarray) -> np.ndarray:
    """Return which indices lie in a voxel. The interval is half-open, as in ITK."""
    i, j, k = ((index >= -0.5) & (index < size - 0.5) for index, size in zip(indices, shape[2::-1], strict=True))
    return i & j & k


def interpolate_nearest(voxels: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the values of the nearest voxels of a C-contiguous array. Edge values continue outside it."""
    i, j, k = (
        (index + 0.5).clip(0, size - 1).astype(np.intp) for index, size in zip(indices, voxels.shape[::-1], strict=True)
    )
    return voxels.reshape(-1).take((k * voxels.shape[1] + j) * voxels.shape[2] + i, mode="clip")


def interpolate_linear(voxels: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Interpolate a C-contiguous ``(k, j, i)`` or ``(k, j, i, channels)`` array. Edge values continue outside it.

    Returns:
        float32 of shape ``(channels, ...)``.
    """
    channel_count = voxels.shape[3] if voxels.ndim == 4 else 1
    sizes = voxels.shape[2::-1]
    strides = [channel_count, channel_count * sizes[0], channel_count * sizes[0] * sizes[1]]
    lower_indices, weights = zip(*map(_split_index, indices, sizes), strict=True)
    first_corner = lower_indices[0] * strides[0] + lower_indices[1] * strides[1] + lower_indices[2] * strides[2]
    flat_voxels = voxels.reshape(-1)
    axes = [(stride, weight) for stride, weight, size in zip(strides, weights, sizes, strict=True) if size > 1]
    return np.stack([_interpolate_axes(flat_voxels[channel:], first_corner, axes) for channel in range(channel_count)])


def _interpolate_axes(values: np.ndarray, corner: np.ndarray, axes: list[tuple[int, np.ndarray]]) -> np.ndarray:
    """Interpolate flat ``values`` from the indices ``corner`` along ``axes``, each a stride and the upper weights."""
    if not axes:
        return values.take(corner, mode="clip").astype(np.float32, copy=False)
    *inner_axes, (stride, weight) = axes
    lower, upper = (_interpolate_axes(values[offset:], corner, inner_axes) for offset in (0, stride))
    return _lerp_in_place(lower, upper, weight)


def make_field_sampler(field: Field, grid: Grid) -> Callable[[Block], np.ndarray]:
    """Return a function from a block of ``grid`` to the displacements ``(3, k, j, i)`` there, in millimetres."""
    vectors = np.ascontiguousarray(field.vectors)
    matrix = field.grid.world_to_index @ grid.index_to_world
    rotation_voxels = np.abs(matrix[:3, :3] * (1 - np.eye(3))) @ grid.shape[::-1]
    if rotation_voxels.max() > ALIGNMENT_TOLERANCE_VOXELS:
        return lambda block: interpolate_linear(vectors, evaluate_affine(matrix, block))

    def sample_separably(block: Block) -> np.ndarray:
        values = np.moveaxis(vectors, -1, 0)
        axis_samples = [
            _split_index(matrix[axis, axis] * np.r_[block[2 - axis]] + matrix[axis, 3], values.shape[3 - axis])
            for axis in (2, 1, 0)
        ]
        values = values[:, *(slice(lower.min(), lower.max() + 2) for lower, _ in axis_samples)].astype(np.float32)
        # The i axis precedes the j axis, so that the largest step copies whole rows.
        for axis in (1, 3, 2):
            lower, weight = axis_samples[axis - 1]
            neighbors = (values.take(lower - lower.min() + step, axis, mode="clip") for step in (0, 1))
            values = _lerp_in_place(next(neighbors), next(neighbors), weight.reshape(-1, *[1] * (3 - axis)))
        return values

    return sample_separably


def _split_index(index: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower neighbour of a continuous index and the weight of the upper one."""
    index = index.clip(0, size - 1)
    lower = np.minimum(np.floor(index), max(size - 2, 0))
    return lower.astype(np.intp), (index - lower).astype(np.float32, copy=False)


def _lerp_in_place(lower: np.ndarray, upper: np.ndarray, weight: np.ndarray) -> np.ndarray:
    upper -= lower
    upper *= weight
    upper += lower
    return upper
