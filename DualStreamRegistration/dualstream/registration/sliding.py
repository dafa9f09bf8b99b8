"""The interface along which the viscera slide on the ribs, the spine and the abdominal wall.

The displacement has two smooth layers, the cavity's and the wall's: six channels in that order. The interface blends
them, divides the image evidence between them, and couples their components normal to it.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.affine import make_matrix, project_to_rotation
from ..core.grid import Grid
from ..similarity.mind_correlation import compute_local_correlation
from ..similarity.normal_equations import sum_products
from ..tensor_ops.filters import apply_ramp, compute_gradient, gaussian_blur, get_constant
from ..tensor_ops.image import TensorImage, evaluate_affine
from ..tensor_ops.transform import DeformableTransform
from .objective import LevelObjective
from .organ_weights import get_organ_maps
from .parameters import refinement as parameters
from .preprocessing.scan import PreprocessedScan
from .regularization import unpack_hessian
from .scan_pair import ScanPair, make_level_grid

_ABSENT_MM = -1e4
"""The support of an empty mask."""


def _get_centered_coordinates(body: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """Return mm to the left ``(i,)`` and to the back ``(j, 1)`` of the centroid of ``body``."""
    x, y = (torch.arange(grid.shape[2 - axis], device=body.device) * float(grid.spacing[axis]) for axis in (0, 1))
    area = body.sum((0, 1)) / body.sum().clamp(min=1)
    return x - area.sum(0) @ x, (y - area.sum(1) @ y)[:, None]


def _compute_bone_logit(bone: Tensor, grid: Grid) -> Tensor:
    """Keep the interface, and so its shear, away from ``bone``."""
    return parameters.BONE_LOGIT * gaussian_blur(bone, np.array([1, 1, 0]) * parameters.BONE_SIGMA_MM / grid.spacing)


def estimate_cavity_logit(scan: PreprocessedScan, grid: Grid) -> Tensor:
    """Return the cavity's prior logit ``(1, k, j, i)``: the mean of the network's, if it has one, and the hull's."""
    organs = TensorImage(get_organ_maps(scan).data.sum(0, keepdim=True), scan.grid).downsample(grid)
    logit = _estimate_hull_logit(scan, organs, grid)
    if scan.cavity is not None and scan.bone is not None:
        predicted = TensorImage(scan.cavity, scan.grid).downsample(grid).logit(1e-6)
        logit = (logit + predicted.clamp(*parameters.NETWORK_LOGIT_RANGE)) / 2
        logit += _compute_bone_logit(TensorImage(scan.bone, scan.grid).downsample(grid), grid)
    return logit + parameters.ORGAN_LOGIT * organs


def _estimate_hull_logit(scan: PreprocessedScan, organs: Tensor, grid: Grid) -> Tensor:
    """Return the logit of the body's hull, minus the spine and a wall that ends at the ``organs``."""
    body = TensorImage(scan.body, scan.grid).resample(grid)
    x, y = _get_centered_coordinates(body, grid)
    angles = np.linspace(0, 2 * np.pi, parameters.HULL_DIRECTION_COUNT, endpoint=False)[:, None, None]
    heights = x * get_constant(np.cos(angles), x.device) + y * get_constant(np.sin(angles), x.device)
    # The support functions, (k, direction), of each slice's convex hull.
    inner, outer = (torch.where(mask[0, :, None] > 0.5, heights, _ABSENT_MM).amax((2, 3)) for mask in (organs, body))
    outer = torch.where(outer > _ABSENT_MM, outer, outer.amax(0))
    thickness, radius = outer - inner, int(parameters.WALL_SEARCH_RADIUS_MM / grid.spacing[2])
    limit = (thickness.amin(0) + parameters.WALL_THICKNESS_RANGE_MM).clamp(max=parameters.MAX_WALL_THICKNESS_MM)
    thickness = (-F.max_pool1d(-thickness.T, 2 * radius + 1, 1, radius).T).minimum(limit)
    support = gaussian_blur((outer - thickness)[..., None], (0, 0, parameters.HULL_SIGMA_MM / grid.spacing[2]))
    hull = (support[..., None] - heights).amin(1) / parameters.HULL_LOGIT_MM
    behind = y - parameters.SPINE_OFFSET_MM
    spine = behind.minimum(parameters.SPINE_HALF_WIDTH_MM + parameters.SPINE_WIDENING * behind - x.abs())
    spine = (-spine / parameters.SPINE_LOGIT_MM).clamp(min=parameters.SPINE_LOGIT)
    return hull.clamp(parameters.WALL_LOGIT, parameters.CAVITY_LOGIT).minimum(spine)


