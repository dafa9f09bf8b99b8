"""Weights each automatically segmented organ by how reliably both scans show it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..core.affine import compute_max_log_scale
from ..similarity.losses import compute_soft_dice
from ..tensor_ops.filters import apply_ramp, get_constant
from ..tensor_ops.image import TensorImage, apply_affine, get_grid_points
from .objective import LevelObjective
from .organ_segmentation import compute_mean_probability
from .parameters import organ_weights as parameters
from .parameters.organ_weights import LIVER, ORGANS
from .preprocessing.scan import PreprocessedScan
from .scan_pair import ScanPair, find_overlap_box, make_level_grid

TYPICAL_VOLUMES_ML = [organ.typical_volume_ml for organ in ORGANS]


def get_organ_maps(scan: PreprocessedScan) -> TensorImage:
    """Return the network's probabilities ``(4, k, j, i)``, without any guiding contours."""
    assert scan.organs is not None
    return TensorImage(scan.organs[: len(ORGANS)], scan.grid)


def compute_volumes_ml(scan: PreprocessedScan) -> Tensor:
    return get_organ_maps(scan).data.sum((1, 2, 3)) * (scan.grid.voxel_volume / 1000)


def compute_detection_score(scan: PreprocessedScan) -> Tensor:
    """Return ``(4,)``, from 0 to 1: whether ``scan`` shows enough of each organ, with enough confidence."""
    if "detection_score" not in scan.cache:
        relative_volumes = compute_volumes_ml(scan) / get_constant(TYPICAL_VOLUMES_ML, scan.device)
        scores = apply_ramp(compute_mean_probability(get_organ_maps(scan).data), *parameters.PROBABILITY_RAMP)
        scores *= apply_ramp(relative_volumes, *parameters.VOLUME_RAMP)
        # A single organ is more likely a mass or a muscle elsewhere in the body.
        scan.cache["detection_score"] = scores * (scores.sum() - 1).clamp(0, 1)
    return scan.cache["detection_score"]


def shows_abdomen(pair: ScanPair) -> bool:
    """Whether more than one organ is detected in either scan."""
    return any(compute_detection_score(scan).sum() > 1 for scan in pair.scans)


def compute_organ_weights(reference: PreprocessedScan, floating: PreprocessedScan) -> Tensor:
    return compute_detection_score(reference) * compute_detection_score(floating)


def _compare_organs(pair: ScanPair, matrix: np.ndarray) -> tuple[Tensor, Tensor]:
    """Return the organs' millilitres ``(2, 4)`` and Dice ``(4,)`` inside both fields of view, under ``matrix``."""
    grid = pair.reference.grid.with_spacing(parameters.COMPARISON_SPACING_MM)
    reference, floating = (
        TensorImage(torch.cat([coarse.fov_mask, get_organ_maps(coarse).data]), coarse.grid).resample(target, "zeros")
        for coarse, target in ((pair.reference.coarse, grid), (pair.floating.coarse, grid.apply_affine(matrix)))
    )
    organs = torch.stack([reference[1:] * floating[:1], floating[1:] * reference[:1]])
    voxel_volumes_ml = get_constant(np.array([[1], [np.linalg.det(matrix)]]) * grid.voxel_volume / 1000, organs.device)
    return organs.sum((2, 3, 4)) * voxel_volumes_ml, compute_soft_dice(*organs)


def _weight_by_volume_ratio(volumes: Tensor, matrix: np.ndarray, max_ratios: Sequence[float]) -> Tensor:
    reference, floating = volumes + parameters.VOLUME_OFFSET * get_constant(TYPICAL_VOLUMES_ML, volumes.device)
    # A larger person has larger organs, so the volumes may also agree after the scaling by `matrix`.
    log_ratio = (floating / reference).log()
    ratio = torch.minimum(log_ratio.abs(), (log_ratio - float(np.log(np.linalg.det(matrix)))).abs()).exp()
    return apply_ramp(ratio / get_constant(max_ratios, volumes.device), *parameters.EXCESS_RATIO_RAMP)


def downweight_mismatched_organs(pair: ScanPair, matrix: np.ndarray) -> ScanPair:
    """Lower the weights of organs that differ more than two people's do: after surgery, or if a map is wrong."""
    if not pair.organ_weights.any():
        return pair
    max_ratios = [organ.inter_subject_ratio for organ in ORGANS]
    volumes, dice = _compare_organs(pair, matrix)
    weights = pair.organ_weights * _weight_by_volume_ratio(volumes, matrix, max_ratios)
    weights[LIVER] *= apply_ramp(dice[LIVER], *parameters.LIVER_DICE_RAMP)
    return replace(pair, organ_weights=weights)


def downweight_resized_organs(pair: ScanPair, matrix: np.ndarray) -> ScanPair:
    """Within one patient, lower the weights of organs of unequal volume, unless the field of view truncates them."""
    if not pair.organ_weights.any():
        return pair
    shared_volumes, _ = _compare_organs(pair, matrix)
    volumes = torch.stack([compute_volumes_ml(scan.coarse) for scan in pair.scans])
    is_whole = (shared_volumes > parameters.MIN_WHOLE_FRACTION * volumes).all(0)
    factors = _weight_by_volume_ratio(shared_volumes, matrix, [organ.intra_subject_ratio for organ in ORGANS])
    return replace(pair, organ_weights=pair.organ_weights * torch.where(is_whole, factors, 1))


def compute_anatomy_mismatch(pair: ScanPair, matrix: np.ndarray) -> float:
    """Return 0 if body size, organs or MIND agree under ``matrix`` as within one patient, rising to 1 if none does."""
    weights = pair.organ_weights
    scale = apply_ramp(weights.new_tensor(compute_max_log_scale(matrix)), *parameters.MISMATCH_LOG_SCALE_RAMP)
    dice = _compare_organs(pair, matrix)[1] @ weights / weights.sum().clamp(min=1e-6)
    # A liver that lost its weight suggests one patient before and after surgery.
    mismatch = scale * apply_ramp(dice, *parameters.MISMATCH_DICE_RAMP)
    mismatch *= apply_ramp(weights[LIVER], *parameters.MISMATCH_LIVER_WEIGHT_RAMP)
    if not (mismatch := mismatch * apply_ramp(weights.sum(), *parameters.MISMATCH_WEIGHT_SUM_RAMP)):
        return 0.0
    objective = LevelObjective(pair, make_level_grid(find_overlap_box(pair, matrix), parameters.VOXEL_COUNT), matrix)
    sample = objective.sample_floating(apply_affine(matrix, get_grid_points(objective.grid, pair.reference.device)))
    return float(mismatch * apply_ramp(objective.compute_mind_correlation(sample), *parameters.MISMATCH_MIND_RAMP))
