"""Tensors ``(channels, k, j, i)`` on a grid, and their interpolation.

Points are ``(..., 3)`` in LPS millimetres. Those made here keep each coordinate contiguous in memory, which makes
matrix products fast. ``padding`` is ``"border"`` or ``"zeros"``, as in ``grid_sample``.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from ..core.affine import make_matrix
from ..core.grid import Grid
from .filters import MIN_SIGMA, apply_separable, cache_matrix, get_constant, make_gaussian_matrix

ANTIALIAS_SIGMA = 0.35
"""The blur that a voxel stands for, as a Gaussian's sigma in voxels."""
ACQUISITION_SIGMA = 0.25
"""The same for a voxel that a scanner averaged. It is smaller, because interpolating adds the rest of that blur."""
OVERSAMPLING = 2.2
"""An antialiased image keeps this many voxels per voxel of the target, so that interpolating it adds little blur."""
PARALLEL_TOLERANCE = 2e-5
"""Radians within which two grids' axes are parallel, so that resampling is separable."""
SAME_GRID_TOLERANCE_MM = 1e-6
MIN_STACKED_POINTS, MAX_STACKED_ROWS = 20_000, 30_000
"""`_sample_stacked_slices` pays from this many points. With that many rows, float32 resolves 0.003 of a row."""


class TensorImage(NamedTuple):
    data: Tensor
    """``(channels, k, j, i)``."""
    grid: Grid

    def sample_points(self, points: Tensor, padding: str = "border", mode: str = "bilinear") -> Tensor:
        """Return the values ``(channels, ...)`` at ``points``."""
        return sample_normalized(self.data, apply_affine(get_world_to_normalized(self.grid), points), padding, mode)

    def resample(self, grid: Grid, padding: str = "border") -> Tensor:
        """Return the values at the voxels of ``grid``, by linear interpolation."""
        if grid.matches(self.grid, SAME_GRID_TOLERANCE_MM):
            return self.data
        if matrices := _get_resampling_matrices(self.grid, grid, padding, self.data.device):
            return apply_separable(self.data, matrices)
        to_normalized = get_world_to_normalized(self.grid) @ grid.index_to_world
        return sample_normalized(self.data, evaluate_affine(to_normalized, grid.shape, self.data.device), padding)

    def resample_adjoint(self, grid: Grid) -> Tensor:
        """The adjoint of `resample`: distribute a density over the voxels of ``grid``, which has the same axes."""
        matrices = _get_resampling_matrices(grid, self.grid, "border", self.data.device)
        transposed = [None if matrix is None else matrix.T for matrix in matrices]
        return apply_separable(self.data, transposed) * (self.grid.voxel_volume / grid.voxel_volume)

    def _compute_antialias_sigma(self, grid: Grid, acquired_grid: Grid | None = None) -> np.ndarray:
        total, acquired = (
            np.maximum((self.grid.get_voxel_extent(other) / self.grid.spacing) ** 2 - 1, 0)
            for other in (grid, acquired_grid or self.grid)
        )
        return np.sqrt(ANTIALIAS_SIGMA**2 * (total - acquired).clip(0) + ACQUISITION_SIGMA**2 * acquired).round(2)

    def antialias(self, grid: Grid, acquired_grid: Grid | None = None) -> TensorImage:
        """Blur the image to the resolution of ``grid``. It keeps its own axes and box, with fewer voxels.

        With ``acquired_grid``, the blur matches that of a scan on that grid after `downsample` to ``grid``.
        """
        own = self.grid.with_spacing(np.maximum(self.grid.spacing, self.grid.get_voxel_extent(grid) / OVERSAMPLING))
        sigma = self._compute_antialias_sigma(grid, acquired_grid)
        matrices = _get_resampling_matrices(self.grid, own, "border", self.data.device, sigma)
        return TensorImage(apply_separable(self.data, matrices), own)

    def downsample(self, grid: Grid, padding: str = "border") -> Tensor:
        """Blur the image to the resolution of ``grid``, and return its values there."""
        sigma = self._compute_antialias_sigma(grid)
        if matrices := _get_resampling_matrices(self.grid, grid, padding, self.data.device, sigma):
            return apply_separable(self.data, matrices)
        return self.antialias(grid).resample(grid, padding)

    def get_subgrid(self, start: ArrayLike, stop: ArrayLike) -> TensorImage:
        """Crop to the voxels from ``start`` up to ``stop``, both ``(k, j, i)``."""
        k, j, i = map(slice, np.asarray(start).tolist(), np.asarray(stop).tolist())
        return TensorImage(self.data[:, k, j, i].contiguous(), self.grid.get_subgrid(start, stop))


@cache_matrix
def _get_interpolation_matrix(
    size: int, new_size: int, step: float, start: float, sigma: float, padding: str
) -> np.ndarray:
    positions = start + step * np.arange(new_size)
    if padding == "border":
        positions = positions.clip(0, size - 1)
    # Two rows of zeros on each side are the padding. Indexing starts no BLAS threads, unlike a matrix product.
    rows, lower = np.pad(make_gaussian_matrix(size, sigma), ((2, 2), (0, 0))), np.floor(positions)
    indices, fractions = lower.clip(-2, size).astype(int) + 2, (positions - lower)[:, None]
    return rows[indices] * (1 - fractions) + rows[indices + 1] * fractions


