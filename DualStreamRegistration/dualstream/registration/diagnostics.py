"""Measures a finished registration: global agreement, the error estimate by region, and the organs' volumes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.affine import compute_max_log_scale
from ..core.grid import Grid
from ..core.guidance import ORGAN_NAMES
from ..similarity.losses import compute_soft_dice
from ..tensor_ops.filters import compute_gradient
from ..tensor_ops.image import TensorImage, get_grid_points
from ..tensor_ops.transform import DeformableTransform
from .block_matching import compute_organ_shift_gain
from .error_estimate import collect_error_evidence, compute_length, estimate_error
from .organ_weights import TYPICAL_VOLUMES_ML, compute_detection_score, compute_volumes_ml
from .parameters import diagnostics as parameters
from .parameters.alignment import FULL_ORGAN_WEIGHT_SUM, ORGAN_SCORE_WEIGHT
from .scan_pair import ScanPair
from .warped_pair import WarpedPair, warp_pair


@dataclass(frozen=True)
class Diagnostics:
    measures: dict[str, float]
    """The report's ``evidence``."""
    region_errors_mm: dict[str, float]
    """The median error bound in each region that decides the verdict, by a name that fits in a sentence."""
    organ_volumes_ml: dict[str, tuple[float, float]]
    """In the reference and the floating scan, within both fields of view, for the organs that can be compared."""
    maps: TensorImage
    """The confidence, the overlap mask, the error bound in millimetres, and the weight of the rigid part's fit."""
    doubtful_points: Tensor
    """``(n, 3)`` in the reference."""


def _compute_mutual_information(images: Tensor, weight: Tensor) -> Tensor:
    """Return the mutual information of ``images`` ``(2, ...)``, in nats."""
    count = parameters.HISTOGRAM_BIN_COUNT
    first, second = (images.clamp(0, 1) * (count - 1)).round_().long().flatten(1)
    joint = weight.new_zeros(count * count).scatter_add_(0, first * count + second, weight.flatten()).view(count, count)
    joint = joint / joint.sum().clamp(min=1e-6)
    return (joint * torch.log((joint + 1e-9) / (joint.sum(0) * joint.sum(1, keepdim=True) + 1e-9))).sum()


def _compute_jacobian(warped: WarpedPair) -> Tensor:
    along_i, along_j, along_k = compute_gradient(warped.points.movedim(-1, 0), warped.grid.spacing)
    return (torch.linalg.cross(along_i, along_j, dim=0) * along_k).sum(0).abs_()


def _compute_interior_mask(warped: WarpedPair) -> Tensor:
    """Return where both bodies are thick. Beyond the edges of a slice is air, since a couch often touches them."""
    margin = int(2 * parameters.INTERIOR_SIGMA_MM / warped.grid.spacing.min())
    depth = warped.blur(F.pad(warped.bodies.amin(0), (margin,) * 4), parameters.INTERIOR_SIGMA_MM)
    return F.pad(depth, (-margin,) * 4) > parameters.MIN_INTERIOR_DEPTH


