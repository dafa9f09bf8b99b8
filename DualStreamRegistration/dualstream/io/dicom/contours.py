"""Converts between the mask ``(j, i)`` of one slice and closed polygons ``(n, 2)`` of continuous indices ``(i, j)``."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_EDGE_NORMALS = np.array([(0, -1), (1, 0), (0, 1), (-1, 0)])
"""From a pixel to its neighbours above, right, below and left, as ``(i, j)``."""
_ABOVE, _BELOW = 0, 2
_REPEAT_TOLERANCE_PIXELS, _REPEAT_TOLERANCE_AREA = 0.1, 0.002
"""Two polygons are one if their bounds, and their areas relative to each other, differ by less."""
_SMOOTHING_ITERATIONS, _SMOOTHING_RATE = 12, 1.5
_CENTER_CLEARANCE = 0.1
"""The distance in pixels that a smoothed vertex keeps from pixel centres, so that rounding changes no pixel."""


class Patch(NamedTuple):
    """A part of a slice's mask."""

    start: np.ndarray
    """The index ``(j, i)`` of its first pixel."""
    mask: np.ndarray

    @property
    def stop(self) -> np.ndarray:
        return self.start + self.mask.shape

    def get_window(self, other: "Patch") -> np.ndarray:
        """A view of the pixels that ``other``, which lies within this patch, covers."""
        return self.mask[tuple(map(slice, other.start - self.start, other.stop - self.start))]

    def overlaps_patch(self, other: "Patch") -> bool:
        """Whether the bounding boxes intersect."""
        return bool((self.start < other.stop).all() and (other.start < self.stop).all())

    def contains_patch(self, other: "Patch") -> bool:
        is_within = (other.start >= self.start).all() and (other.stop <= self.stop).all()
        return bool(is_within and self.get_window(other)[other.mask].all())


def compute_polygon_area(polygon: np.ndarray) -> float:
    """The area in pixels. A keyhole polygon's hole is subtracted."""
    x, y = (polygon - polygon[0]).T
    return abs(float(x[:-1] @ y[1:] - x[1:] @ y[:-1])) / 2


def fill_polygon(polygon: np.ndarray) -> Patch:
    """The pixels whose centres are inside ``polygon`` by the even-odd rule, within its bounding box."""
    start = np.floor(polygon.min(0)).astype(int)
    width, height = np.ceil(polygon.max(0)).astype(int) + 1 - start
    heads = polygon - start
    tails = np.roll(heads, -1, 0)
    first, stop = np.ceil(np.sort([heads[:, 1], tails[:, 1]], 0)).astype(int)
    edges = np.repeat(np.arange(len(heads)), stop - first)
    rows = first[edges] + np.arange(len(edges)) - np.searchsorted(edges, edges)
    (x0, y0), (x1, y1) = heads[edges].T, tails[edges].T
    # Rounded, so that the two sides of a keyhole's channel cancel.
    columns = np.ceil((x0 + (rows - y0) * (x1 - x0) / (y1 - y0)).round(6)).astype(int)
    crossings = np.zeros((height, width), np.uint8)
    np.add.at(crossings, (rows, columns), 1)
    return Patch(start[::-1], (np.cumsum(crossings, 1, np.uint8) & 1).view(bool))


def fill_polygons(polygons: Sequence[np.ndarray], use_xor: bool = False) -> tuple[Patch, float]:
    """Combine the polygons of one slice. Returns the mask and the area in pixels that the polygons enclose.

    A polygon inside another is a hole, crossing polygons are united, and a repeated one counts once. A polygon that
    contains no pixel centre gets the nearest pixel. With ``use_xor``, every overlap is a hole.
    """
    unique: list[tuple[np.ndarray, float, np.ndarray]] = []
    for area, polygon in sorted(((compute_polygon_area(p), p) for p in polygons), key=lambda entry: -entry[0]):
        bounds = np.array([polygon.min(0), polygon.max(0)])
        if not any(
            other_area - area <= _REPEAT_TOLERANCE_AREA * area
            and np.abs(bounds - other_bounds).max() <= _REPEAT_TOLERANCE_PIXELS
            for _, other_area, other_bounds in unique
        ):
            unique.append((polygon, area, bounds))
    patches = [fill_polygon(polygon) for polygon, _, _ in unique]
    start, stop = np.min([patch.start for patch in patches], 0), np.max([patch.stop for patch in patches], 0)
    result, total_area = Patch(start, np.zeros(stop - start, bool)), 0.0
    for index, (patch, (polygon, area, _)) in enumerate(zip(patches, unique, strict=True)):
        is_subpixel = not patch.mask.any()
        if is_subpixel:
            patch.mask[tuple(np.rint(polygon.mean(0)).astype(int)[::-1] - patch.start)] = True
        is_hole = sum(larger.contains_patch(patch) for larger in patches[:index]) % 2 == 1
        window = result.get_window(patch)
        if is_subpixel and (is_hole or window[patch.mask].any()):
            patch.mask[:] = False
            continue
        old_values = window[patch.mask]
        window[patch.mask] = ~old_values if use_xor else not is_hole
        total_area += area * (window[patch.mask].mean() - old_values.mean())
    return result, total_area