class SlidingInterface:
    """The cavity's mask on the reference scan.

    Args:
        box: The part of the reference's grid that is registered.
        matrix: The affine map from the reference to the floating scan.
    """

    def __init__(self, scan: PreprocessedScan, box: Grid, matrix: np.ndarray) -> None:
        self.box, self.matrix = box, matrix
        self.grid = box.with_spacing(np.maximum(parameters.INTERFACE_SPACING_MM, box.spacing))
        self.prior = estimate_cavity_logit(scan, self.grid)
        self._set_logit(self.prior)
        # The affine map's stretch along the body is the viscera's; the wall is at rest without it.
        stretch = (
            box.direction.T @ np.linalg.solve(matrix[:3, :3], project_to_rotation(matrix[:3, :3])) - box.direction.T
        )
        stretch[:2] = 0
        self._wall_rest = make_matrix(stretch, -stretch @ box.centre)

    def _set_logit(self, logit: Tensor) -> None:
        mask = (logit * parameters.INTERFACE_SHARPNESS).sigmoid()
        self.mask = TensorImage(gaussian_blur(mask, parameters.INTERFACE_SIGMA_MM / self.grid.spacing), self.grid)

    def get_rest_displacement(self, grid: Grid) -> Tensor:
        """Return the layers ``(6, k, j, i)`` for which the regulariser is zero."""
        wall = evaluate_affine(self._wall_rest @ grid.index_to_world, grid.shape, self.prior.device).movedim(-1, 0)
        return torch.cat([torch.zeros_like(wall), wall])

    def _select_coarser(self, grid: Grid) -> Grid:
        return self.grid if grid.voxel_volume < self.grid.voxel_volume / 2 else grid

    def blend_layers(self, layers: TensorImage, grid: Grid) -> TensorImage:
        """Return the displacement on ``grid``, or on the interface's grid if that is coarser."""
        grid = self._select_coarser(grid)
        cavity, wall = layers.resample(grid).split(3)
        return TensorImage(torch.lerp(wall, cavity, self.mask.resample(grid)), grid)

    def initialize_layers(self, pair: ScanPair, start: TensorImage) -> TensorImage:
        """Start the cavity at the first layer of ``start``, and the wall at the shift that best matches spine and ribs.

        If ``start`` has a second layer that agrees with that shift, the wall starts there.
        """
        objective = LevelObjective(pair, make_level_grid(self.box, parameters.WALL_SEARCH_VOXEL_COUNT), self.matrix)
        grid, mind = objective.grid, objective.mind
        rest = TensorImage(self.get_rest_displacement(start.grid)[3:], start.grid)
        sample = objective.sample_floating(DeformableTransform(self.matrix, rest).transform_grid(grid))
        is_wall = TensorImage(self.prior, self.grid).resample(grid) < parameters.WALL_SEARCH_LOGIT
        behind = _get_centered_coordinates(objective.weight, grid)[1]
        weight = objective.weight * is_wall * apply_ramp(behind, 0, parameters.WALL_SEARCH_RAMP_MM)
        reference, floating = (
            descriptor - gaussian_blur(descriptor, (0, 0, parameters.WALL_SEARCH_HIGH_PASS_MM / grid.spacing[2]))
            for descriptor in (mind.reference, mind.compute_descriptor(sample.images[:1]))
        )
        shift = _find_best_shift(reference, floating, weight, sample.overlap_mask, grid)
        wall = rest.data + shift.view(3, 1, 1, 1)
        if len(start.data) > 3:
            offset = (TensorImage(start.data[3:] - wall, start.grid).resample(grid) * weight).sum((1, 2, 3))
            wall = torch.where(offset.norm() < parameters.MAX_WALL_OFFSET_MM * weight.sum(), start.data[3:], wall)
        return TensorImage(torch.cat([start.data[:3], wall]), start.grid)

    def update_mask(self, objective: LevelObjective, layers: TensorImage) -> None:
        """Move the interface so that each voxel follows the layer that matches the images better."""
        grid, mind = objective.grid, objective.mind
        weight, correlations = objective.weight, []
        for layer in layers.data.split(3):
            points = DeformableTransform(self.matrix, TensorImage(layer, layers.grid)).transform_grid(grid)
            sample = objective.sample_floating(points)
            products = mind.compute_products(mind.compute_descriptor(sample.images[:1]))
            correlations.append(compute_local_correlation(products, parameters.EVIDENCE_WINDOW_MM / grid.spacing))
            weight = weight * sample.overlap_mask
        difference = (correlations[0] - correlations[1]) * weight
        evidence = TensorImage(gaussian_blur(difference, parameters.EVIDENCE_SIGMA_MM / grid.spacing), grid)
        logit = self.prior + parameters.EVIDENCE_GAIN * evidence.resample(self.grid)
        if (floating := objective.pair.floating).bone is not None:
            wall = DeformableTransform(self.matrix, TensorImage(layers.data[3:], layers.grid))
            bone = TensorImage(floating.bone, floating.grid).sample_points(wall.transform_grid(self.grid))
            logit += _compute_bone_logit(bone, self.grid)
        self._set_logit(logit)

    def compute_normal_tensor(self, nodes: Grid) -> Tensor:
        """Return the outer product of the unit normal, times the area per volume in 1/mm: ``(3, 3, k, j, i)``."""
        spacing = self.grid.spacing
        gradient = compute_gradient(gaussian_blur(self.mask.data, parameters.NORMAL_SIGMA_MM / spacing), spacing)
        products = gradient * (gradient[:, 0] * (sum_products(gradient, gradient) + 1e-12).rsqrt())
        return TensorImage(products.flatten(0, 1), self.grid).resample_adjoint(nodes).unflatten(0, (3, 3))

    def measure_slip(self, layers: TensorImage) -> float:
        """Return the length in mm of the layers' mean difference over the interface."""
        area = self.compute_normal_tensor(layers.grid).diagonal().sum(-1)
        return float(((layers.data[:3] - layers.data[3:]) * area).sum((1, 2, 3)).norm() / (area.sum() + 1e-9))

    def split_equations(self, equations: TensorImage, nodes: Grid) -> Tensor:
        """Divide normal equations between the layers: ``(18, k, j, i)`` on ``nodes``."""
        if (grid := self._select_coarser(equations.grid)) is not equations.grid:
            equations = TensorImage(equations.resample_adjoint(grid), grid)
        mask = self.mask.resample(grid)
        # Squared, because a voxel's displacement changes with a layer's by its fraction of the blend.
        parts = (TensorImage(equations.data * fraction.square(), grid) for fraction in (mask, 1 - mask))
        return torch.cat([part.resample_adjoint(nodes) for part in parts])

    def build_system(self, equations: Tensor, layers: TensorImage, normal_tensor: Tensor) -> tuple[Tensor, Tensor]:
        """Return the Hessian ``(6, 6, k, j, i)`` and the negative gradient ``(6, k, j, i)`` of split ``equations``."""
        cavity, wall = equations.chunk(2)
        slip = layers.data[:3] - layers.data[3:]
        tangential = normal_tensor.diagonal().sum(-1) * parameters.TANGENTIAL_COUPLING + 1e-6
        tangential /= (1 + slip.square().sum(0) / parameters.SLIP_SCALE_MM**2) ** 2
        coupling = normal_tensor * parameters.NORMAL_COUPLING
        coupling.diagonal().add_(tangential[..., None])
        force = (coupling * slip).sum(1)
        upper = torch.cat([unpack_hessian(cavity) + coupling, -coupling], 1)
        lower = torch.cat([-coupling, unpack_hessian(wall) + coupling], 1)
        return torch.cat([upper, lower]), torch.cat([cavity[:3] - force, wall[:3] + force])


