"""Slice images of the report. Only the planes that are drawn are sampled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from PIL import Image, ImageDraw

from ..core.grid import Grid
from ..core.guidance import SIDES, Region, Side
from ..core.modality import find_hounsfield_offset
from ..core.result import RegistrationResult
from ..core.volume import Volume
from ..resampling.fields import compose_transforms
from ..resampling.volumes import sample_volume
from .metrics import sample_mask_points
from .tg132 import RegisteredPair

type Color = tuple[int, int, int]

PLANES = {
    "axial": ((1, 0, 0), (0, 1, 0), "RLAP"),
    "coronal": ((1, 0, 0), (0, 0, -1), "RLSI"),
    "sagittal": ((0, 1, 0), (0, 0, -1), "APSI"),
}
"""Radiological convention: the LPS directions of the columns and rows, and the left, right, top and bottom labels."""
CT_WINDOW_HU = (-200.0, 300.0)
MR_WINDOW_PERCENTILES = (1, 99.5)
JACOBIAN_COLORS = {0.5: (40, 110, 255), 1.0: (235, 235, 235), 2.0: (255, 70, 30)}
ERROR_COLORS = {0.0: (40, 130, 255), 5.0: (255, 210, 40), 10.0: (255, 50, 30)}
FOLD_COLOR, EDGE_COLOR = (255, 0, 255), (255, 150, 0)
OVERVIEW_PIXEL_COUNT, CLOSE_UP_PIXEL_COUNT = 240, 128
"""Along the longest side."""
_OVERVIEW_MARGIN_MM = 20.0
_CHECKER_PIXEL_COUNT = 30
_MIN_COVERED_FRACTION = 0.25
"""If the unregistered moving scan covers less of the overlap, it is shown centred on the fixed scan."""


@dataclass(frozen=True, eq=False)
class Slice:
    """One plane through the fixed scan."""

    plane: str
    points: dict[Side, np.ndarray]
    """The position ``(rows, columns, 3)`` of each pixel in each scan."""
    images: dict[Side, np.ndarray]
    """Windowed intensities ``(rows, columns)`` from 0 to 1, and NaN outside the scan."""


class SliceSampler:
    """Samples planes through a registered pair, with one intensity window per scan.

    Attributes:
        overview: The `PLANES` through the centre of the overlap.
        unregistered: The moving scan on those planes, without the transform.
        is_centered: The headers put the scans so far apart that `unregistered` matches their centres.
    """

    def __init__(self, pair: RegisteredPair) -> None:
        self._pair = pair
        extent = sample_mask_points(pair.get_overlap_mask(), 2000)
        extent = extent if len(extent) else pair.fixed.grid.get_corners()
        self._windows = {side: self._compute_window(side, pair.map_points(extent, "fixed", side)) for side in SIDES}
        box = np.array([extent.min(0) - _OVERVIEW_MARGIN_MM, extent.max(0) + _OVERVIEW_MARGIN_MM])
        pixel_mm = float(np.ptp(box, axis=0).max()) / OVERVIEW_PIXEL_COUNT
        self.overview = [self._sample_slice(plane, extent.mean(0), box, pixel_mm) for plane in PLANES]
        self.is_centered = np.isfinite(sample_volume(pair.moving, extent, nearest=True)).mean() < _MIN_COVERED_FRACTION
        shift = (pair.moving.grid.centre - pair.fixed.grid.centre) * self.is_centered
        self.unregistered = [self._sample_image("moving", view.points["fixed"] + shift) for view in self.overview]

    def sample_close_up(
        self, plane: str, center: np.ndarray, width_mm: float, pixel_count: int = CLOSE_UP_PIXEL_COUNT
    ) -> Slice:
        """Return a square slice around the fixed point ``center``."""
        box = np.array([center - width_mm / 2, center + width_mm / 2])
        return self._sample_slice(plane, center, box, width_mm / pixel_count)

    def _compute_window(self, side: Side, points: np.ndarray) -> tuple[float, float]:
        scan = self._pair.get_scan(side)
        values = sample_volume(scan, points)
        if self._pair.registration.report["modalities"][side] == "ct" or not np.isfinite(values).any():
            offset = find_hounsfield_offset(scan.voxels) or 0
            return CT_WINDOW_HU[0] + offset, CT_WINDOW_HU[1] + offset
        lower, upper = np.nanpercentile(values, MR_WINDOW_PERCENTILES)
        return min(float(lower), 0.0), float(upper)

    def _sample_image(self, side: Side, points: np.ndarray) -> np.ndarray:
        lower, upper = self._windows[side]
        return ((sample_volume(self._pair.get_scan(side), points) - lower) / max(upper - lower, 1e-12)).clip(0, 1)

    def _sample_slice(self, plane: str, through: np.ndarray, box: np.ndarray, pixel_mm: float) -> Slice:
        right, down = (np.array(axis) for axis in PLANES[plane][:2])
        is_normal = right + down == 0
        # A grid along LPS is parallel to that of the field, which can then be interpolated separably.
        slab = Grid.from_bounding_points(np.where(is_normal, through, box), pixel_mm)
        grid = slab.with_shape(tuple(np.where(is_normal[::-1], 1, slab.shape)))
        fixed_points = grid.points()
        moving_points = fixed_points + compose_transforms(grid, self._pair.get_field("fixed")).vectors
        points = {
            side: positions.squeeze(2 - int(is_normal.argmax()))[:: down.sum()].astype(np.float32)
            for side, positions in zip(SIDES, (fixed_points, moving_points), strict=True)
        }
        return Slice(plane, points, {side: self._sample_image(side, points[side]) for side in SIDES})


def render_overlay(fixed: np.ndarray, moving: np.ndarray) -> Image.Image:
    """Draw the edges of ``moving`` over ``fixed``. A colour blend would highlight every difference in contrast."""
    edges = np.nan_to_num(np.hypot(*np.gradient(moving)))
    strong_edge = max(float(np.percentile(edges, 98)), 0.08)
    return _blend_color(0.85 * fixed, EDGE_COLOR, (1.3 * edges / strong_edge - 0.3).clip(0, 0.9))


def render_checkerboard(fixed: np.ndarray, moving: np.ndarray) -> Image.Image:
    rows, columns = np.indices(fixed.shape) // _CHECKER_PIXEL_COUNT
    return Image.fromarray(_convert_to_bytes(np.where((rows + columns) % 2, moving, fixed)))


def render_contours(view: Slice, contours: Sequence[tuple[Region, Color]]) -> dict[Side, Image.Image]:
    """Draw the outlines of boolean masks over the image of each scan."""
    pixels = {side: np.repeat(_convert_to_bytes(view.images[side])[..., None], 3, -1) for side in SIDES}
    for region, color in contours:
        inside = sample_volume(region.mask, view.points[region.side]) >= 0.5
        width = round(len(inside) / CLOSE_UP_PIXEL_COUNT)
        outline = inside & ~scipy.ndimage.binary_erosion(inside, iterations=width, border_value=1)
        for side in SIDES:
            pixels[side][outline] = color
    return {side: Image.fromarray(pixels[side]) for side in SIDES}


def render_maps(view: Slice, pair: RegisteredPair, jacobian: Volume) -> tuple[Image.Image, Image.Image]:
    """Draw the Jacobian determinant, on a logarithmic scale, and the estimated error over the fixed scan."""
    errors = pair.sample_estimated_error(view.points["fixed"])
    determinants = sample_volume(jacobian, view.points["fixed"])
    colors = _apply_colormap(np.log(determinants.clip(1e-3)), np.log(list(JACOBIAN_COLORS)), JACOBIAN_COLORS)
    is_folded = determinants <= 0
    colors[is_folded] = FOLD_COLOR
    error_colors = _apply_colormap(errors, np.array(list(ERROR_COLORS)), ERROR_COLORS)
    return (
        _blend_color(view.images["fixed"], colors, np.where(is_folded, 1, 0.7 * np.isfinite(errors + determinants))),
        _blend_color(view.images["fixed"], error_colors, 0.55 * np.isfinite(errors)),
    )


def render_alignment(sampler: SliceSampler) -> dict[str, list[Image.Image]]:
    """Return the `PLANES` of ``overlay_before``, ``overlay_after`` and likewise ``checkerboard_*``."""
    moving = {"before": sampler.unregistered, "after": [view.images["moving"] for view in sampler.overview]}
    return {
        f"{kind}_{stage}": [render(view.images["fixed"], x) for view, x in zip(sampler.overview, images, strict=True)]
        for kind, render in (("overlay", render_overlay), ("checkerboard", render_checkerboard))
        for stage, images in moving.items()
    }


def render_contact_sheet(registration: RegistrationResult, fixed: Volume, moving: Volume) -> Image.Image:
    """Return one image with the overlays before and after registration and the checkerboard after it."""
    zoom, caption_height = 2, 18
    rows = render_alignment(SliceSampler(RegisteredPair(registration, fixed, moving)))
    del rows["checkerboard_before"]
    row_height = caption_height + zoom * max(image.height for image in rows["overlay_after"])
    sheet = Image.new("RGB", (zoom * sum(image.width for image in rows["overlay_after"]), row_height * len(rows)))
    for index, (title, images) in enumerate(rows.items()):
        left, top = 0, index * row_height
        for plane, image in zip(PLANES, images, strict=True):
            sheet.paste(image.resize((zoom * image.width, zoom * image.height)), (left, top + caption_height))
            ImageDraw.Draw(sheet).text((left + 4, top + 4), f"{plane}, {title.replace('_', ' ')}", "white")
            left += zoom * image.width
    return sheet


def _convert_to_bytes(image: np.ndarray) -> np.ndarray:
    return (255 * np.nan_to_num(image)).astype(np.uint8)


def _blend_color(image: np.ndarray, color: np.ndarray | Color, opacity: np.ndarray) -> Image.Image:
    grey = _convert_to_bytes(image)[..., None]
    weight = opacity.astype(np.float32)[..., None]
    return Image.fromarray((grey + (np.asarray(color, np.float32) - grey) * weight).astype(np.uint8))


def _apply_colormap(values: np.ndarray, stops: np.ndarray, colors: dict[float, Color]) -> np.ndarray:
    values = np.nan_to_num(values)
    return np.stack([np.interp(values, stops, channel) for channel in zip(*colors.values(), strict=True)], -1)
