"""Separable filters, morphology and gradients over the last three axes ``(k, j, i)`` of a tensor.

Sizes per axis (``sigma``, ``radius``, ``spacing``) are scalars or are in the order ``(i, j, k)``.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .device import upload_array

MIN_SIGMA = 0.25
"""Voxels. A narrower Gaussian is skipped."""
TRUNCATION_SIGMAS = 2.7
BLOCK_ROW_COUNT = 16
MIN_BLOCKED_AXIS_SIZE, MIN_BLOCKED_ELEMENT_COUNT = 64, 400_000
"""From these sizes on, the CPU multiplies by a banded matrix faster in blocks of rows that omit its zeros."""


def get_constant(values: ArrayLike, device: torch.device) -> Tensor:
    """Return a small float32 array on ``device``, uploaded only once. The caller must not modify it."""
    array = np.asarray(values, np.float32)
    return _upload_constant(array.tobytes(), array.shape, device)


@lru_cache(maxsize=512)
def _upload_constant(values: bytes, shape: tuple[int, ...], device: torch.device) -> Tensor:
    return upload_array(np.frombuffer(values, np.float32).reshape(shape), device)


def cache_matrix(build: Callable[..., np.ndarray]) -> Callable[..., Tensor]:
    """Decorate ``build`` so that it takes a device as a further last argument, and caches its result there."""

    @lru_cache(maxsize=256)
    def get_matrix(*arguments: object) -> Tensor:
        return upload_array(build(*arguments[:-1]), torch.device(str(arguments[-1])))

    return get_matrix


def apply_ramp(values: Tensor, zero_at: float, one_at: float) -> Tensor:
    """Map ``values`` linearly from 0 at ``zero_at`` to 1 at ``one_at``, clamped to that range."""
    return (values - zero_at).div_(one_at - zero_at).clamp_(0, 1)


def _list_blocks(matrix: Tensor) -> list[tuple[slice, slice]]:
    """Return the rows and columns of blocks that cover every element of ``matrix`` that is not 0."""
    is_used, blocks = matrix.numpy() != 0, []
    for start in range(0, len(matrix), BLOCK_ROW_COUNT):
        rows = slice(start, start + BLOCK_ROW_COUNT)
        columns = is_used[rows].any(0)
        blocks.append((rows, slice(columns.argmax(), len(columns) - columns[::-1].argmax())))
    return blocks


def _multiply_axis(data: Tensor, matrix: Tensor, axis: int) -> Tensor:
    if axis == -3:
        return _multiply_axis(data.flatten(-2), matrix, -2).unflatten(-1, data.shape[-2:])
    is_large = max(matrix.shape) >= MIN_BLOCKED_AXIS_SIZE and data.numel() >= MIN_BLOCKED_ELEMENT_COUNT
    if not is_large or data.is_cuda or data.requires_grad:
        return data @ matrix.T if axis == -1 else matrix @ data
    if axis == -2:
        return torch.cat([matrix[rows, columns] @ data[..., columns, :] for rows, columns in _list_blocks(matrix)], -2)
    product, lines = data.new_empty(*data.shape[:-1], len(matrix)), data.flatten(0, -2)
    for rows, columns in _list_blocks(matrix):
        torch.mm(lines[:, columns], matrix[rows, columns].T, out=product.flatten(0, -2)[:, rows])
    return product


def apply_separable(data: Tensor, matrices: Sequence[Tensor | None]) -> Tensor:
    """Multiply the axes ``(k, j, i)`` by ``matrices`` of shape ``(new size, old size)``; ``None`` skips an axis."""
    products = [(matrix, axis) for matrix, axis in zip(matrices, (-3, -2, -1), strict=True) if matrix is not None]
    # The last axis is the slowest to multiply, so it is multiplied when the data is smallest.
    for matrix, axis in sorted(products, key=lambda p: p[1] if len(p[0]) < p[0].shape[1] else -p[1]):
        data = _multiply_axis(data, matrix, axis)
    return data


def make_gaussian_matrix(size: int, sigma: float) -> np.ndarray:
    """Return the ``(size, size)`` matrix of a Gaussian of ``sigma`` voxels, with rows that sum to 1."""
    if sigma <= MIN_SIGMA:
        return np.eye(size)
    distances = np.abs(np.arange(1 - size, size))
    kernel = np.exp(-((distances / sigma) ** 2) / 2) * (distances <= np.ceil(TRUNCATION_SIGMAS * sigma))
    weights = np.lib.stride_tricks.sliding_window_view(kernel, size)[::-1]
    return weights / weights.sum(1, keepdims=True)


_get_gaussian_matrix = cache_matrix(make_gaussian_matrix)


@cache_matrix
def _get_box_matrix(size: int, radius: int) -> np.ndarray:
    weights = np.abs(np.arange(size)[:, None] - np.arange(size)) <= radius
    return weights / weights.sum(1, keepdims=True)


def gaussian_blur(data: Tensor, sigma: ArrayLike) -> Tensor:
    """Smooth ``data`` with a Gaussian of ``sigma`` voxels, renormalized at the edges."""
    axes = zip(data.shape[-3:], np.broadcast_to(sigma, 3)[::-1].round(2).tolist(), strict=True)
    return apply_separable(
        data, [_get_gaussian_matrix(size, s, data.device) if s > MIN_SIGMA and size > 1 else None for size, s in axes]
    )


def box_blur(data: Tensor, radius: ArrayLike) -> Tensor:
    """Average ``data`` over a box of ``radius`` voxels, truncated at the edges."""
    sizes = zip(data.shape[-3:], np.broadcast_to(radius, 3)[::-1], strict=True)
    return apply_separable(data, [_get_box_matrix(size, int(r), data.device) if r else None for size, r in sizes])


def dilate(mask: Tensor, radius: ArrayLike) -> Tensor:
    """Dilate a binary ``mask`` by a box of ``radius`` voxels. The result is float32."""
    dilated = mask.bool()
    for axis, step_count in zip((-1, -2, -3), np.broadcast_to(radius, 3), strict=True):
        length = mask.shape[axis] - 1
        for _ in range(step_count):
            previous, dilated = dilated, dilated.clone()
            dilated.narrow(axis, 0, length).bitwise_or_(previous.narrow(axis, 1, length))
            dilated.narrow(axis, 1, length).bitwise_or_(previous.narrow(axis, 0, length))
    return dilated.float()


def erode(mask: Tensor, radius: ArrayLike) -> Tensor:
    """Erode a binary ``mask`` by a box of ``radius`` voxels. The edges of the tensor do not erode it."""
    return 1 - dilate(mask == 0, radius)


@cache_matrix
def _get_difference_scale(size: int, spacing: float) -> np.ndarray:
    return np.pad(np.full(size - 2, 0.5), 1, constant_values=1) / spacing


def compute_gradient(data: Tensor, spacing: ArrayLike) -> Tensor:
    """Return central differences ``(3, *data.shape)`` per unit of ``spacing``; one-sided at the edges. No autograd."""
    gradient = data.new_empty(3, *data.shape)
    for component, axis, step in zip(gradient, (-1, -2, -3), np.broadcast_to(spacing, 3), strict=True):
        values, output, size = data.movedim(axis, -1), component.movedim(axis, -1), data.shape[axis]
        torch.sub(values[..., 2:], values[..., :-2], out=output[..., 1:-1])
        edge_stride = max(size - 2, 1)
        output[..., :: size - 1] = values[..., 1::edge_stride] - values[..., :-1:edge_stride]
        output.mul_(_get_difference_scale(size, float(step), data.device))
    return gradient
