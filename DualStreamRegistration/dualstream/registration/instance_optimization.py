"""Optimises the displacement for one pair, coarse to fine, by Gauss-Newton updates that are composed."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..core.grid import Grid
from ..tensor_ops.filters import apply_ramp, get_constant
from ..tensor_ops.image import TensorImage
from ..tensor_ops.jacobian import smooth_compressed_regions
from ..tensor_ops.transform import DeformableTransform, compose_displacements, displace_grid_points
from .contrast_fit import Predictors, compute_predictors, fit_contrast
from .objective import LevelObjective, MapTerm
from .organ_weights import get_organ_maps, shows_abdomen
from .outline import compute_outline, compute_outline_reliability, shows_air
from .parameters import refinement as parameters
from .parameters.organ_weights import MAX_ANATOMY_MISMATCH, ORGANS
from .parameters.preprocessing import COARSE_SPACING_MM
from .parameters.refinement import Level, Weights
from .regularization import RegularizedSolver, VolumePenalty, unpack_hessian
from .scan_pair import ScanPair, find_overlap_box, make_level_grid
from .sliding import SlidingInterface


def refine_transform(
    pair: ScanPair,
    transform: DeformableTransform,
    mismatch: float,
    is_correction: bool = False,
    levels: Sequence[Level] = parameters.LEVELS,
    layers: Sequence[TensorImage] = (),
) -> DeformableTransform:
    """Return ``transform`` with a displacement that minimises the objective.

    Args:
        mismatch: From 0 for one patient's anatomy to 1 for two people's, in which only the organs correspond.
        is_correction: Whether ``transform`` is a finished result, of which only a smooth change is optimised.
        layers: The cavity's and the wall's displacement, if the streams have blended ``transform`` from them.
    """
    optimizer = _Optimizer(pair, transform, float(mismatch))
    if is_correction:
        has_new_evidence = len(pair.organ_weights) > len(ORGANS) or any(pair.weight_masks)
        last = levels[-1]._replace(iteration_count=parameters.CORRECTION_ITERATION_COUNT, fits_contrast=True)
        levels = [*levels[: 2 * has_new_evidence], last]
        optimizer.freeze_displacement()
    elif mismatch == 1:
        # Only the organ maps count: omit the levels that are finer than they are, and iterate longer instead.
        *levels, last = (level for level in levels if level.voxel_count <= parameters.MAX_MAP_VOXEL_COUNT)
        levels = [*levels, last._replace(iteration_count=last.iteration_count + 2)]
    elif shows_abdomen(pair):
        optimizer.split_layers(layers or [transform.displacement])
        if layers and mismatch < MAX_ANATOMY_MISMATCH:
            levels = [levels[0]._replace(iteration_count=parameters.STREAM_ITERATION_COUNT), *levels[1:]]
    for index, level in enumerate(levels):
        optimizer.optimize_level(level)
        if index == 0:
            optimizer.merge_layers_without_slip()
            if optimizer.is_mr_pair:
                optimizer.measure_motion()
    return optimizer.get_transform(optimizer.get_output_grid())


def interpolate_weights(level: Level, mismatch: float) -> Weights:
    pairs = zip(level.intra_subject, level.inter_subject, strict=True)
    # A geometric mean with a weight of 0 would stay 0 until the mismatch is exactly 1.
    return Weights(*(a ** (1 - mismatch) * b**mismatch if a else b * mismatch for a, b in pairs))


class _Optimizer:
    """Holds one smooth layer of displacement, or two with their `SlidingInterface`."""

    def __init__(self, pair: ScanPair, transform: DeformableTransform, mismatch: float) -> None:
        self.pair = self.fitted_pair = pair
        self.matrix, self.layers, self.mismatch = transform.matrix, transform.displacement, mismatch
        self.box = find_overlap_box(pair, self.matrix)
        self.outlines = [compute_outline(scan) for scan in pair.scans] if all(map(shows_air, pair.scans)) else []
        self.interface: SlidingInterface | None = None
        self.initial_slip_mm = self.motion_mm = 0.0
        self.is_mr_pair = pair.reference.modality == pair.floating.modality == "mr" and shows_abdomen(pair)
        self.frozen: TensorImage | None = None
        self.predictors: Predictors | None = None

    def freeze_displacement(self) -> None:
        """Keep the displacement, with any sliding in it, and optimise a second one that is composed with it."""
        self.frozen = self.layers
        self.layers = DeformableTransform.from_matrix(self.matrix, self.box, self.layers.data.device).displacement

    def split_layers(self, starts: Sequence[TensorImage]) -> None:
        self.interface = SlidingInterface(self.pair.reference, self.box, self.matrix)
        nodes = self._make_nodes(parameters.LEVELS[0])
        start = TensorImage(torch.cat([layer.resample(nodes) for layer in starts]), nodes)
        self.layers = self.interface.initialize_layers(self.pair, start)
        self.initial_slip_mm = self.interface.measure_slip(self.layers)

    def merge_layers_without_slip(self) -> None:
        if not self.interface or self.initial_slip_mm >= parameters.MIN_SEARCH_SLIP_MM:
            return
        if self.interface.measure_slip(self.layers) < parameters.MIN_SLIP_MM:
            self.layers, self.interface = self.interface.blend_layers(self.layers, self.layers.grid), None

    def measure_motion(self) -> None:
        """Set `motion_mm` to the mean length of the displacement in the body."""
        scan = self.pair.reference.coarse
        lengths = self.get_transform(scan.grid).displacement.resample(scan.grid).norm(dim=0)
        self.motion_mm = float((lengths * scan.body).sum() / scan.body.sum().clamp(min=1))

    def get_output_grid(self) -> Grid:
        return (self.interface or self.frozen or self.layers).grid

    def get_transform(self, grid: Grid) -> DeformableTransform:
        """Return the current transform, exact at the voxels of ``grid``."""
        displacement = self.interface.blend_layers(self.layers, grid) if self.interface else self.layers
        if self.frozen:
            previous = self.frozen.sample_points(displace_grid_points(displacement, grid))
            displacement = TensorImage(displacement.resample(grid) + previous, grid)
        return DeformableTransform(self.matrix, displacement)

    def _make_nodes(self, level: Level) -> Grid:
        margin = parameters.NODE_MARGIN_MM
        spacing = max(
            (np.prod(self.box.extent + 2 * margin) / level.node_count) ** (1 / 3), parameters.MIN_NODE_SPACING_MM
        )
        return Grid.from_bounding_points(self.box.get_corners(), spacing, margin, self.box.direction)

    def _make_map_terms(self, level: Level, weights: Weights, grid: Grid) -> list[MapTerm]:
        pair, terms = self.pair, []
        if np.prod(grid.shape) > parameters.MAX_MAP_VOXEL_COUNT:
            grid = make_level_grid(self.box, parameters.MAX_MAP_VOXEL_COUNT)
        if self.outlines and weights.outline:
            reliability = compute_outline_reliability(pair.reference, grid)
            reliability *= compute_outline_reliability(pair.floating, grid.apply_affine(self.matrix))
            terms.append(MapTerm(self.outlines, reliability * weights.outline, grid, self.matrix, level.map_sigma))
        # Channels beyond the network's are the user's contours, which count at every level.
        scale = [weights.organs] * len(ORGANS) + [parameters.CONTOUR_WEIGHT] * (len(pair.organ_weights) - len(ORGANS))
        channel_weights = pair.organ_weights * get_constant(scale, pair.organ_weights.device)
        if (active := channel_weights > 0).any():
            scans = [scan.coarse if grid.spacing.min() > COARSE_SPACING_MM else scan for scan in pair.scans]
            maps = [TensorImage(scan.organs[active], scan.grid) for scan in scans if scan.organs is not None]
            terms.append(MapTerm(maps, channel_weights[active].view(-1, 1, 1, 1), grid, self.matrix, level.map_sigma))
        return terms

    def _make_volume_penalty(self, nodes: Grid) -> VolumePenalty | None:
        """Within one patient, bone keeps its volume."""
        scan, bone = self.pair.floating, self.pair.floating.bone
        if bone is None and scan.modality == "ct":
            bone = apply_ramp(scan.image, *parameters.BONE_RAMP) * (1 - get_organ_maps(scan).data.sum(0))
        if self.frozen or self.mismatch == 1 or bone is None:
            return None
        points = self.get_transform(nodes).transform_grid(nodes)
        bone = TensorImage(bone, scan.grid).antialias(nodes).sample_points(points, "zeros") * (1 - self.mismatch)
        weight = bone[0] * (parameters.WALL_VOLUME_PENALTY if self.interface else parameters.BONE_VOLUME_PENALTY)
        return VolumePenalty(nodes, weight, float(np.log(np.linalg.det(self.matrix))))

    def _compute_coverage(self, nodes: Grid) -> Tensor:
        """Return ``(1, k, j, i)``: 1 where both layers lie in the floating scan's field of view."""
        scan = self.pair.floating.coarse
        layers = (DeformableTransform(self.matrix, TensorImage(data, nodes)) for data in self.layers.data.split(3))
        points = torch.stack([layer.transform_grid(nodes) for layer in layers])
        return TensorImage(scan.fov_mask, scan.grid).sample_points(points, "zeros").amin(1)

    def _linearize_terms(self, objective: LevelObjective, map_terms: list[MapTerm], weights: Weights) -> Tensor:
        """Return the normal equations of all similarity terms on the layers' grid, nine channels for each layer."""
        grid, nodes = objective.grid, self.layers.grid
        points = self.get_transform(grid).transform_grid(grid)
        sample = objective.sample_floating(points)
        parts = [TensorImage(objective.linearize(sample, weights, self.fitted_pair is not self.pair), grid)]
        mask = TensorImage(sample.weight if any(self.pair.weight_masks) else sample.overlap_mask, grid)
        for term in map_terms:
            if term.grid is grid:
                parts[0].data.add_(term.linearize(points, mask.data))
            else:
                own_points = self.get_transform(term.grid).transform_grid(term.grid)
                parts.append(TensorImage(term.linearize(own_points, mask.resample(term.grid)), term.grid))
        reduce = self.interface.split_equations if self.interface else TensorImage.resample_adjoint
        return torch.stack([reduce(part, nodes) for part in parts]).sum(0)

    def optimize_level(self, level: Level) -> None:
        """Run the iterations of ``level``. Nothing in their loop waits for the device."""
        grid, nodes = make_level_grid(self.box, level.voxel_count), self._make_nodes(level)
        weights, interface = interpolate_weights(level, self.mismatch), self.interface
        if self.is_mr_pair:
            organ_weight, length_mm = (
                float(np.interp(self.motion_mm, parameters.MR_PAIR_MOTION_RAMP_MM, ends))
                for ends in (
                    (weights.organs, parameters.MR_PAIR_ORGAN_WEIGHT),
                    (weights.length_mm, parameters.MR_PAIR_LENGTH_MM),
                )
            )
            weights = weights._replace(organs=organ_weight, length_mm=length_mm)
        if level.fits_contrast and self.pair.translated:
            transform = self.get_transform(grid)
            self.predictors = self.predictors or compute_predictors(self.pair, transform)
            self.fitted_pair = fit_contrast(self.pair, transform, self.predictors)
        objective = LevelObjective(self.fitted_pair, grid, self.matrix, level.is_fine)
        map_terms = self._make_map_terms(level, weights, grid)
        self.layers = TensorImage(self.layers.resample(nodes), nodes)
        penalty = np.full(len(self.layers.data), weights.displacement_penalty)
        penalty *= max(self.box.voxel_volume / parameters.COARSE_VOXEL_MM3, 1) ** (0.5 * (1 - self.mismatch))
        rest, volume = torch.zeros_like(self.layers.data), self._make_volume_penalty(nodes)
        if self.frozen:
            penalty *= parameters.CORRECTION_STIFFNESS
        if interface:
            if level.updates_interface:
                interface.update_mask(objective, self.layers)
            normal_tensor, rest = interface.compute_normal_tensor(nodes), interface.get_rest_displacement(nodes)
            normal_tensor *= self._compute_coverage(nodes).clamp(min=parameters.MIN_COUPLING_FRACTION)
            penalty *= np.repeat([parameters.CAVITY_STIFFNESS, parameters.WALL_STIFFNESS], 3)
        solver = RegularizedSolver(nodes, weights.length_mm, penalty, weights.update_penalty, self.layers.data.device)
        velocity = torch.zeros_like(self.layers.data)
        for _ in range(level.iteration_count):
            equations = self._linearize_terms(objective, map_terms, weights)
            if interface:
                hessian, negative_gradient = interface.build_system(equations, self.layers, normal_tensor)
            else:
                hessian, negative_gradient = unpack_hessian(equations), equations[:3]
            if volume:
                volume.add_gradient(negative_gradient, self.layers.data, volume.log_scale, -1)
            update = solver.solve_system(hessian, negative_gradient, self.layers.data - rest, volume)
            # The linearisation holds for about a voxel, so no step is longer.
            velocity = _limit_step(update.add_(velocity, alpha=parameters.MOMENTUM), grid.spacing.min())
            steps = zip(self.layers.data.split(3), velocity.split(3), strict=True)
            composed = [compose_displacements(TensorImage(layer, nodes), step).data for layer, step in steps]
            self.layers = TensorImage(torch.cat(composed), nodes)
        if not interface:
            self.layers = smooth_compressed_regions(self.layers, parameters.MIN_JACOBIAN)


def _limit_step(step: Tensor, max_length_mm: float) -> Tensor:
    vectors = step.unflatten(0, (-1, 3))
    return (vectors * torch.rsqrt(1 + vectors.square().sum(1, keepdim=True) / max_length_mm**2)).flatten(0, 1)
