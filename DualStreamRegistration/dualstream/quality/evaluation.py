"""Scores a transform against ground-truth labels and points, as registration benchmarks do.

Unlike the quality table, this counts every voxel of the fixed scan, including those outside the moving scan.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy

from ..core.field import Field
from ..core.grid import Grid
from ..core.grid_operations import contains_points, get_nonzero_bounds, make_slices
from ..core.guidance import Landmarks
from ..core.names import normalize_name
from ..core.segmentation import Segment, Segmentation, match_segments
from ..core.volume import Volume
from ..errors import InputError
from ..resampling.fields import compose_transforms
from ..resampling.points import transform_points
from ..resampling.volumes import resample_volume, sample_volume
from . import metrics

MISSING_DISTANCE_MM = 100.0
"""The distance assigned to a lost organ, and to a case without a transform."""
BODY_THRESHOLD_FRACTION = 0.08
"""Of the fixed scan's 99th percentile. The body is what exceeds it, with the holes of each slice filled."""
_MAX_BODY_VOXEL_COUNT, _INVERSE_SAMPLE_COUNT = 16_000_000, 100_000
_SUMMED_KEYS = ("missing", "folded_voxels", "inverse_folded_voxels")

type Scores = dict[str, Any]


def score_transform(
    fixed: Volume,
    moving_grid: Grid,
    forward: Field,
    inverse: Field | None = None,
    *,
    fixed_labels: Segmentation | None = None,
    moving_labels: Segmentation | None = None,
    landmarks: Landmarks | None = None,
    label_names: Sequence[str] = (),
) -> Scores:
    """Return the scores of ``forward``, which maps fixed to moving points, as JSON values.

    Args:
        inverse: If given, its folds and the inverse consistency are scored too.
        label_names: The fixed segments to score; by default, those that both scans have.
    """
    scores: Scores = {"folded_voxels": metrics.count_folds(metrics.compute_jacobian_determinant(forward))}
    forward = _pad_with_zero_displacement(forward, fixed.grid)
    if fixed_labels and moving_labels:
        organs = dict(_score_organs(fixed.grid, fixed_labels, moving_labels, forward, label_names))
        if not organs:
            raise InputError("none of the labels to score is drawn on the fixed scan", path=fixed_labels.name)
        scores |= {key: float(np.mean([x[key] for x in organs.values()])) for key in ("dice_before", "dice", "hd95_mm")}
        scores["organs"] = organs
    body = _segment_body(fixed)
    jacobian = metrics.compute_jacobian_determinant(compose_transforms(body.grid, forward))
    if landmarks:
        scores["tre_before_mm"] = float(np.linalg.norm(landmarks[0] - landmarks[1], axis=1).mean())
        scores["tre_mm"] = float(metrics.compute_tre(forward, *landmarks).mean())
        scores["jacobian_at_points"] = float(np.nanmean(sample_volume(jacobian, landmarks[0])))
    determinants = jacobian.voxels[body.voxels]
    scores["folded_percent"] = 100 * float((determinants <= 0).mean())
    scores["sd_log_jacobian"] = float(np.log(determinants.clip(1e-3)).std())
    if inverse is not None:
        scores["inverse_folded_voxels"] = metrics.count_folds(metrics.compute_jacobian_determinant(inverse))
        points = metrics.sample_mask_points(body, _INVERSE_SAMPLE_COUNT)
        if (is_covered := contains_points(moving_grid, transform_points(points, forward))).any():
            errors = metrics.compute_inverse_error(forward, inverse, points[is_covered])
            scores |= {"inverse_mm": float(errors.mean()), "inverse_max_mm": float(errors.max())}
    return scores


def score_missing_case(has_labels: bool, has_points: bool) -> Scores:
    """Return the scores of a case without a transform. Omitting it from the mean would favour a fragile method."""
    scores: Scores = {"dice": 0.0, "hd95_mm": MISSING_DISTANCE_MM} if has_labels else {}
    return scores | ({"tre_mm": MISSING_DISTANCE_MM} if has_points else {}) | {"missing": 1}


def summarize_scores(cases: Sequence[Scores]) -> Scores:
    """Return the means over ``cases``, the sums of the counts, and the worst Dice and TRE."""
    keys = dict.fromkeys(key for case in cases for key, value in case.items() if isinstance(value, int | float))
    columns = {key: [case[key] for case in cases if key in case] for key in keys}
    summary: Scores = {key: sum(x) if key in _SUMMED_KEYS else sum(x) / len(x) for key, x in columns.items()}
    for key, select_worst in (("dice", min), ("tre_mm", max)):
        if key in columns:
            summary[f"worst_{key}"] = select_worst(columns[key])
    return summary


def _pad_with_zero_displacement(field: Field, grid: Grid) -> Field:
    """Extrapolate as ITK does, because another program's field may end inside the scan."""
    if contains_points(field.grid, grid.get_corners() + 1e-3 * (grid.centre - grid.get_corners())).all():
        return field
    vectors = np.pad(field.vectors, ((1, 1), (1, 1), (1, 1), (0, 0)))
    return Field(vectors, field.grid.get_subgrid((-1, -1, -1), np.add(field.grid.shape, 1)))


def _score_organs(
    grid: Grid, fixed: Segmentation, moving: Segmentation, forward: Field, label_names: Sequence[str]
) -> Iterator[tuple[str, Scores]]:
    def get_mask(layers: list[np.ndarray], segment: Segment | None) -> np.ndarray:
        return np.zeros(grid.shape, bool) if segment is None else layers[segment.layer] == segment.value

    partners = dict(match_segments(fixed, moving))
    selected_names = set(map(normalize_name, label_names))
    truth, before, after = (
        [resample_volume(layer, grid, transform, nearest=True, fill_value=0).voxels for layer in labels.layers]
        for labels, transform in ((fixed, None), (moving, None), (moving, forward))
    )
    for segment in fixed.segments:
        is_selected = normalize_name(segment.name) in selected_names if selected_names else segment in partners
        if is_selected and (expected := get_mask(truth, segment)).any():
            initial, actual = (get_mask(layers, partners.get(segment)) for layers in (before, after))
            dice_before, dice = (metrics.compute_dice(expected, mask) for mask in (initial, actual))
            yield (
                segment.name,
                {"dice_before": dice_before, "dice": dice, "hd95_mm": _score_hd95(expected, actual, grid)},
            )


def _score_hd95(expected: np.ndarray, actual: np.ndarray, grid: Grid) -> float:
    """Return HD95 between the centres of the surface voxels, which is the convention of the benchmarks."""
    if not actual.any():
        return MISSING_DISTANCE_MM
    box = make_slices(*get_nonzero_bounds(expected | actual))
    a, b = (
        grid.to_world(np.argwhere(x[box] & ~scipy.ndimage.binary_erosion(x[box]))[:, ::-1]) for x in (expected, actual)
    )
    return metrics.compute_hd95(metrics.compute_nearest_distances(a, b), metrics.compute_nearest_distances(b, a))


def _segment_body(scan: Volume) -> Volume:
    grid, (i, j, k) = metrics.subsample_grid(scan.grid, _MAX_BODY_VOXEL_COUNT)
    voxels = scan.voxels[::k, ::j, ::i]
    body = np.array(
        list(map(scipy.ndimage.binary_fill_holes, voxels > BODY_THRESHOLD_FRACTION * np.nanpercentile(voxels, 99)))
    )
    return Volume(body if body.any() else ~body, grid)
