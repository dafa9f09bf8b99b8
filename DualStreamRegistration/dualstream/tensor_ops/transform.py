"""The transform that the stages pass on: a displacement followed by an affine matrix."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..core.grid import Grid
from .filters import get_constant
from .image import TensorImage, apply_affine, evaluate_affine

MAX_NEGLIGIBLE_DISPLACEMENT_MM = 0.01


def convert_to_world_vectors(vectors: Tensor, grid: Grid) -> Tensor:
    """Convert ``vectors`` ``(3, ...)`` along the axes of ``grid`` to LPS vectors ``(..., 3)``."""
    return torch.tensordot(get_constant(grid.direction, vectors.device), vectors, 1).movedim(0, -1)


def convert_to_grid_vectors(vectors: Tensor, grid: Grid) -> Tensor:
    """The inverse of `convert_to_world_vectors`, for an orthogonal ``grid``."""
    return (get_constant(grid.direction.T, vectors.device) @ vectors.reshape(-1, 3).T).view(3, *vectors.shape[:-1])


def displace_grid_points(displacement: TensorImage, grid: Grid) -> Tensor:
    """Return the voxel centres of ``grid`` after ``displacement``, as ``(k, j, i, 3)``."""
    return DeformableTransform(np.eye(4), displacement).transform_grid(grid)


@dataclass(frozen=True)
class DeformableTransform:
    """Maps a point ``p`` to ``matrix @ (p + displacement(p))``."""

    matrix: np.ndarray
    displacement: TensorImage
    """``(3, k, j, i)``, in millimetres along the axes of its own grid. Its edge values continue outside that grid."""

    @classmethod
    def from_matrix(cls, matrix: np.ndarray, grid: Grid, device: torch.device) -> DeformableTransform:
        return cls(matrix, TensorImage(torch.zeros(3, 2, 2, 2, device=device), grid.with_shape((2, 2, 2))))

    @property
    def is_affine(self) -> bool:
        return bool(self.displacement.data.abs().max() < MAX_NEGLIGIBLE_DISPLACEMENT_MM)

    def transform_grid(self, grid: Grid, as_vectors: bool = False) -> Tensor:
        """Return the images ``(k, j, i, 3)`` of the voxel centres of ``grid``, or the vectors that lead to them."""
        data, nodes = self.displacement
        vectors = torch.tensordot(get_constant(self.matrix[:3, :3] @ nodes.direction, data.device), data, 1)
        points = evaluate_affine((self.matrix - as_vectors * np.eye(4)) @ grid.index_to_world, grid.shape, data.device)
        return points + TensorImage(vectors, nodes).resample(grid).movedim(0, -1)

    def transform_points(self, points: Tensor) -> Tensor:
        """Return the images of ``points`` ``(..., 3)``."""
        vectors = convert_to_world_vectors(self.displacement.sample_points(points), self.displacement.grid)
        return apply_affine(self.matrix, points + vectors)


def compose_displacements(displacement: TensorImage, step: Tensor) -> TensorImage:
    """Return the composition that applies ``step``, on the same grid, and then ``displacement``."""
    grid = displacement.grid
    return TensorImage(step + displacement.sample_points(displace_grid_points(TensorImage(step, grid), grid)), grid)
