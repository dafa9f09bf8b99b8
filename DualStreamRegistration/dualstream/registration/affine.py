"""Gauss-Newton rigid and affine fitting of the alignment features, for a batch of starts at once."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.affine import apply_matrix, make_matrix, project_to_rotation
from ..core.grid import Grid
from ..similarity.normal_equations import sum_products
from ..tensor_ops.filters import compute_gradient, get_constant
from ..tensor_ops.image import TensorImage, get_grid_points, get_world_to_normalized, sample_normalized
from .alignment_features import ORGANS, TENSOR, compute_features, rotate_features
from .parameters import alignment as parameters
from .parameters.alignment import LENGTH_UNIT_MM
from .preprocessing.scan import find_mask_corners
from .scan_pair import ScanPair, find_overlap_box, make_level_grid

RIGID_PARAMETER_COUNT = 6


class AffineFit(NamedTuple):
    matrix: np.ndarray
    correlation: float
    """Of the structure tensors in the overlap."""
    overlap_fraction: float
    """Of the first image's structure."""
    organ_dice: float


def _make_generators(rigid: bool) -> np.ndarray:
    """Return the ``(n, 4, 4)`` generators of three translations, three rotations and, unless ``rigid``, six strains."""
    generators = np.zeros((12, 4, 4))
    for axis in range(3):
        a, b = (axis + 1) % 3, (axis + 2) % 3
        generators[axis, axis, 3] = generators[6 + axis, axis, axis] = 1
        generators[3 + axis, a, b], generators[3 + axis, b, a] = -1, 1
        generators[9 + axis, a, b] = generators[9 + axis, b, a] = 0.5**0.5
    return generators[:RIGID_PARAMETER_COUNT] if rigid else generators


