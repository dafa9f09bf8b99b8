"""Computes the rows of the quality table after AAPM TG-132, each measure with its tolerance."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..core.field import Field
from ..core.grid import Grid
from ..core.grid_operations import contains_points
from ..core.guidance import SIDES, Landmarks, Side
from ..core.result import RegistrationResult
from ..core.volume import Volume
from ..resampling.fields import compose_transforms
from ..resampling.points import transform_points
from ..resampling.volumes import sample_volume
from . import metrics
from .structures import Structure
from .table import Measure, Row, create_distance_row, create_row
from .tolerances import Tolerances

GUIDING_LANDMARK_RADIUS_MM = 10.0
"""A landmark this close to a guiding one is displaced with it, so it is not independent."""
SAME_LANDMARK_MM = 0.01
MAX_OUTSIDE_OVERLAP_PERCENT = 50.0
"""Beyond this, the position of a warped structure is mainly extrapolated."""
MIN_WARPED_VOLUME_FRACTION = 0.5
"""Of the volume that the Jacobian predicts. Rounding to the voxels of the output explains smaller losses."""
_INVERSE_SAMPLE_COUNT, _STRUCTURE_SAMPLE_COUNT, _SURFACE_SAMPLE_COUNT = 20_000, 2000, 4000
_MAX_DICE_VOXEL_COUNT = 50_000
_BORDER_INSET_VOXELS = 0.25
"""A surface point closer than this to the border of a scan belongs to a cut, not to the anatomy."""


@dataclass(frozen=True, eq=False)
class RegisteredPair:
    """Two scans and their registration."""

    registration: RegistrationResult
    fixed: Volume
    moving: Volume

    def get_scan(self, side: Side) -> Volume:
        return self.fixed if side == "fixed" else self.moving

    def get_field(self, source: Side) -> Field:
        """Return the field that maps points of the scan ``source`` to the other scan."""
        return self.registration.fixed_to_moving if source == "fixed" else self.registration.moving_to_fixed

    def map_points(self, points: np.ndarray, source: Side, target: Side) -> np.ndarray:
        """Return ``points`` ``(..., 3)`` of the scan ``source`` in the coordinates of the scan ``target``."""
        return points if source == target else transform_points(points, self.get_field(source))

    def get_overlap_mask(self) -> Volume:
        return Volume(self.registration.overlap.voxels > 0.5, self.registration.overlap.grid)

    def sample_estimated_error(self, fixed_points: np.ndarray) -> np.ndarray:
        """Return the estimated error in mm at ``fixed_points`` ``(..., 3)``, and NaN outside the overlap."""
        in_overlap = sample_volume(self.registration.overlap, fixed_points, nearest=True) > 0.5
        # Linear interpolation would mix in the zeros that lie outside the overlap.
        return np.where(
            in_overlap, sample_volume(self.registration.estimated_error, fixed_points, nearest=True), np.nan
        )


def measure_field(pair: RegisteredPair, jacobian: Volume, tolerances: Tolerances) -> Iterator[Row]:
    """Yield the Jacobian and inverse consistency rows."""
    minimum, fold_count = float(jacobian.voxels.min()), metrics.count_folds(jacobian)
    yield create_row(Measure.MIN_JACOBIAN, minimum, "", "above 0", minimum > 0)
    yield create_row(Measure.MAX_JACOBIAN, float(jacobian.voxels.max()))
    yield create_row(Measure.FOLD_COUNT, fold_count, "voxels", "none", fold_count == 0)
    points = metrics.sample_mask_points(pair.get_overlap_mask(), _INVERSE_SAMPLE_COUNT)
    if len(points):
        errors = metrics.compute_inverse_error(pair.get_field("fixed"), pair.get_field("moving"), points)
        yield create_distance_row(Measure.MEAN_INVERSE_ERROR, errors.mean(), tolerances.max_mean_distance_mm)
        yield create_distance_row(Measure.MAX_INVERSE_ERROR, errors.max(), tolerances.max_distance_mm)
    else:
        yield create_row(Measure.MEAN_INVERSE_ERROR, None, note="the scans do not overlap")


def measure_landmarks(
    pair: RegisteredPair, landmarks: Landmarks | None, guiding_landmarks: Landmarks | None, tolerances: Tolerances
) -> Iterator[Row]:
    """Yield the TRE rows, separately for independent landmarks and for those at or near guiding ones."""
    given, guiding = (np.stack(x, 1) if x else np.empty((0, 2, 3)) for x in (landmarks, guiding_landmarks))
    separation = np.linalg.norm(given[:, None, 0] - guiding[None, :, 0], axis=-1).min(1, initial=np.inf)
    is_guided = separation < GUIDING_LANDMARK_RADIUS_MM
    guided = np.concatenate([guiding, given[is_guided & (separation >= SAME_LANDMARK_MM)]])
    for points, independent in ((given[~is_guided], True), (guided, False)):
        if len(points):
            errors = metrics.compute_tre(pair.get_field("fixed"), points[:, 0], points[:, 1])
            rows = [
                create_distance_row(Measure.MEAN_TRE, errors.mean(), tolerances.max_mean_distance_mm),
                create_distance_row(Measure.MAX_TRE, errors.max(), tolerances.max_distance_mm),
            ]
            yield from _label_rows(rows, f"{len(points)} landmark{'s' * (len(points) > 1)}", independent)


def measure_structure(pair: RegisteredPair, structure: Structure, tolerances: Tolerances) -> Iterator[Row]:
    """Yield the volume and estimated error rows, and the overlap rows if ``structure`` is drawn on both scans."""
    if not structure.masks:
        yield from _label_rows([create_row(Measure.VOLUME_CHANGE, None, note="the segment is empty")], structure.name)
        return
    for row in _label_rows(_measure_region(pair, structure, tolerances), structure.name):
        if row["measure"] == Measure.VOLUME_CHANGE:
            row["independent"] = not (structure.is_rigid or structure.is_guidance)
        yield row
    if len(structure.masks) == len(SIDES):
        rows = _measure_agreement(pair, structure.masks, tolerances)
        yield from _label_rows(rows, structure.name, not structure.is_guidance)


def _label_rows(rows: Iterable[Row], name: str, independent: bool = True) -> Iterator[Row]:
    for row in rows:
        row["structure"], row["independent"] = name, independent
        yield row


def _measure_region(pair: RegisteredPair, structure: Structure, tolerances: Tolerances) -> Iterator[Row]:
    region = structure.region
    points = metrics.sample_mask_points(region.mask, _STRUCTURE_SAMPLE_COUNT)
    errors = pair.sample_estimated_error(pair.map_points(points, region.side, "fixed"))
    in_overlap, is_warped = np.isfinite(errors), structure.source == region.side
    volume_ml = metrics.compute_volume_ml(region.mask)
    yield create_row(Measure.VOLUME, volume_ml, "ml", note=f"on the {region.side} scan")

    # A structure that is not warped, such as the couch, matters only where the scans overlap.
    if is_warped or in_overlap.any():
        ratio = metrics.compute_volume_ratio(pair.get_field(region.side), points if is_warped else points[in_overlap])
        if is_warped and (warped_ml := structure.warped_volume_ml) is not None:
            minimum_ml = MIN_WARPED_VOLUME_FRACTION * ratio * volume_ml
            within = warped_ml > max(minimum_ml, 0)
            yield create_row(Measure.WARPED_VOLUME, warped_ml, "ml", f"at least {minimum_ml:.2f} ml", within)
        percent = 100 * (ratio if is_warped or region.side == "moving" else 1 / max(ratio, 1e-3)) - 100
        limit = (
            tolerances.max_rigid_volume_change_percent if structure.is_rigid else tolerances.max_volume_change_percent
        )
        yield create_row(Measure.VOLUME_CHANGE, percent, "%", f"within {limit:g} %", round(abs(percent), 1) <= limit)

    if in_overlap.any():
        limit_mm = tolerances.max_estimated_error_mm if is_warped else None
        yield create_distance_row(Measure.ESTIMATED_ERROR, errors[in_overlap].mean(), limit_mm)
    if not in_overlap.all():
        percent, limit = 100 * (1 - in_overlap.mean()), MAX_OUTSIDE_OVERLAP_PERCENT
        tolerance = (f"at most {limit:g} %", percent <= limit) if is_warped else ("", None)
        yield create_row(Measure.OUTSIDE_OVERLAP, percent, "%", *tolerance)


def _measure_agreement(pair: RegisteredPair, masks: dict[Side, Volume], tolerances: Tolerances) -> Iterator[Row]:
    """Compare the masks inside both fields of view only, because an organ that one scan truncates is not misplaced."""
    surfaces = {side: metrics.extract_surface_points(masks[side]) for side in SIDES}
    samples = {side: metrics.subsample_rows(surfaces[side], _SURFACE_SAMPLE_COUNT) for side in SIDES}
    mapped = {side: transform_points(samples[side], pair.get_field(side)) for side in SIDES}

    dice = _compute_common_dice(pair, masks, np.concatenate([samples["fixed"], mapped["moving"]]))
    if dice is None:
        yield create_row(Measure.DICE, None, note="the segment lies outside the common field of view")
        return
    yield create_row(Measure.DICE, dice, "", f"at least {tolerances.min_dice:g}", round(dice, 3) >= tolerances.min_dice)

    distances = []
    for source, target in (SIDES, SIDES[::-1]):
        source_grid, target_grid = pair.get_scan(source).grid, pair.get_scan(target).grid
        sources = mapped[source][is_interior(source_grid, samples[source]) & is_interior(target_grid, mapped[source])]
        targets = surfaces[target][is_interior(target_grid, surfaces[target])]
        if not (len(sources) and len(targets)):
            note = "one surface lies outside the common field of view"
            yield create_row(Measure.MEAN_SURFACE_DISTANCE, None, note=note)
            return
        distances.append(metrics.compute_face_distances(sources, targets, masks[target].grid))
    mean_mm = (distances[0].mean() + distances[1].mean()) / 2
    yield create_distance_row(Measure.MEAN_SURFACE_DISTANCE, mean_mm, tolerances.max_mean_distance_mm)
    yield create_distance_row(Measure.HD95, metrics.compute_hd95(*distances), tolerances.max_distance_mm)


def is_interior(grid: Grid, points: np.ndarray) -> np.ndarray:
    """Return which ``points`` ``(n, 3)`` lie inside ``grid`` and not on its border."""
    half_size = np.array(grid.shape[::-1]) / 2
    return (np.abs(grid.to_index(points) + 0.5 - half_size) < half_size - _BORDER_INSET_VOXELS).all(-1)


def _compute_common_dice(pair: RegisteredPair, masks: dict[Side, Volume], extent: np.ndarray) -> float | None:
    """Return Dice on the fixed voxels around the points ``extent``, or ``None`` if neither mask has one."""
    fixed_grid = pair.fixed.grid
    box = fixed_grid.get_subgrid(*fixed_grid.get_index_box(extent, float(fixed_grid.spacing.max())))
    grid, _ = metrics.subsample_grid(box, _MAX_DICE_VOXEL_COUNT)
    fixed_points = grid.points()
    moving_points = fixed_points + compose_transforms(grid, pair.get_field("fixed")).vectors
    in_moving_scan = contains_points(pair.moving.grid, moving_points)
    fixed = in_moving_scan & (sample_volume(masks["fixed"], fixed_points, nearest=True) > 0)
    moving = in_moving_scan & (sample_volume(masks["moving"], moving_points, nearest=True) > 0)
    return metrics.compute_dice(fixed, moving) if fixed.any() or moving.any() else None
