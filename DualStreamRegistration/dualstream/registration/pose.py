"""Finds the rigid pose between two scans without their headers' origins, and detects a mirrored header."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ..core.affine import apply_matrix, compute_rotation_angle, make_matrix, make_rotation, project_to_rotation
from ..networks.organ_unet import OrganUNet
from .affine import AffineFit, make_rigid
from .global_search import RigidSearch
from .organ_segmentation import compute_mean_probability, segment_organs
from .organ_weights import compute_detection_score, compute_organ_weights, get_organ_maps, shows_abdomen
from .parameters import alignment as parameters
from .preprocessing.scan import PreprocessedScan, reorient_scan
from .scan_pair import ScanPair, find_overlap_box

PoseClass = Literal["upright", "rotated", "mirrored"]
START_COUNTS: dict[PoseClass, int] = {
    "upright": parameters.UPRIGHT_START_COUNT,
    "rotated": parameters.ROTATED_START_COUNT,
    "mirrored": parameters.MIRRORED_START_COUNT,
}


@dataclass(frozen=True)
class Pose:
    pair: ScanPair
    """With a scan reoriented and segmented again, if it was not upright."""
    matrix: np.ndarray
    """Rigid and never a reflection, from the reference to the floating scan."""
    mirrored_scans: tuple[int, ...] = ()
    """If a reflection fits better: the index in `ScanPair.scans` of the mirrored scan, or both if that is unknown."""


class _Reorientation(NamedTuple):
    gain: float
    """In the organ network's confidence."""
    scan_index: int
    pair: ScanPair


def _classify_pose(matrix: np.ndarray) -> PoseClass:
    if np.linalg.det(matrix) < 0:
        return "mirrored"
    return "upright" if compute_rotation_angle(matrix) < parameters.MAX_UPRIGHT_DEGREES else "rotated"


def _list_upright_rotations(pair: ScanPair) -> list[np.ndarray]:
    """Return the identity and, if it differs, the rotation that makes the array axes parallel."""
    parallel = project_to_rotation(pair.floating.grid.direction @ pair.reference.grid.direction.T)
    return [np.eye(3)] + [parallel] * (compute_rotation_angle(parallel) > parameters.MIN_ROTATION_DIFFERENCE_DEGREES)


def _list_other_rotations() -> list[np.ndarray]:
    """Return every roll, head first and feet first; tilts; and the reflections in one axis or all three."""
    rolls = [make_rotation(2, degrees) for degrees in range(0, 360, parameters.ROLL_STEP_DEGREES)]
    tilts = [make_rotation(axis, sign * parameters.TILT_DEGREES) for axis in (0, 1) for sign in (-1, 1)]
    reflections = [-make_rotation(axis, 180) for axis in range(3)]
    return [*rolls[1:], *(roll @ make_rotation(1, 180) for roll in rolls), *tilts, *reflections, -np.eye(3)]


def _select_starts(search: RigidSearch, matrices: list[np.ndarray]) -> list[np.ndarray]:
    """Return the best distinct ``matrices`` of each pose class, and the pose that the headers state."""
    starts, classes = [np.eye(4)], list(map(_classify_pose, matrices))
    for pose_class, count in START_COUNTS.items():
        members = [matrix for matrix, own_class in zip(matrices, classes, strict=True) if own_class == pose_class]
        starts += [members[index] for index in search.list_distinct(members, count)]
    return starts


def fit_upright_pose(search: RigidSearch, pair: ScanPair) -> AffineFit:
    """Return the best rigid fit near the orientation that the headers or the array axes state."""
    starts = _select_starts(search, search.find_starts(_list_upright_rotations(pair), use_organs=True))
    return search.fit_starts(starts, use_organs=True)[0]


def find_better_position(pair: ScanPair, matrix: np.ndarray) -> float:
    """Return the distance in mm from ``matrix`` to a far position that matches clearly better, or 0 if none does."""
    search, centre = RigidSearch(pair), find_overlap_box(pair, matrix).centre
    matrix = make_rigid(matrix, centre)
    (own,) = search.fit_starts([matrix], use_organs=True)
    best = search.fit_starts(search.find_starts([matrix[:3, :3]], use_organs=True), use_organs=True)[0]
    distance_mm = float(np.linalg.norm(apply_matrix(best.matrix - matrix, centre)))
    min_score = max(parameters.MIN_POSITION_ADVANTAGE * search.compute_score(own), parameters.MIN_DECISIVE_SCORE)
    return distance_mm * (search.compute_score(best) > min_score and distance_mm > parameters.CAPTURE_RANGE_MM)


def _fit_all_poses(search: RigidSearch, pair: ScanPair) -> dict[PoseClass, AffineFit]:
    """Return the best fit of each competitive pose class, by structure alone. The upright class is always present."""
    rotations = _list_upright_rotations(pair) + _list_other_rotations()
    fits = search.fit_starts(_select_starts(search, search.find_starts(rotations, use_organs=False)), use_organs=False)
    limit = parameters.MIN_FINALIST_RATIO * search.compute_score(fits[0])
    upright = next((fit.matrix for fit in fits if _classify_pose(fit.matrix) == "upright"), np.eye(4))
    matrices = [upright, *(fit.matrix for fit in fits if search.compute_score(fit) >= limit)]
    finalists = [matrices[index] for index in search.list_distinct(matrices, parameters.FINALIST_COUNT)]
    fits = search.fit_starts(finalists, use_organs=False, fine=True)
    best_fits = {_classify_pose(fit.matrix): fit for fit in fits[::-1]}
    best_fits.setdefault("upright", fits[-1]._replace(matrix=upright))
    return best_fits


