"""The geometry of a voxel array, in LPS millimetres.

Arrays are indexed ``[k, j, i]``. Points, vectors and continuous indices are ``(x, y, z)`` and ``(i, j, k)``
along their last axis.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from .affine import apply_matrix


@dataclass(frozen=True, eq=False)
class Grid:
    """The shape and position of an array. Index zero is the first voxel's centre; axes may be oblique or sheared."""

    shape: tuple[int, ...]
    """Voxels along ``(k, j, i)``."""
    index_to_world: np.ndarray
    """4x4 matrix from ``(i, j, k, 1)`` to LPS millimetres."""

    def __post_init__(self) -> None:
        matrix = np.array(self.index_to_world, dtype=np.float64)
        if len(self.shape) != 3 or min(self.shape) < 1:
            raise InputError(f"a grid needs three axes with at least one voxel each, not {tuple(self.shape)}")
        if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix[:3, :3]) < 3:
            raise InputError(f"the matrix {matrix.round(3).tolist()} does not describe a 3D grid")
        matrix.flags.writeable = False
        object.__setattr__(self, "shape", tuple(int(n) for n in self.shape))
        object.__setattr__(self, "index_to_world", matrix)

    @classmethod
    def from_parts(
        cls, shape: tuple[int, ...], spacing: ArrayLike, origin: ArrayLike = 0.0, direction: ArrayLike | None = None
    ) -> Grid:
        """As in ITK: ``spacing`` is along ``(i, j, k)``, and the columns of ``direction`` are the axes."""
        matrix = np.eye(4)
        matrix[:3, :3] = (np.eye(3) if direction is None else np.reshape(direction, (3, 3))) * np.asarray(spacing)
        matrix[:3, 3] = origin
        return cls(shape, matrix)

    @classmethod
    def from_bounding_points(
        cls, points: ArrayLike, spacing: ArrayLike, margin: float = 0.0, direction: np.ndarray | None = None
    ) -> Grid:
        """Return the smallest grid whose centres enclose ``points`` and ``margin`` mm; ``direction`` is orthonormal."""
        axes = np.eye(3) if direction is None else direction
        coordinates = np.reshape(points, (-1, 3)) @ axes
        low, high = coordinates.min(0) - margin, coordinates.max(0) + margin
        step = np.broadcast_to(np.asarray(spacing, float), 3)
        size = np.maximum(np.ceil((high - low) / step - 1e-4).astype(int), 1) + 1
        return cls.from_parts(tuple(size[::-1]), step, axes @ ((low + high - (size - 1) * step) / 2), axes)

    @property
    def spacing(self) -> np.ndarray:
        """Millimetres between voxels along ``(i, j, k)``."""
        return np.linalg.norm(self.index_to_world[:3, :3], axis=0)

    @property
    def extent(self) -> np.ndarray:
        """Millimetres between the outer faces, along ``(i, j, k)``."""
        return self.spacing * self.shape[::-1]

    @property
    def origin(self) -> np.ndarray:
        return self.index_to_world[:3, 3]

    @property
    def direction(self) -> np.ndarray:
        """3x3 matrix whose columns are the unit vectors of ``i``, ``j`` and ``k``."""
        return self.index_to_world[:3, :3] / self.spacing

    @property
    def world_to_index(self) -> np.ndarray:
        return np.linalg.inv(self.index_to_world)

    @property
    def voxel_volume(self) -> float:
        """Cubic millimetres."""
        return abs(float(np.linalg.det(self.index_to_world)))

    @property
    def centre(self) -> np.ndarray:
        return self.to_world((np.array(self.shape[::-1]) - 1) / 2)

    def to_world(self, indices: ArrayLike) -> np.ndarray:
        return apply_matrix(self.index_to_world, indices)

    def to_index(self, points: ArrayLike) -> np.ndarray:
        return apply_matrix(self.world_to_index, points)

    def get_corners(self) -> np.ndarray:
        """The eight outer corners of the voxels, half a voxel beyond the outermost centres."""
        return self.to_world(list(itertools.product(*((-0.5, n - 0.5) for n in self.shape[::-1]))))

    def points(self) -> np.ndarray:
        """Every voxel centre, ``(k, j, i, 3)``."""
        return self.to_world(np.moveaxis(np.indices(self.shape)[::-1], 0, -1))

    def apply_affine(self, matrix: np.ndarray) -> Grid:
        """Return this grid transformed by a 4x4 affine ``matrix``."""
        return Grid(self.shape, matrix @ self.index_to_world)

    def with_shape(self, shape: tuple[int, ...]) -> Grid:
        """Return a grid of ``shape`` with the same outer corners."""
        step = (np.array(self.shape) / shape)[::-1]
        return Grid(shape, self.index_to_world @ Grid.from_parts(shape, step, (step - 1) / 2).index_to_world)

    def with_spacing(self, spacing: ArrayLike) -> Grid:
        """Return a grid with the same outer corners and about ``spacing`` mm along ``(i, j, k)``."""
        size = np.rint(np.array(self.shape[::-1]) * self.spacing / np.asarray(spacing)).astype(int)
        return self.with_shape(tuple(np.maximum(size, 2)[::-1]))

    def get_subgrid(self, start: ArrayLike, stop: ArrayLike) -> Grid:
        """The voxels from ``start`` up to ``stop``, both ``(k, j, i)``; they may exceed this grid."""
        first = np.asarray(start)
        shape = tuple(np.asarray(stop) - first)
        return Grid.from_parts(shape, self.spacing, self.to_world(first[::-1]), self.direction)

    def get_cell_grid(self) -> Grid:
        """The grid of the points midway between each eight voxels."""
        return Grid.from_parts(tuple(n - 1 for n in self.shape), self.spacing, self.to_world([0.5] * 3), self.direction)

    def get_voxel_extent(self, other: Grid) -> np.ndarray:
        """Return the extent of a voxel of ``other`` along this grid's ``(i, j, k)``, in millimetres."""
        return np.sqrt((self.direction.T @ other.direction) ** 2 @ other.spacing**2)

    def get_index_box(self, points: ArrayLike, margin: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Return start and stop ``(k, j, i)`` of the voxels within ``margin`` mm of the box of ``points``.

        They are clamped to the grid, and at least 2 apart.
        """
        indices, radius = self.to_index(np.reshape(points, (-1, 3))), margin / self.spacing
        size = np.array(self.shape)
        start = np.floor(indices.min(0) - radius + 0.5).astype(int)[::-1].clip(0, np.maximum(size - 2, 0))
        stop = np.ceil(indices.max(0) + radius + 0.5).astype(int)[::-1]
        return start, np.minimum(np.maximum(stop, start + 2), size)

    def matches(self, other: Grid, tolerance: float = 1e-3) -> bool:
        """Whether both grids have the same voxels, to within ``tolerance`` millimetres."""
        return self.shape == other.shape and bool(np.abs(self.get_corners() - other.get_corners()).max() <= tolerance)
