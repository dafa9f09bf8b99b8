"""Solves the regularised Gauss-Newton system, by conjugate gradients in the cosine basis."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..core.grid import Grid
from ..similarity.normal_equations import HESSIAN_CHANNEL_INDICES
from ..tensor_ops.cuda_graph import repeat_step
from ..tensor_ops.filters import cache_matrix, get_constant
from .parameters import refinement as parameters


@cache_matrix
def _get_dct_matrix(size: int) -> np.ndarray:
    """The orthonormal DCT-II, in which derivatives with Neumann boundaries are diagonal."""
    basis = np.cos(np.pi * np.arange(size)[:, None] * (np.arange(size) + 0.5) / size)
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)


@cache_matrix
def _get_derivative_matrix(size: int, spacing: float) -> np.ndarray:
    return np.gradient(np.eye(size), spacing, axis=0)


class VolumePenalty:
    """Penalises the last layer's change of volume, to first order: ``weight * (div(u) + log_scale)**2 / 2``.

    Args:
        weight: ``(k, j, i)`` on ``grid``.
        log_scale: The logarithm of the volume ratio of the affine map that follows the displacement.
    """

    def __init__(self, grid: Grid, weight: Tensor, log_scale: float) -> None:
        self.weight, self.log_scale = weight, log_scale
        axes = zip(grid.shape[::-1], grid.spacing.tolist(), strict=True)
        along_i, along_j, along_k = (_get_derivative_matrix(size, spacing, weight.device) for size, spacing in axes)
        self.derivatives = along_i, along_j.expand(len(weight), -1, -1), along_k

    def add_gradient(self, output: Tensor, displacement: Tensor, offset: float, scale: float = 1) -> None:
        """Add ``scale`` times the gradient at ``displacement`` to ``output``. Both are contiguous layers.

        With an ``offset`` of 0, the gradient is the Hessian's product with ``displacement``.
        """
        (along_i, along_j, along_k), (x, y, z), weight = self.derivatives, displacement[-3:], self.weight
        change = torch.bmm(along_j, y)
        change.flatten(0, 1).addmm_(x.flatten(0, 1), along_i.T)
        change.flatten(1).addmm_(along_k, z.flatten(1))
        (change.add_(offset) if offset else change).mul_(weight)
        output[-3].flatten(0, 1).addmm_(change.flatten(0, 1), along_i, alpha=scale)
        output[-2].baddbmm_(along_j.mT, change, alpha=scale)
        output[-1].flatten(1).addmm_(along_k.T, change.flatten(1), alpha=scale)


def unpack_hessian(normal_equations: Tensor) -> Tensor:
    """Return the Hessian ``(3, 3, k, j, i)`` of normal equations ``(9, k, j, i)``."""
    return torch.stack([normal_equations[index] for index in HESSIAN_CHANNEL_INDICES]).unflatten(0, (3, 3))


class RegularizedSolver:
    """Penalises a displacement's component of wave number ``w`` by ``w**2 * (1 + (length_mm * w)**2)**2``.

    Args:
        displacement_penalty: Weight on the displacement after the update; one number, or one for each channel.
        update_penalty: Weight on the update alone.
    """

    def __init__(
        self, grid: Grid, length_mm: float, displacement_penalty: ArrayLike, update_penalty: float, device: torch.device
    ) -> None:
        self.shape, self.bases = grid.shape, [_get_dct_matrix(size, device) for size in grid.shape]
        k, j, i = (
            get_constant((np.pi * np.arange(size) / (size * step)) ** 2, device)
            for size, step in zip(grid.shape, grid.spacing[::-1], strict=True)
        )
        squares = (k[:, None, None] + j[:, None] + i).view(-1, 1)
        spectrum = squares * (1 + length_mm**2 * squares) ** 2
        self.displacement_spectrum = get_constant(displacement_penalty, device) * spectrum
        self.total_spectrum = self.displacement_spectrum + update_penalty * spectrum

    def _compute_coefficients(self, data: Tensor) -> Tensor:
        """The DCT of ``data`` ``(n, k, j, i)``, as ``(k * j * i, n)``.

        Each product moves its axis to the front, which makes it one large matrix product without a copy.
        """
        coefficients = data
        for basis in self.bases[::-1]:
            coefficients = basis @ coefficients.reshape(-1, len(basis)).T
        return coefficients.view(-1, len(data))

    def _evaluate_coefficients(self, coefficients: Tensor) -> Tensor:
        """The inverse of `_compute_coefficients`."""
        for basis in self.bases:
            coefficients = coefficients.view(len(basis), -1).T @ basis
        return coefficients.view(-1, *self.shape)

    def solve_update(self, normal_equations: Tensor, displacement: Tensor) -> Tensor:
        """Return the update ``(3, k, j, i)`` of ``displacement`` in mm, for normal equations ``(9, k, j, i)``."""
        return self.solve_system(unpack_hessian(normal_equations), normal_equations[:3], displacement)

    def solve_system(
        self, hessian: Tensor, negative_gradient: Tensor, displacement: Tensor, volume: VolumePenalty | None = None
    ) -> Tensor:
        """Like `solve_update`, for ``n`` coupled channels: ``hessian`` is ``(n, n, k, j, i)``.

        Of ``volume``, only the Hessian is added here; its gradient belongs in ``negative_gradient``.
        """
        mean_diagonal = hessian.diagonal().mean((0, 1, 2))
        damping = parameters.MEAN_SHIFT_DAMPING * mean_diagonal.mean() + 1e-12
        spectrum = (self.total_spectrum + damping).expand(-1, len(hessian)).contiguous()
        preconditioner = 1 / (spectrum + parameters.PRECONDITIONER_HESSIAN_FRACTION * mean_diagonal)
        residual = self._compute_coefficients(negative_gradient)
        residual.addcmul_(self.displacement_spectrum, self._compute_coefficients(displacement), value=-1)
        solution, direction = torch.zeros_like(residual), residual * preconditioner
        norm = residual.flatten() @ direction.flatten()

        def run_iteration() -> None:
            vectors = self._evaluate_coefficients(direction)
            product = (hessian * vectors).sum(1)
            if volume:
                volume.add_gradient(product, vectors, 0)
            product = self._compute_coefficients(product).addcmul_(spectrum, direction)
            step_size = norm / (direction.flatten() @ product.flatten() + 1e-30)
            solution.addcmul_(direction, step_size)
            residual.addcmul_(product, step_size, value=-1)
            preconditioned, previous_norm = residual * preconditioner, norm + 1e-30
            torch.dot(residual.flatten(), preconditioned.flatten(), out=norm)
            torch.addcmul(preconditioned, direction, norm / previous_norm, out=direction)

        repeat_step(run_iteration, parameters.CG_ITERATION_COUNT, hessian.device)
        return self._evaluate_coefficients(solution)
