"""The minimal ablation margin: the signed distance from a tumour to the surface of the ablation zone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from ..core.grid import Grid
from ..core.grid_operations import crop_or_pad
from ..core.guidance import Region
from ..core.provenance import DataLoss
from ..core.volume import Volume
from ..errors import InputError
from ..resampling.volumes import sample_volume
from . import metrics
from .structures import crop_mask
from .table import Measure, Row, create_distance_row, create_row
from .tg132 import RegisteredPair, is_interior
from .tolerances import Tolerances

SMOOTHING_SIGMA_VOXELS = 0.55
"""In units of the longest voxel edge, along every axis, so that the steps between thick slices are removed too."""
SMOOTHING_ITERATION_COUNT = 5
MIN_LEVEL_VOXELS = 0.05
"""Smoothing keeps each voxel centre this far on its own side of the surface, so that it removes no protrusion."""
SURFACE_SPACING_MM = 0.8
MAX_SURFACE_VOXEL_COUNT = 1_000_000
DIRECTION_BAND_MM = 1.0
"""The direction is the mean normal of the tumour surface whose margin is within this of the minimum."""
MIN_DIRECTION_COMPONENT = 0.38
"""sin(22.5 degrees): an axis is named if the direction is closer to a diagonal than to the other axis."""
_DIRECTION_NAMES = (("right", "left"), ("anterior", "posterior"), ("inferior", "superior"))
_INTERIOR_SAMPLE_COUNT = 5000


@dataclass(frozen=True, eq=False)
class AblationMargin:
    """The margin, measured on the scan of the ablation zone."""

    minimal_mm: float
    """Negative if the tumour extends beyond the zone."""
    direction: np.ndarray
    """The outward LPS unit vector of the tumour at the minimal margin."""
    fixed_position: np.ndarray
    """The tumour's point of the minimal margin, in LPS millimetres of the fixed scan."""
    surface_below_percent: float
    """The share of the tumour's surface area whose margin is below `Tolerances.min_margin_mm`."""
    uncovered_ml: float
    """The tumour volume outside the zone."""
    estimated_error_mm: float | None
    """At `fixed_position`. ``None`` outside the overlap, and 0 if both masks are drawn on one scan."""
    tumor: Region
    """The smoothed mask that was measured."""
    zone: Region
    losses: tuple[DataLoss, ...]
    """One for each mask that its scan truncates."""


def compute_margin(pair: RegisteredPair, tumor: Region, zone: Region, required_mm: float) -> AblationMargin:
    """Map the surface of ``tumor`` to the scan of ``zone`` and measure its signed distance to the zone's surface."""
    tumor, zone = (Region(crop_mask(region.mask), region.side) for region in (tumor, zone))
    losses = []
    for name, region in (("tumour", tumor), ("ablation zone", zone)):
        if not region.mask.voxels.any():
            raise InputError(f"the {name} segment is empty, so no margin can be measured")
        if not is_interior(pair.get_scan(region.side).grid, metrics.extract_surface_points(region.mask)).all():
            message = f"The {name} reaches the border of the {region.side} scan, so the margin may be wrong."
            losses.append(DataLoss(message, name))
    tumor_level_set, zone_level_set = _fit_level_set(tumor.mask), _fit_level_set(zone.mask)
    surface, normals, areas = _extract_isosurface(tumor_level_set)
    # Interior points reveal an unablated island inside the tumour, which its surface would not.
    interior = metrics.sample_mask_points(tumor.mask, _INTERIOR_SAMPLE_COUNT)
    points = pair.map_points(np.concatenate([surface, interior]), tumor.side, zone.side)
    is_covered = sample_volume(zone_level_set, points) > 0
    is_measured = ~is_covered | (np.arange(len(points)) < len(surface))
    margins = np.full(len(points), np.inf)
    margins[is_measured] = metrics.compute_nearest_distances(
        points[is_measured], _extract_isosurface(zone_level_set)[0]
    )
    margins[~is_covered] *= -1

    surface_margins = margins[: len(surface)]
    is_near = surface_margins < surface_margins.min() + DIRECTION_BAND_MM
    is_near &= normals @ normals[surface_margins.argmin()] > 0
    direction = areas[is_near] @ (
        pair.map_points(surface[is_near] + normals[is_near], tumor.side, zone.side) - points[: len(surface)][is_near]
    )
    fixed_position = pair.map_points(points[margins.argmin()][None], zone.side, "fixed")
    error_mm = 0.0 if tumor.side == zone.side else float(pair.sample_estimated_error(fixed_position)[0])
    return AblationMargin(
        minimal_mm=float(margins.min()),
        direction=direction / np.linalg.norm(direction),
        fixed_position=fixed_position[0],
        surface_below_percent=float(100 * areas[surface_margins < required_mm].sum() / areas.sum()),
        uncovered_ml=float((~is_covered[len(surface) :]).mean() * metrics.compute_volume_ml(tumor.mask)),
        estimated_error_mm=None if np.isnan(error_mm) else error_mm,
        tumor=Region(Volume(tumor_level_set.voxels > 0, tumor_level_set.grid), tumor.side),
        zone=Region(Volume(zone_level_set.voxels > 0, zone_level_set.grid), zone.side),
        losses=tuple(losses),
    )


