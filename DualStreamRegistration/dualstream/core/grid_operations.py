"""Orthogonalization, bounding boxes, cropping and serialization of grids."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .grid import Grid
from .volume import Volume

MAX_ROUNDING_SHEAR, MAX_SLIGHT_SHEAR = 2e-5, 0.035
"""Cosines between two axes: the most that rounding in a header explains, and about 2 degrees."""
INDEX_TOLERANCE = 0.02
"""Voxels by which rounding may move a point past a voxel centre."""


def compute_shear(grid: Grid) -> float:
    """The largest cosine between two axes."""
    return float(np.abs(grid.direction.T @ grid.direction - np.eye(3)).max())


def orthogonalize_grid(grid: Grid) -> Grid:
    """Return ``grid``, the nearest orthogonal grid of its shape, or an enclosing one with the same slice planes."""
    if compute_shear(grid) < MAX_ROUNDING_SHEAR:
        return grid
    if compute_shear(grid) < MAX_SLIGHT_SHEAR:
        left, _, right = np.linalg.svd(grid.direction)
        return Grid.from_parts(grid.shape, grid.spacing, grid.origin, left @ right)
    axes, steps = np.linalg.qr(grid.index_to_world[:3, :3])
    orthogonal = Grid.from_parts(grid.shape, np.abs(np.diag(steps)), grid.origin, axes * np.sign(np.diag(steps)))
    return orthogonal.get_subgrid(*get_index_bounds(orthogonal, grid.get_corners(), -0.49))


def get_index_bounds(grid: Grid, points: ArrayLike, margin: ArrayLike = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Start and stop ``(k, j, i)`` of the voxels whose centres enclose ``points`` and a margin in voxels."""
    indices = grid.to_index(np.reshape(points, (-1, 3)))
    start, last = (
        np.floor(indices.min(0) - margin + INDEX_TOLERANCE),
        np.ceil(indices.max(0) + margin - INDEX_TOLERANCE),
    )
    return start.astype(int)[::-1], last.astype(int)[::-1] + 1


def contains_points(grid: Grid, points: ArrayLike) -> np.ndarray:
    """Return whether each of ``points`` ``(..., 3)`` lies within the outer faces of ``grid``."""
    indices = grid.to_index(points)
    return ((indices >= -0.5) & (indices <= np.array(grid.shape[::-1]) - 0.5)).all(-1)


def make_slices(start: np.ndarray, stop: np.ndarray) -> tuple[slice, ...]:
    return tuple(map(slice, start, stop))


def get_nonzero_bounds(voxels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Start and stop ``(k, j, i)`` of the non-zero voxels; the first voxel if there is none."""
    rows = np.asarray(voxels.any(2))
    if not rows.any():
        return np.zeros(3, int), np.ones(3, int)
    k, j = np.flatnonzero(rows.any(1)), np.flatnonzero(rows.any(0))
    i = np.flatnonzero(voxels[k[0] : k[-1] + 1, j[0] : j[-1] + 1].any((0, 1)))
    return np.array([k[0], j[0], i[0]]), np.array([k[-1], j[-1], i[-1]]) + 1


def crop_or_pad(volume: Volume, start: np.ndarray, stop: np.ndarray) -> Volume:
    """A copy of the voxels from ``start`` up to ``stop``, with zeros outside the volume."""
    grid = volume.grid.get_subgrid(start, stop)
    voxels = np.zeros(grid.shape, volume.voxels.dtype)
    low, high = np.maximum(start, 0), np.minimum(stop, volume.grid.shape)
    if (high > low).all():
        voxels[make_slices(low - start, high - start)] = volume.voxels[make_slices(low, high)]
    return replace(volume, voxels=voxels, grid=grid)


def serialize_grid(grid: Grid) -> dict[str, Any]:
    return {"size": list(grid.shape[::-1]), "index_to_lps": grid.index_to_world.tolist()}


def deserialize_grid(stored: dict[str, Any]) -> Grid:
    return Grid(tuple(stored["size"][::-1]), np.array(stored["index_to_lps"]))
