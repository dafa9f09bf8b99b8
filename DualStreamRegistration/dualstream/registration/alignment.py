"""The alignment stage: from the user's transform or the global search to the start of the deformable stages."""

from dataclasses import dataclass, replace

import numpy as np

from ..networks.organ_unet import OrganUNet
from ..tensor_ops.transform import DeformableTransform
from .affine import refine_affine
from .constraints import Constraints
from .global_search import RigidSearch
from .initialization import load_initial_transform
from .organ_weights import compute_anatomy_mismatch, downweight_mismatched_organs, downweight_resized_organs
from .parameters.organ_weights import INTER_SUBJECT_ORGAN_GAIN, MAX_ANATOMY_MISMATCH, REALIGNMENT_WEIGHT_DROP
from .pose import find_better_position, find_pose, fit_upright_pose, reorient_pair
from .scan_pair import ScanPair


@dataclass(frozen=True)
class Alignment:
    pair: ScanPair
    """Upright, with weight masks, and with organ weights that account for the alignment."""
    transform: DeformableTransform
    is_correction: bool
    """Whether `transform` is a previous result, which only the refinement may change."""
    anatomy_mismatch: float = 0.0
    mirrored_scans: tuple[int, ...] = ()
    """See `Pose.mirrored_scans`."""
    is_initial_discarded: bool = False
    """Whether the landmarks contradicted the user's initial transform, and replaced it."""
    better_position_mm: float = 0.0
    """If the user's initial matrix seems wrong: how far from the result the scans match clearly better."""


def _make_affine(matrix: np.ndarray, pair: ScanPair) -> DeformableTransform:
    return DeformableTransform.from_matrix(matrix, pair.reference.grid, pair.reference.device)


def _initialize_alignment(pair: ScanPair, constraints: Constraints, network: OrganUNet) -> Alignment:
    guidance = constraints.guidance
    if (given := guidance.previous or guidance.initial) is None:
        pose = find_pose(constraints.apply_weight_masks(pair, out_of_focus_weight=1), network)
        alignment = Alignment(pose.pair, _make_affine(pose.matrix, pair), False, mirrored_scans=pose.mirrored_scans)
    else:
        alignment = Alignment(pair, load_initial_transform(given, pair.reference), guidance.previous is not None)
    if (matrix := constraints.reinitialize_from_landmarks(alignment.transform)) is not None:
        alignment = Alignment(
            pair, _make_affine(matrix, pair), False, is_initial_discarded=guidance.initial is not None
        )
    elif given is None:
        return alignment
    return replace(alignment, pair=reorient_pair(pair, alignment.transform.matrix, network))


def align_pair(
    pair: ScanPair, constraints: Constraints, network: OrganUNet, rigid: bool, use_organs: bool = True
) -> Alignment:
    """Align ``pair`` with a rigid or affine matrix, unless the guidance holds a field to start from."""
    alignment = _initialize_alignment(pair, constraints, network)
    pair = constraints.apply_weight_masks(alignment.pair, out_of_focus_weight=0 if rigid else None)
    pair, transform = replace(pair, organ_weights=pair.organ_weights * use_organs), alignment.transform
    is_fitted = rigid or (not alignment.is_correction and transform.is_affine)

    def fit_matrix(pair: ScanPair, start: DeformableTransform) -> DeformableTransform:
        if not is_fitted:
            return start
        return _make_affine(refine_affine(constraints.add_contours(pair), start.matrix, rigid), pair)

    transform = fit_matrix(pair, transform)
    detected_weights, pair = pair.organ_weights, downweight_mismatched_organs(pair, transform.matrix)
    if (detected_weights - pair.organ_weights).max() > REALIGNMENT_WEIGHT_DROP:
        transform = fit_matrix(pair, alignment.transform)
    mismatch = compute_anatomy_mismatch(pair, transform.matrix)
    if mismatch > MAX_ANATOMY_MISMATCH:
        transform = fit_matrix(replace(pair, organ_weights=pair.organ_weights * INTER_SUBJECT_ORGAN_GAIN), transform)
    else:
        pair = downweight_resized_organs(pair, transform.matrix)
    guidance = constraints.guidance
    is_unverified = (
        guidance.initial is not None and is_fitted and not any(pair.weight_masks) and constraints.landmarks is None
    )
    return replace(
        alignment,
        better_position_mm=find_better_position(pair, transform.matrix) if is_unverified else 0.0,
        pair=pair,
        transform=transform,
        is_correction=alignment.is_correction and not rigid,
        anatomy_mismatch=mismatch,
    )


def register_affine(pair: ScanPair, rigid: bool = False) -> np.ndarray:
    """Return the matrix from the reference to the floating scan of an upright ``pair``, without guidance."""
    return refine_affine(pair, fit_upright_pose(RigidSearch(pair), pair).matrix, rigid)
