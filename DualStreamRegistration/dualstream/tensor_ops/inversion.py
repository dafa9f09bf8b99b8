"""Numerical inversion of a displacement, in a fixed number of steps and without reading values from the device."""

import numpy as np
import torch
from torch import Tensor

from ..core.affine import make_matrix
from ..core.grid import Grid
from .filters import get_constant
from .image import TensorImage, evaluate_affine, get_world_to_normalized, sample_normalized

COARSE_NODE_COUNT = 70_000
"""The first iterations run on a grid of at most this many nodes."""
FIXED_POINT_RATE, COARSE_ITERATIONS = 0.7, 5
SECOND_PASS_FRACTION, SECOND_PASS_ITERATIONS = 0.1, 4
NEWTON_FRACTION, MIN_NEWTON_NODE_COUNT, NEWTON_ITERATIONS = 0.01, 10_000, 6
"""The later passes treat these fractions of the nodes: those with the largest residual."""
DIFFERENCE_STEP = 0.2
"""Of the finite-difference Jacobian, in voxels."""
MAX_NEWTON_STEP = 3.0
"""Voxels."""


class _InverseProblem:
    """Solves ``v + displacement(y + v) = 0``. Targets ``y`` are normalized coordinates; all tensors are ``(3, n)``."""

    def __init__(self, displacement: TensorImage) -> None:
        self.data, self.grid = displacement
        self.to_normalized = get_constant(2 / self.grid.extent, self.data.device)[:, None]

    def get_targets(self, grid: Grid) -> Tensor:
        matrix = get_world_to_normalized(self.grid) @ grid.index_to_world
        return evaluate_affine(matrix, grid.shape, self.data.device).movedim(-1, 0).flatten(1)

    def compute_residual(self, targets: Tensor, vectors: Tensor) -> Tensor:
        return sample_normalized(self.data, targets.addcmul(vectors, self.to_normalized).T).add_(vectors)

    def iterate_fixed_point(self, targets: Tensor, vectors: Tensor, iteration_count: int) -> Tensor:
        for _ in range(iteration_count):
            vectors = vectors.sub(self.compute_residual(targets, vectors), alpha=FIXED_POINT_RATE)
        return vectors

    def iterate_newton(self, targets: Tensor, vectors: Tensor) -> Tensor:
        """Newton's method with a trust radius per node. It also converges in strong expansion and shear."""
        spacing, count = float(self.grid.spacing.min()), targets.shape[1]
        step_mm = DIFFERENCE_STEP * spacing
        offsets = get_constant(make_matrix(step_mm * np.eye(3))[:3], vectors.device)[..., None]
        targets, radius = targets.repeat(1, 4), vectors.new_full((count,), MAX_NEWTON_STEP * spacing)
        trial, step, best_error = vectors, torch.zeros_like(vectors), torch.full_like(radius, torch.inf)
        for _ in range(NEWTON_ITERATIONS):
            samples = self.compute_residual(targets, (trial[:, None] + offsets).flatten(1)).view(3, 4, count)
            residual, columns = samples[:, 3], (samples[:, :3] - samples[:, 3:]) / step_mm
            cofactors = torch.linalg.cross(columns.roll(-1, 1), columns.roll(1, 1), dim=0)
            determinant = (cofactors[:, 0] * columns[:, 0]).sum(0).clamp_(min=0.01)
            error = residual.square().sum(0)
            is_better = error < best_error
            vectors, best_error = torch.where(is_better, trial, vectors), torch.where(is_better, error, best_error)
            step = torch.where(is_better, (cofactors * residual[:, None]).sum(0) / determinant, step)
            length = step.square().sum(0).sqrt_().add_(1e-9)
            radius = torch.where(is_better, 2 * radius, radius.minimum(length) / 3)
            trial = vectors - step * (radius / length).clamp_(max=1)
        return vectors


def _find_largest(residual: Tensor, count: float) -> Tensor:
    return residual.square().sum(0).topk(min(int(count), residual.shape[1]), sorted=False).indices


def invert_displacement(displacement: TensorImage, grid: Grid) -> TensorImage:
    """Return the inverse of ``displacement`` on ``grid``, which must have the same axes."""
    problem, node_count = _InverseProblem(displacement), int(np.prod(grid.shape))
    coarse = grid.with_spacing(grid.spacing * max(node_count / COARSE_NODE_COUNT, 1) ** (1 / 3))
    start = -displacement.resample(coarse).flatten(1)
    vectors = problem.iterate_fixed_point(problem.get_targets(coarse), start, COARSE_ITERATIONS)
    vectors, targets = (
        TensorImage(vectors.view(3, *coarse.shape), coarse).resample(grid).flatten(1),
        problem.get_targets(grid),
    )
    residual = problem.compute_residual(targets, vectors)
    vectors = vectors.sub(residual, alpha=FIXED_POINT_RATE)

    indices = _find_largest(residual, max(SECOND_PASS_FRACTION * node_count, MIN_NEWTON_NODE_COUNT))
    targets = targets[:, indices]
    subset = problem.iterate_fixed_point(targets, vectors[:, indices], SECOND_PASS_ITERATIONS)
    residual = problem.compute_residual(targets, subset)
    worst = _find_largest(residual, max(NEWTON_FRACTION * node_count, MIN_NEWTON_NODE_COUNT))
    subset[:, worst] = problem.iterate_newton(targets[:, worst], subset[:, worst])
    vectors[:, indices] = subset
    return TensorImage(vectors.view(3, *grid.shape), grid)