def trace_polygons(mask: np.ndarray) -> list[np.ndarray]:
    """One smooth polygon for each connected component of ``mask``, with the component's area.

    Each vertex lies between the centres of an inside and an outside pixel, so filling the polygons restores ``mask``.
    A hole is joined to its outline by a channel of zero width: planning systems disagree on the meaning of nested
    polygons, but all read such a keyhole alike.
    """
    inside = np.pad(mask.astype(bool), 1).T.copy()
    flat, strides = inside.ravel(), _EDGE_NORMALS @ (inside.shape[1], 1)
    # An edge of an inside pixel is identified by the key side * flat.size + flat index.
    keys = np.flatnonzero([flat & ~np.roll(flat, -stride) for stride in strides])
    sides, indices = np.divmod(keys, flat.size)
    pixels = np.column_stack(np.divmod(indices, inside.shape[1]))
    ahead = indices + strides[(sides + 1) % 4]
    diagonal = ahead + strides[sides]
    next_keys = np.select(
        [~flat[ahead], ~flat[diagonal]],
        [(sides + 1) % 4 * flat.size + indices, sides * flat.size + ahead],
        (sides - 1) % 4 * flat.size + diagonal,
    )
    successors = np.searchsorted(keys, next_keys).tolist()
    loops = _find_loops(successors)
    if not loops:
        return []
    vertices = _smooth_loops(pixels - 1, _EDGE_NORMALS[sides], loops)

    sources = list(range(len(successors)))
    for loop in loops:
        top = loop[np.argmin(2 * pixels[loop, 1] + _EDGE_NORMALS[sides[loop], 1])]
        if sides[top] == _BELOW:
            i, j = pixels[top]
            outer_row = np.flatnonzero(~inside[i, :j])[-1] + 1
            outer = int(np.searchsorted(keys, _ABOVE * flat.size + i * inside.shape[1] + outer_row))
            # Leave the outline, go round the hole, and return through copies of the channel's two ends.
            successors[_follow_loop(successors, top)[-1]] = len(successors)
            sources += [top, outer]
            successors += [len(successors) + 1, successors[outer]]
            successors[outer] = top
    vertices = vertices[sources]
    return [vertices[loop] for loop in (loops if len(sources) == len(keys) else _find_loops(successors))]


def _smooth_loops(pixels: np.ndarray, normals: np.ndarray, loops: list[list[int]]) -> np.ndarray:
    """Shorten each loop at constant area. Each vertex is ``pixel + offset * normal``, for an offset in (0, 1)."""
    order, lengths = np.concatenate(loops), [len(loop) for loop in loops]
    starts = np.cumsum([0, *lengths[:-1]])
    following = np.arange(1, len(order) + 1)
    following[starts + lengths - 1] = starts
    preceding = np.argsort(following)
    centers, directions = pixels[order] @ (1, 1j), normals[order] @ (1, 1j)
    # By the divergence theorem, the horizontal edges give the signed pixel area; a hole's is negative.
    target_areas = np.add.reduceat((centers + directions / 2).imag * directions.imag, starts)
    conjugates, offsets = directions.conj(), np.full(len(order), 0.5)
    for iteration in range(_SMOOTHING_ITERATIONS + 3):
        points = centers + offsets * directions
        before = points[preceding]
        chords = points[following] - before
        area_gradients = (conjugates * chords).imag / 2
        # Each vertex moves towards the chord between its neighbours. The last iterations only restore the area.
        chord_errors = ((before - points).conj() * chords).imag * area_gradients / (chords * chords.conj()).real
        steps = _SMOOTHING_RATE * chord_errors if iteration < _SMOOTHING_ITERATIONS else 0
        steps = np.clip(offsets + steps, _CENTER_CLEARANCE, 1 - _CENTER_CLEARANCE) - offsets
        areas = np.add.reduceat((points.conj() * chords).imag / 4 + area_gradients * steps, starts)
        steps += np.repeat((target_areas - areas) / np.add.reduceat(area_gradients, starts), lengths)
        offsets = np.clip(offsets + steps, _CENTER_CLEARANCE, 1 - _CENTER_CLEARANCE)
    vertices = np.empty((len(order), 2))
    vertices[order] = pixels[order] + offsets[:, None] * normals[order]
    return vertices


def _follow_loop(successors: list[int], start: int) -> list[int]:
    loop = [start]
    while (edge := successors[loop[-1]]) != start:
        loop.append(edge)
    return loop


def _find_loops(successors: list[int]) -> list[list[int]]:
    loops, visited = [], set[int]()
    for start in range(len(successors)):
        if start not in visited:
            loops.append(_follow_loop(successors, start))
            visited.update(loops[-1])
    return loops