def _get_resampling_matrices(
    source: Grid, target: Grid, padding: str, device: torch.device, sigma: ArrayLike = 0.0
) -> list[Tensor | None]:
    """Return the matrices of `apply_separable` that blur and interpolate, or none unless the axes are parallel."""
    to_source = source.world_to_index @ target.index_to_world
    steps = np.diag(to_source)[:3]
    if np.abs(to_source[:3, :3] - np.diag(steps)).max() > PARALLEL_TOLERANCE * np.abs(steps).max():
        return []
    per_axis = np.column_stack([steps, to_source[:3, 3], np.broadcast_to(sigma, 3)])[::-1].tolist()
    return [
        None
        if size == new_size and abs(step - 1) + abs(start) < PARALLEL_TOLERANCE and blur <= MIN_SIGMA
        else _get_interpolation_matrix(size, new_size, step, start, blur, padding, device)
        for size, new_size, (step, start, blur) in zip(source.shape, target.shape, per_axis, strict=True)
    ]


def get_world_to_normalized(grid: Grid) -> np.ndarray:
    """Return the 4x4 matrix to the coordinates in which the outer corners of ``grid`` are -1 and 1."""
    size = np.array(grid.shape[::-1])
    return make_matrix(np.diag(2 / size), 1 / size - 1) @ grid.world_to_index


def apply_affine(matrix: np.ndarray | Tensor, points: Tensor) -> Tensor:
    """Transform ``points`` by a 4x4 affine ``matrix``."""
    rows = (matrix if isinstance(matrix, Tensor) else get_constant(matrix, points.device))[:3]
    return torch.addmm(rows[:, 3:], rows[:, :3], points.reshape(-1, 3).T).T.view(points.shape)


def get_grid_points(grid: Grid, device: torch.device) -> Tensor:
    """Return the voxel centres of ``grid`` as ``(k, j, i, 3)``."""
    return evaluate_affine(grid.index_to_world, grid.shape, device)


def evaluate_affine(matrix: np.ndarray, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Return ``matrix @ (i, j, k, 1)`` at every index of ``shape``, as ``(k, j, i, 3)``."""
    columns = get_constant(matrix[:3].T, device)[..., None, None, None]
    k, j, i = (get_constant(np.arange(size), device) for size in shape)
    in_plane = columns[3].addcmul(columns[0], i).addcmul(columns[1], j[:, None])
    return in_plane.addcmul(columns[2], k[:, None, None]).movedim(0, -1)


def _sample_stacked_slices(data: Tensor, points: Tensor) -> Tensor:
    """Interpolate with border padding, by two 2D samples of the image whose rows are those of all slices.

    On the CPU only the 2D ``grid_sample`` is vectorised. Maps ``points`` ``(n, 1, m, 3)`` to ``(n, c, 1, m)``.
    """
    depth, height = data.shape[1:3]
    x, y, z = points.unbind(-1)
    fraction = z.mul(depth / 2).add_((depth - 1) / 2).clamp_(0, depth - 1)
    lower = fraction.floor().clamp_(max=depth - 2)
    rows = y.clamp(1 / height - 1, 1 - 1 / height).add_(lower, alpha=2).add_(2 - depth).div_(depth - 1)
    grid = torch.stack([x, rows]).movedim(0, -1)
    below, above = (
        F.grid_sample(slices.flatten(1, 2).expand(len(grid), -1, -1, -1), grid, "bilinear", "border", False)
        for slices in (data[:, :-1], data[:, 1:])
    )
    return below.lerp_(above, fraction.sub_(lower)[:, None])


def sample_normalized(data: Tensor, points: Tensor, padding: str = "border", mode: str = "bilinear") -> Tensor:
    """Return the values ``(channels, ...)`` at ``points`` in the coordinates of `get_world_to_normalized`."""
    flat = points.reshape(-1, 3)
    is_cpu_inference = data.device.type == "cpu" and not (data.requires_grad or points.requires_grad)
    # On the CPU, grid_sample uses one thread per batch entry, so the points are split into a batch.
    batch_size = torch.get_num_threads() if is_cpu_inference else 1
    if padding_count := -len(flat) % batch_size:
        flat = F.pad(flat.T, (0, padding_count)).T
    batch = flat.view(batch_size, 1, len(flat) // batch_size, 3)
    is_stackable = (padding, mode) == ("border", "bilinear") and 1 < data.shape[1] <= MAX_STACKED_ROWS / data.shape[2]
    if is_cpu_inference and is_stackable and len(flat) >= MIN_STACKED_POINTS:
        values = _sample_stacked_slices(data, batch)
    else:
        values = F.grid_sample(data.expand(batch_size, *data.shape), batch[:, None], mode, padding, align_corners=False)
    values = values.transpose(0, 1).flatten(1)
    return values[:, : values.shape[1] - padding_count].reshape(len(data), *points.shape[:-1])
