"""Segments that may overlap, stored as layers of label maps, as in Slicer."""

from __future__ import annotations

import colorsys
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property

import numpy as np

from ..errors import InputError
from .grid import Grid
from .grid_operations import crop_or_pad, get_nonzero_bounds, make_slices
from .names import normalize_name
from .points import Points
from .provenance import DataLoss, DicomIdentity
from .validation import validate_grid_size
from .volume import Volume

MAX_SEGMENTS = 1000
_CELL_SIZE_MM = 6.0
_MASK_MARGIN_VOXELS = 2
_MAX_LABEL_ROUNDING_ERROR = 0.1
"""A NIfTI header's scale factor leaves labels slightly off their integer values."""
_NOISE_MIN_VALUE_COUNT, _NOISE_MIN_CHANGE_FRACTION = 32, 0.7
"""An image with more values than this, which change between more of its adjacent voxels than this, is a scan."""
_BINARY_MASK_VALUES = {"1", "255"}


@dataclass(frozen=True)
class Segment:
    """The voxels that equal ``value`` in one layer of a `Segmentation`."""

    name: str
    value: int
    layer: int = 0
    color: tuple[float, ...] | None = None
    """Red, green and blue, from 0 to 1."""
    details: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Further attributes from its file, under the keys of ``.seg.nrrd``: ``ID``, ``Tags`` and so on."""

    @property
    def display_color(self) -> tuple[float, ...]:
        """`color`, or else a hue that differs clearly from those of adjacent values."""
        return self.color or colorsys.hsv_to_rgb((self.value + 5 * self.layer) * 0.618 % 1, 0.7, 0.95)


@dataclass(frozen=True, eq=False)
class Segmentation:
    layers: tuple[Volume, ...]
    """Label maps on one grid."""
    segments: tuple[Segment, ...]
    named: bool = True
    """False for a plain label map, whose segments are named after their values."""
    name: str = "segmentation"
    """Identifies it in error messages. Never written to a report."""
    _: KW_ONLY
    points: Points | None = None
    """The point structures of an RTSTRUCT."""
    is_automatic: bool = False
    """True if a network drew the segments."""
    identity: DicomIdentity | None = None
    losses: tuple[DataLoss, ...] = ()

    @classmethod
    def from_label_map(cls, labels: Volume) -> Segmentation:
        """One segment for each non-zero value of ``labels``. Raises `InputError` if it is an intensity image."""
        flat = labels.voxels.ravel()
        changes = flat[1:][flat[1:] != flat[:-1]]
        stored = np.unique(np.append(changes, flat[0])).astype(float)
        values = np.rint(stored)
        is_noisy = len(values) > _NOISE_MIN_VALUE_COUNT and (
            np.count_nonzero(changes) > _NOISE_MIN_CHANGE_FRACTION * np.count_nonzero(flat)
        )
        is_integral = np.isfinite(stored).all() and np.abs(stored - values).max() <= _MAX_LABEL_ROUNDING_ERROR
        is_distinct = is_integral and np.diff(values).all()
        if is_noisy or not is_distinct or values[0] < 0 or np.count_nonzero(values) > MAX_SEGMENTS:
            raise InputError(
                f"this is not a label map, which holds 0 and up to {MAX_SEGMENTS} positive integers: "
                f"it has {len(stored)} values from {stored[0]:g} to {stored[-1]:g}",
                path=labels.name,
            )
        if labels.voxels.dtype.kind not in "iu":
            labels = replace(labels, voxels=np.rint(labels.voxels).astype(np.min_scalar_type(int(values[-1]))))
        return cls((labels,), tuple(Segment(str(int(v)), int(v)) for v in values if v), False, labels.name)

    @classmethod
    def from_masks(
        cls, masks: Iterable[tuple[Segment, np.ndarray | Volume]], grid: Grid, name: str = "segmentation"
    ) -> Segmentation:
        """Pack masks into as few layers as their overlaps allow. Each segment gets a new value and layer.

        A mask is an array of ``grid``'s shape, or a `Volume` on a subgrid of ``grid``.
        """
        layers = [np.zeros(grid.shape, np.uint8)]
        segments: list[Segment] = []
        for segment, mask in masks:
            volume = mask if isinstance(mask, Volume) else Volume(mask, grid)
            offset = np.rint(grid.to_index(volume.grid.origin)).astype(int)[::-1]
            start, stop = get_nonzero_bounds(volume.voxels)
            inside = volume.voxels[make_slices(start, stop)].astype(bool)
            region = make_slices(start + offset, stop + offset)
            for index in range(len(layers) + 1):
                if index == len(layers):
                    validate_grid_size(grid.shape, name, index + 1)
                    layers.append(np.zeros(grid.shape, np.uint8))
                value = 1 + sum(other.layer == index for other in segments)
                if value < 256 and not layers[index][region][inside].any():
                    break
            layers[index][region][inside] = value
            segments.append(replace(segment, value=value, layer=index))
        return cls(tuple(Volume(layer, grid, name=name) for layer in layers), tuple(segments), True, name)

    @property
    def grid(self) -> Grid:
        return self.layers[0].grid

    def mask(self, segment: Segment) -> Volume:
        """``segment`` as 0 and 1, on the whole grid."""
        return self._select_voxels(self.layers[segment.layer], segment)

    def get_cropped_mask(self, segment: Segment) -> Volume:
        """Like `mask`, cropped to the bounding box and a margin of two voxels."""
        first, last = (np.unravel_index(indices, self.grid.shape) for indices in self._get_runs(segment))
        start = np.min(first, 1) if len(first[0]) else np.zeros(3, int)
        stop = np.minimum(np.max(last, 1, initial=0) + 1 + _MASK_MARGIN_VOXELS, self.grid.shape)
        cropped = crop_or_pad(self.layers[segment.layer], np.maximum(start - _MASK_MARGIN_VOXELS, 0), stop)
        return self._select_voxels(cropped, segment)

    def compute_volume_ml(self, segment: Segment) -> float:
        first, last = self._get_runs(segment)
        return float((last - first + 1).sum()) * self.grid.voxel_volume / 1000

    def select_segments(self, names: Iterable[str]) -> tuple[Segment, ...]:
        """The segments with these ``names``, ignoring case; all segments if ``names`` is empty."""
        requested = {normalize_name(str(name)): name for name in names}
        for key in requested.keys() - {normalize_name(segment.name) for segment in self.segments}:
            available = ", ".join(segment.name for segment in self.segments)
            raise InputError(f"there is no segment {requested[key]!r}; choose from {available}", path=self.name)
        return tuple(item for item in self.segments if not requested or normalize_name(item.name) in requested)

    def get_occupied_cell_centers(self) -> tuple[np.ndarray, float]:
        """The centres ``(n, 3)`` of small cells that together cover every segment, and a cell's diagonal, in mm."""
        step = np.maximum(_CELL_SIZE_MM // self.grid.spacing, 1).astype(int)
        cells = []
        for layer in self.layers:
            start, stop = get_nonzero_bounds(layer.voxels)
            pooled = layer.voxels[make_slices(start, stop)] != 0
            for axis, size in enumerate(step[::-1]):
                pooled = np.logical_or.reduceat(pooled, np.arange(0, pooled.shape[axis], size), axis)
            centers = np.argwhere(pooled) * step[::-1] + start + (step[::-1] - 1) / 2
            cells.append(np.minimum(centers, stop - 1)[:, ::-1])
        return self.grid.to_world(np.concatenate(cells)), float(np.linalg.norm(step * self.grid.spacing))

    def _select_voxels(self, layer: Volume, segment: Segment) -> Volume:
        return Volume((layer.voxels == segment.value).view(np.uint8), layer.grid, name=f"{self.name}, {segment.name}")

    def _get_runs(self, segment: Segment) -> tuple[np.ndarray, np.ndarray]:
        """The flat indices of the first and the last voxel of each of ``segment``'s runs along a row."""
        values, boundaries = self._run_length_codes[segment.layer]
        selected = np.flatnonzero(values == segment.value)
        return boundaries[selected], boundaries[selected + 1] - 1

    @cached_property
    def _run_length_codes(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Run values and boundaries for each layer, so that one pass over the voxels serves every segment."""
        codes = []
        for layer in self.layers:
            is_start = np.ones(self.grid.shape, bool)
            np.not_equal(layer.voxels[..., 1:], layer.voxels[..., :-1], out=is_start[..., 1:])
            starts = np.flatnonzero(is_start)
            codes.append((layer.voxels.flat[starts], np.append(starts, is_start.size)))
        return codes


type SpatialData = Volume | Segmentation | Points
"""Whatever can be warped."""


def match_segments(fixed: Segmentation, moving: Segmentation) -> list[tuple[Segment, Segment]]:
    """Pair the segments of equal name or label value.

    Two single segments also pair if both are binary masks, or if one has a name and the other only a value.
    """
    if len(fixed.segments) == len(moving.segments) == 1:
        first, second = fixed.segments[0], moving.segments[0]
        keys = {normalize_name(first.name), normalize_name(second.name)}
        if len(keys) == 1 or keys == _BINARY_MASK_VALUES or sum(key.isdigit() for key in keys) == 1:
            return [(first, second)]
        raise InputError(
            f"the only fixed segment is {first.name!r} and the only moving segment is {second.name!r}; "
            "if they are the same structure, give them the same name or label value",
            path=moving.name,
        )
    keyed = [(normalize_name(segment.name), segment) for segment in moving.segments]
    pairs = [(a, b) for a in fixed.segments for name in [normalize_name(a.name)] for key, b in keyed if key == name]
    for name, count in Counter(normalize_name(segment.name) for segment, _ in pairs).items():
        if count > 1:
            path = moving.name if sum(key == name for key, _ in keyed) > 1 else fixed.name
            raise InputError(f"several segments are named {name!r}; give each a unique name", path=path)
    return pairs