class _AffineProblem:
    """Maximizes the correlation of two feature images, linearized with the gradient of the ``first``.

    Matrices ``(n, 4, 4)`` take centred coordinates of the first grid, in `LENGTH_UNIT_MM`, to the second's world.
    """

    def __init__(self, first: TensorImage, second: TensorImage, rigid: bool) -> None:
        grid, device = first.grid, first.data.device
        self.local_to_world = make_matrix(LENGTH_UNIT_MM * grid.direction, grid.centre)
        points = get_grid_points(grid.apply_affine(np.linalg.inv(self.local_to_world)), device)
        self.points = F.pad(points.reshape(-1, 3), (0, 1), value=1.0)
        self.features, self.weight = first.data[:-1].flatten(1), first.data[-1].flatten()
        gradient = compute_gradient(first.data[:-1], grid.spacing / LENGTH_UNIT_MM).flatten(2)
        self.basis = torch.cat([gradient, self.features[None]])
        by_channel = self.basis.transpose(0, 1)
        self.gram = sum_products(by_channel[:, :, None], by_channel[:, None])
        self.second = second.data
        self.to_normalized = get_constant(get_world_to_normalized(second.grid)[:3], device)
        self.to_second_axes = get_constant(np.linalg.inv(second.grid.direction) / LENGTH_UNIT_MM, device)
        self.generators, self.identity = get_constant(_make_generators(rigid), device), get_constant(np.eye(4), device)
        self.is_strain = get_constant(np.arange(len(self.generators)) >= RIGID_PARAMETER_COUNT, device)

    def sample_second(self, matrices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the second image's features ``(n, channels, voxels)`` and the joint weights ``(n, 1, voxels)``."""
        points = (self.to_normalized @ matrices @ self.points.T).mT
        features = sample_normalized(self.second[:-1], points).transpose(0, 1)
        weights = sample_normalized(self.second[-1:], points, "zeros").transpose(0, 1) * self.weight
        return rotate_features(features, (self.to_second_axes @ matrices[:, :3, :3]).mT), weights

    def invert_hessian(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the inverse of the damped Hessian ``(n, p, p)`` and the strain penalty ``(n, p)`` that it includes."""
        outer_products = (self.points[:, :, None] * self.points[:, None]).flatten(1)
        moments = (self.gram[:3, :3].flatten(0, 1) * weights) @ outer_products
        jacobian = self.generators[:, :3].flatten(1)
        hessian = jacobian @ moments.view(-1, 3, 3, 4, 4).transpose(2, 3).reshape(-1, 12, 12) @ jacobian.T
        diagonal = hessian.diagonal(0, 1, 2)
        penalty = parameters.STRAIN_PENALTY * self.is_strain * diagonal[:, :3].mean(1, keepdim=True)
        diagonal += penalty + parameters.DAMPING * diagonal.mean(1, keepdim=True) + 1e-9
        return torch.linalg.inv_ex(hessian).inverse, penalty

    def convert_to_world(self, matrices: Tensor) -> np.ndarray:
        return matrices.cpu().double().numpy() @ np.linalg.inv(self.local_to_world)

    def fit_matrices(self, starts: list[np.ndarray], iteration_count: int) -> Tensor:
        """Iterate from the world matrices ``starts``. No iteration reads a value back from the device."""
        matrices = get_constant(np.array(starts) @ self.local_to_world, self.second.device)
        for iteration in range(iteration_count):
            features, weights = self.sample_second(matrices)
            if iteration == 0:
                inverse_hessian, penalty = self.invert_hessian(weights)
            cross = ((features[:, None] * self.basis).sum(2) * weights) @ self.points
            own = (self.gram[3] * weights) @ self.points
            gain = cross[:, 3:, 3:] / (own[:, 3:, 3:] + 1e-9)
            descent = (gain * own - cross)[:, :3] / gain.clamp(min=parameters.MIN_GAIN)
            descent = descent.flatten(1) @ self.generators[:, :3].flatten(1).T
            if len(self.generators) > RIGID_PARAMETER_COUNT:
                linear = matrices[:, :3, :3] / LENGTH_UNIT_MM
                strain = (linear.mT @ linear - self.identity[:3, :3]).flatten(1) / 2
                descent -= penalty * (strain @ self.generators[:, :3, :3].flatten(1).T)
            step = (descent[:, None] @ inverse_hessian)[:, 0].clamp_(-parameters.MAX_STEP, parameters.MAX_STEP)
            # The Cayley transform is exact for rotations and, unlike matrix_exp, does not synchronize.
            half = torch.tensordot(step / 2, self.generators, 1)
            matrices = matrices @ torch.linalg.solve_ex(self.identity - half, self.identity + half).result
        return matrices

    def evaluate_fits(self, matrices: Tensor) -> list[AffineFit]:
        features, weights = self.sample_second(matrices)
        energy = self.features.square()
        products = torch.stack([features * self.features, features.square(), energy.expand_as(features)])
        sums = (products @ weights.mT)[..., 0].cpu().numpy()
        cross, second, first = sums[..., TENSOR].sum(-1)
        organ_cross, *organ_energies = sums[..., ORGANS].sum(-1)
        return list(
            map(
                AffineFit,
                self.convert_to_world(matrices),
                (cross / np.sqrt(first * second + 1e-9)).tolist(),
                (first / (float(energy[TENSOR].sum(0) @ self.weight) + 1e-9)).tolist(),
                (2 * organ_cross / (sum(organ_energies) + 1)).tolist(),
            )
        )


def fit_affine_batch(
    first: TensorImage, second: TensorImage, starts: list[np.ndarray], rigid: bool, iteration_count: int
) -> list[AffineFit]:
    """Fit each of ``starts``, 4x4 matrices from the features ``first`` to the features ``second``."""
    problem = _AffineProblem(first, second, rigid)
    return problem.evaluate_fits(problem.fit_matrices(starts, iteration_count))


def _find_fit_box(pair: ScanPair, matrix: np.ndarray) -> Grid:
    """Return the part of the overlap in which every weight mask is positive."""
    box = find_overlap_box(pair, matrix)
    for mask, to_reference in zip(pair.weight_masks, (np.eye(4), np.linalg.inv(matrix)), strict=True):
        if mask is not None and mask.data.any():
            corners = apply_matrix(to_reference, find_mask_corners(*mask))
            box = box.get_subgrid(*box.get_index_box(corners, parameters.FOCUS_MARGIN_MM))
    return box


def make_rigid(matrix: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the rigid matrix nearest to ``matrix`` that maps ``centre`` to the same point."""
    rotation = project_to_rotation(matrix[:3, :3])
    return make_matrix(rotation, apply_matrix(matrix, centre) - rotation @ centre)


def refine_affine(pair: ScanPair, matrix: np.ndarray, rigid: bool) -> np.ndarray:
    """Improve ``matrix``, from the reference to the floating scan, towards the nearest optimum."""
    for _ in range(1 + parameters.MAX_RESTART_COUNT):
        start, box = matrix, _find_fit_box(pair, matrix)
        matrix = _fit_coarse_to_fine(pair, box, start, rigid)
        if np.linalg.norm(apply_matrix(matrix - start, box.centre)) < parameters.CAPTURE_RANGE_MM:
            break
    return matrix


def _fit_coarse_to_fine(pair: ScanPair, box: Grid, matrix: np.ndarray, rigid: bool) -> np.ndarray:
    margin = parameters.LEVEL_MARGIN_VOXELS
    matrix = make_rigid(matrix, box.centre) if rigid else matrix
    amplitudes = parameters.FIT_ORGAN_AMPLITUDE * pair.organ_weights.sqrt() if pair.organ_weights.any() else None
    for voxel_count, iteration_count in parameters.RIGID_LEVELS if rigid else parameters.AFFINE_LEVELS:
        grid = make_level_grid(box, voxel_count)
        mapped = grid.get_subgrid((-margin,) * 3, np.add(grid.shape, margin)).apply_affine(matrix)
        first, second = map(compute_features, pair.scans, (grid, mapped), (amplitudes,) * 2, pair.weight_masks)
        problem = _AffineProblem(first, second, rigid)
        (matrix,) = problem.convert_to_world(problem.fit_matrices([matrix], iteration_count))
    return matrix