def _find_best_shift(reference: Tensor, floating: Tensor, weight: Tensor, overlap_mask: Tensor, grid: Grid) -> Tensor:
    """Return the shift ``(3,)`` in mm of ``floating`` that maximises its weighted correlation with ``reference``."""
    radii = np.ceil(parameters.WALL_SEARCH_RANGE_MM / grid.spacing).astype(int)[::-1]
    size = (radii + grid.shape).tolist()
    first = torch.cat([reference, sum_products(reference, reference)[None], torch.ones_like(weight)]) * weight
    second = torch.cat([floating, torch.ones_like(weight), sum_products(floating, floating)[None]]) * overlap_mask
    spectra = torch.fft.rfftn(first, size).conj() * torch.fft.rfftn(second, size)
    sums = torch.fft.irfftn(torch.cat([spectra[:-2].sum(0, keepdim=True), spectra[-2:]]), size)
    k, j, i = (2 * radii + 1).tolist()
    cross, first_energy, second_energy = sums.roll(radii.tolist(), (1, 2, 3))[:, :k, :j, :i].flatten(1)
    # Dividing by the full energy, not the overlap's, keeps a few slices of a thin slab from winning by chance.
    scores = cross / (first_energy.max() * second_energy.clamp(min=second_energy.max() / 2) + 1e-6).sqrt()
    shifts = (np.indices(np.minimum((k, j, i), size)).reshape(3, -1).T - radii)[:, ::-1] * grid.spacing
    scores *= get_constant(1 - np.square(shifts / parameters.WALL_SEARCH_PRIOR_MM).sum(1), weight.device)
    return get_constant(shifts, weight.device).index_select(0, scores.argmax()[None])[0] * (scores.max() > 0)