def create_margin_rows(margin: AblationMargin, tolerances: Tolerances) -> Iterator[Row]:
    """Yield the rows of `table.MARGIN_MEASURES`."""
    required_mm, direction = tolerances.min_margin_mm, format_direction(margin.direction)
    is_sufficient = round(margin.minimal_mm, 2) >= required_mm
    yield create_row(
        Measure.MINIMAL_MARGIN, margin.minimal_mm, "mm", f"at least {required_mm:g} mm", is_sufficient, direction
    )
    yield create_row(Measure.SURFACE_BELOW_MARGIN, margin.surface_below_percent, "%", note=f"under {required_mm:g} mm")
    yield create_row(Measure.UNCOVERED_VOLUME, margin.uncovered_ml, "ml")
    if margin.estimated_error_mm is None:
        yield create_row(Measure.MARGIN_ERROR, None, within=False, note="that point lies outside the overlap")
    else:
        yield create_distance_row(Measure.MARGIN_ERROR, margin.estimated_error_mm, tolerances.max_estimated_error_mm)


def format_direction(direction: np.ndarray) -> str:
    """Return an LPS unit vector in anatomical terms, largest component first: ``"anterior-superior"``."""
    axes = [axis for axis in np.argsort(-np.abs(direction)) if abs(direction[axis]) > MIN_DIRECTION_COMPONENT]
    return "-".join(_DIRECTION_NAMES[axis][int(direction[axis] > 0)] for axis in axes)


def _fit_level_set(mask: Volume) -> Volume:
    """Return a smooth function on a fine grid that is positive inside a boolean ``mask`` and encloses its volume.

    The minimum over a voxelised surface would be too small by about half a voxel.
    """
    spacing = mask.grid.spacing[::-1]
    sigma = SMOOTHING_SIGMA_VOXELS * spacing.max() / spacing
    padding = np.ceil(2 * sigma + 1).astype(int)
    padded = crop_or_pad(mask, -padding, padding + mask.grid.shape)
    inside = padded.voxels
    sign = np.where(inside, np.float32(1), np.float32(-1))
    distance = scipy.ndimage.distance_transform_edt(inside, spacing) + scipy.ndimage.distance_transform_edt(
        ~inside, spacing
    )
    level = sign * (distance - spacing.min() / 2).astype(np.float32)
    min_level = np.float32(MIN_LEVEL_VOXELS * spacing.min())
    for _ in range(SMOOTHING_ITERATION_COUNT):
        # The kernel 2G - G*G has no second moment, so unlike a Gaussian it does not shrink a convex surface.
        once = scipy.ndimage.gaussian_filter(level, sigma, mode="nearest", truncate=3)
        level = 2 * once - scipy.ndimage.gaussian_filter(once, sigma, mode="nearest", truncate=3)
        level = sign * np.maximum(sign * level, min_level)

    fine_mm = max(SURFACE_SPACING_MM, (inside.size * mask.grid.voxel_volume / MAX_SURFACE_VOXEL_COUNT) ** (1 / 3))
    factors = np.maximum(np.rint(spacing / fine_mm), 1).astype(int)
    level = scipy.ndimage.zoom(
        level, ((np.array(inside.shape) - 1) * factors + 1) / inside.shape, order=1, mode="nearest"
    )
    level -= np.quantile(level, 1 - np.count_nonzero(inside) * factors.prod() / level.size)
    centers = level[:: factors[0], :: factors[1], :: factors[2]]
    centers[:] = sign * np.maximum(sign * centers, min_level)
    return Volume(level, Grid(level.shape, padded.grid.index_to_world / np.append(factors[::-1], 1)))


def _extract_isosurface(level_set: Volume) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the zero crossings ``(n, 3)`` between voxels, their outward unit normals and their areas in mm²."""
    level, grid = level_set.voxels, level_set.grid
    gradients = np.gradient(level)
    points, normals, areas = [], [], []
    for lower, offset in metrics.iter_boundary_faces(level > 0):
        below, above = tuple(lower.T), tuple((lower + offset).T)
        fraction = level[below] / (level[below] - level[above])
        points.append(grid.to_world((lower + fraction[:, None] * offset)[:, ::-1]))
        gradient = np.stack([(along[below] + along[above]) / 2 for along in gradients], -1)
        gradient[:, offset.argmax()] = level[above] - level[below]
        normal = -gradient[:, ::-1] @ grid.world_to_index[:3, :3]
        normals.append(normal / np.linalg.norm(normal, axis=1, keepdims=True))
        # A voxel face, projected onto the surface. The three orientations of faces together cover it once.
        areas.append(np.abs(normals[-1] @ (offset[::-1] @ grid.world_to_index[:3, :3])) * grid.voxel_volume)
    return np.concatenate(points), np.concatenate(normals), np.concatenate(areas)