def _find_error_peaks(error: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the maxima ``(n, 3)`` of ``error`` that are positive and well apart, highest first."""
    points, values = grid.to_world(np.argwhere(error > 0)[:, ::-1]), error[error > 0]
    found: list[np.ndarray] = []
    while len(found) < parameters.PEAK_COUNT and values.any():
        found.append(points[values.argmax()])
        values = values * (np.linalg.norm(points - found[-1], axis=1) > parameters.MIN_PEAK_DISTANCE_MM)
    return np.reshape(found, (-1, 3))


def _compute_region_errors(
    warped: WarpedPair, error: Tensor, detection: Tensor, focus_name: str | None
) -> dict[str, float]:
    if focus_name:
        names, masks = [focus_name], (warped.weight > 0.5)[None]
    else:
        depth = warped.blur(warped.bodies[0], parameters.WALL_SIGMA_MM)
        is_under_skin, is_inner = (depth > limit for limit in parameters.WALL_DEPTH_RANGE)
        organs = (warped.organs[0] > 0.5) & (detection[0] > parameters.MIN_ORGAN_DETECTION).view(-1, 1, 1, 1)
        names, masks = (
            ["outer tissues", "inner tissues", *ORGAN_NAMES],
            torch.cat([torch.stack([is_under_skin & ~is_inner, is_inner]), organs]),
        )
    errors, members = error.cpu().numpy(), (masks & (warped.tissue > 0)).cpu().numpy()
    min_count = 1 if focus_name else parameters.MIN_REGION_ML * 1000 / warped.grid.voxel_volume
    regions = zip(names, members, strict=True)
    return {name: float(np.median(errors[mask])) for name, mask in regions if mask.sum() >= min_count}


def _compare_organ_volumes(
    pair: ScanPair, warped: WarpedPair, jacobian: Tensor, detection: Tensor
) -> dict[str, tuple[float, float]]:
    """The common field of view is the deformed one, so an organ that it truncates keeps equal volumes."""
    density = torch.stack([warped.fov_mask, warped.fov_mask * jacobian]).flatten(1) * (warped.grid.voxel_volume / 1000)
    shared = (warped.organs.flatten(2) @ density[..., None])[..., 0]
    totals = torch.stack([compute_volumes_ml(scan.coarse) for scan in pair.scans])
    shared_ml, total_ml, scores = torch.stack([shared, totals, detection]).cpu().numpy()
    is_whole = (total_ml > parameters.MIN_COMPARED_VOLUME * np.array(TYPICAL_VOLUMES_ML)) & (
        shared_ml > parameters.MIN_COMPARED_FRACTION * total_ml
    )
    is_comparable = (is_whole & (scores > parameters.MIN_ORGAN_DETECTION)).any(0)
    return {
        name: (float(a), float(b)) for name, a, b, ok in zip(ORGAN_NAMES, *shared_ml, is_comparable, strict=True) if ok
    }


def compute_diagnostics(
    pair: ScanPair,
    transform: DeformableTransform,
    inverse: DeformableTransform,
    streams: Mapping[str, DeformableTransform],
    focus_name: str | None = None,
    is_refined: bool = True,
) -> Diagnostics:
    """Assess ``transform``. With a ``focus_name``, only the region of high mask weights decides the verdict."""
    warped = warp_pair(pair, transform)
    evidence = collect_error_evidence(warped, transform, streams, is_refined)
    grid, overlap, match = warped.grid, warped.overlap, evidence.structure
    error = estimate_error(evidence) * overlap
    confidence = overlap / (1 + (error / parameters.HALF_CONFIDENCE_MM) ** 2)
    jacobian = _compute_jacobian(warped)
    log_jacobian = jacobian.clamp(min=1e-3).log()
    averaged = {
        "estimated_error_mm": error,
        "mean_confidence": confidence,
        "unmatched_fraction": (match.local_correlation < parameters.MAX_UNMATCHED_CORRELATION).float(),
        "block_shift_mm": evidence.block_shift_mm,
        "inverse_error_mm": compute_length(
            inverse.transform_points(warped.points) - get_grid_points(grid, error.device), -1
        ),
        "mean_log_jacobian": log_jacobian,
        "sd_log_jacobian": log_jacobian.square(),
    }
    if evidence.stream_disagreement_mm is not None:
        averaged["stream_disagreement_mm"] = evidence.stream_disagreement_mm
    means = warped.average(torch.stack(list(averaged.values())))
    outline_dice = compute_soft_dice(*(warped.bodies * warped.fov_mask)[:, None])[0]
    organ_weights = pair.organ_weights[: len(ORGAN_NAMES)]
    organ_dice = compute_soft_dice(*(warped.organs * warped.fov_mask)) @ organ_weights
    organ_dice /= organ_weights.sum().clamp(min=FULL_ORGAN_WEIGHT_SUM)
    totals = {
        "overlap_ml": overlap.sum() * (grid.voxel_volume / 1000),
        "overlap_length_mm": overlap.sum() * grid.spacing[2] / overlap.sum((1, 2)).max().clamp(min=1),
        "structure_correlation": match.correlation,
        "mutual_information": _compute_mutual_information(warped.images, warped.tissue),
        "outline_dice": outline_dice,
        "noise_level": warped.noise_level,
        "organ_shift_gain": compute_organ_shift_gain(warped),
        "match_score": match.correlation + ORGAN_SCORE_WEIGHT * organ_dice,
    }
    values = torch.cat([torch.stack(list(totals.values())), means]).tolist()
    measures = dict(zip([*totals, *averaged], values, strict=True))
    measures["sd_log_jacobian"] = max(measures["sd_log_jacobian"] - measures.pop("mean_log_jacobian") ** 2, 0) ** 0.5
    measures["overlap_fraction"] = min(1000 * measures["overlap_ml"] / min(s.body_volume for s in pair.scans), 1)
    measures["affine_log_scale"] = compute_max_log_scale(transform.matrix)

    detection = torch.stack([compute_detection_score(scan) for scan in pair.scans])
    region_errors = _compute_region_errors(warped, error, detection, focus_name)
    measures["worst_region_error_mm"] = max(region_errors.values(), default=measures["estimated_error_mm"])
    interior = _compute_interior_mask(warped)
    points = _find_error_peaks((warped.blur(error, parameters.LOCAL_SIGMA_MM) * overlap * interior).cpu().numpy(), grid)
    return Diagnostics(
        measures,
        region_errors,
        _compare_organ_volumes(pair, warped, jacobian, detection),
        TensorImage(torch.stack([confidence, overlap, error, overlap * warped.weight.square()]), grid),
        error.new_tensor(points),
    )