def _compute_organ_confidence(scan: PreprocessedScan) -> float:
    return float(compute_mean_probability(get_organ_maps(scan).data) @ compute_detection_score(scan))


def _reorient_one_scan(pair: ScanPair, matrix: np.ndarray, network: OrganUNet) -> _Reorientation:
    """Give one scan the other's pose under ``matrix``: the scan for which the organ network gains more confidence."""
    left, _, right = np.linalg.svd(matrix[:3, :3])
    to_other = left @ right, (left @ right).T
    confidences, trials = [_compute_organ_confidence(scan) for scan in pair.scans], []
    for index in sorted((1, 0), key=confidences.__getitem__):
        scan = segment_organs(reorient_scan(pair.scans[index], make_matrix(to_other[index])), network)
        gain, scan = (
            _compute_organ_confidence(scan) - confidences[index],
            scan.apply_affine(make_matrix(to_other[index].T)),
        )
        reference, floating = (pair.reference, scan) if index else (scan, pair.floating)
        reoriented = ScanPair(reference, floating, compute_organ_weights(reference, floating), pair.weight_masks)
        trials.append(_Reorientation(gain, index, reoriented))
        if gain > parameters.DECISIVE_CONFIDENCE_GAIN:
            break
    return max(trials, key=lambda trial: trial.gain)


def reorient_pair(pair: ScanPair, matrix: np.ndarray, network: OrganUNet) -> ScanPair:
    """If ``matrix`` shows that one scan's array is not upright, reorient and segment that scan again."""
    between_arrays = pair.floating.grid.direction.T @ matrix[:3, :3] @ pair.reference.grid.direction
    if compute_rotation_angle(between_arrays) <= parameters.MAX_ARRAY_ANGLE_DEGREES:
        return pair
    trial = _reorient_one_scan(pair, matrix, network)
    return trial.pair if trial.gain > parameters.MIN_CONFIDENCE_GAIN else pair


def _verify_with_organs(pair: ScanPair, matrix: np.ndarray, network: OrganUNet) -> tuple[float, Pose]:
    """Return the score and the pose that result if one scan is reoriented by ``matrix`` and segmented again."""
    trial = _reorient_one_scan(pair, matrix, network)
    search = RigidSearch(trial.pair)
    (fit,) = search.fit_starts([search.fit_starts([matrix], use_organs=True)[0].matrix], use_organs=True, fine=True)
    suspects = (trial.scan_index,) if trial.gain > parameters.MIN_CONFIDENCE_GAIN else (0, 1)
    return search.compute_score(fit), Pose(trial.pair, fit.matrix, suspects)


def find_pose(pair: ScanPair, network: OrganUNet) -> Pose:
    """Search the upright poses and, unless organs and structure confirm one, every roll, reversal and reflection."""
    search = RigidSearch(pair)
    upright = [fit_upright_pose(search, pair)] if search.organ_weight_sum else []
    if (
        search.organ_weight_sum > parameters.MIN_CONFIRMING_WEIGHT_SUM
        and upright[0].organ_dice > parameters.MIN_CONFIRMING_DICE
        and upright[0].correlation > parameters.MIN_CONFIRMING_CORRELATION
    ):
        return Pose(reorient_pair(pair, upright[0].matrix, network), upright[0].matrix)

    fits = _fit_all_poses(search, pair)
    structure_score = search.compute_score(best_fit := fits.pop("upright"))
    if upright:
        best_fit = search.fit_starts([upright[0].matrix, best_fit.matrix], use_organs=True, fine=True)[0]
    pose, total_score = Pose(pair, best_fit.matrix), search.compute_score(best_fit)
    is_abdomen, is_plausible = shows_abdomen(pair), best_fit.organ_dice > parameters.MIN_PLAUSIBLE_DICE
    for pose_class in sorted(fits, reverse=True):
        score, challenger = search.compute_score(fits[pose_class]), Pose(pair, fits[pose_class].matrix, (0, 1))
        min_score = parameters.MIN_DECISIVE_SCORE if is_abdomen or pose_class == "mirrored" else 0
        wins = score > max(parameters.MIN_POSE_ADVANTAGE * structure_score, min_score)
        verified_score = total_score
        if is_abdomen and score > parameters.MIN_CHALLENGER_RATIOS[is_plausible] * structure_score:
            verified_score, challenger = _verify_with_organs(pair, challenger.matrix, network)
            wins = wins or verified_score > parameters.MIN_POSE_ADVANTAGE * total_score
        if wins and pose_class == "mirrored":
            return replace(pose, mirrored_scans=challenger.mirrored_scans)
        if wins:
            pose, structure_score, total_score = replace(challenger, mirrored_scans=()), score, verified_score
    return replace(pose, pair=reorient_pair(pose.pair, pose.matrix, network)) if pose.pair is pair else pose
