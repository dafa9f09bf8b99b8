"""Builds a segmentation from planar sections, each of which fills a slab of its own thickness."""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.grid import Grid
from ...core.segmentation import Segment, Segmentation
from ...core.validation import validate_grid_size
from ...core.volume import Volume
from .contours import Patch

MAX_SLAB_THICKNESS_MM = 10.5
SAME_PLANE_VOXELS = 0.05
_MAX_GAP_RATIO = 1.5
"""A gap that exceeds the adjacent gaps by more than this ratio separates two parts of a structure."""
_MAX_REFINEMENT = 8


class SectionedSegment(NamedTuple):
    """A segment as sections normal to one axis of a grid. All coordinates are continuous indices of that grid."""

    segment: Segment
    axis: int
    """The array axis of the normal: 0 for ``k``, 1 for ``j``, 2 for ``i``."""
    patches: Sequence[Patch]
    slabs: np.ndarray
    """``(len(patches), 2)``: where each section's slab starts and ends along ``axis``."""


def get_slice_slabs(positions: np.ndarray) -> np.ndarray:
    """The slabs ``(n, 2)`` of contiguous slices at two or more ascending ``positions``."""
    extended = np.pad(positions, 1, "reflect", reflect_type="odd")
    boundaries = (extended[:-1] + extended[1:]) / 2
    return np.column_stack([boundaries[:-1], boundaries[1:]])


def infer_slabs(
    positions: np.ndarray, patches: Sequence[Patch], default_thickness: float, spacing_mm: float
) -> np.ndarray:
    """The slabs ``(n, 2)`` of sections whose original slices are unknown: each reaches halfway to its neighbours.

    Args:
        positions: The ascending positions of the sections, in voxels.
        patches: Their masks. Sections whose bounding boxes do not overlap are not neighbours.
        default_thickness: The thickness of a section without neighbours, in voxels.
        spacing_mm: The length of a voxel.
    """
    gaps = np.diff(positions)
    adjacent = np.pad(gaps, 1)
    typical = np.maximum(adjacent[:-2], adjacent[2:]) if len(gaps) > 1 else default_thickness
    overlaps = [a.overlaps_patch(b) for a, b in pairwise(patches)]
    is_joined = (
        (gaps <= _MAX_GAP_RATIO * typical) & (gaps * spacing_mm <= MAX_SLAB_THICKNESS_MM) & np.array(overlaps, bool)
    )
    joined_gaps = np.pad(gaps * is_joined, 1)
    below, above = joined_gaps[:-1], joined_gaps[1:]
    fallback = np.where(below + above > 0, below + above, default_thickness)
    return np.column_stack(
        [positions - np.where(below, below, fallback) / 2, positions + np.where(above, above, fallback) / 2]
    )


def stack_sections(segments: Sequence[SectionedSegment], grid: Grid, path: Path) -> Segmentation:
    """Voxelise ``segments`` on ``grid``, enlarged to hold them and subdivided to resolve the thinnest slab."""
    factors = np.ones(3, int)
    for item in segments:
        thinnest = np.diff(item.slabs).min(initial=1)
        factor = min(math.ceil(1 / thinnest - SAME_PLANE_VOXELS), _MAX_REFINEMENT)
        factors[item.axis] = max(factors[item.axis], factor)
    grid = grid.with_shape(tuple(grid.shape * factors))
    bounds = [_get_bounds(item, factors) for item in segments]
    start = np.min([(0, 0, 0), *(start for start, _ in bounds)], 0)
    stop = np.max([grid.shape, *(stop for _, stop in bounds)], 0)
    validate_grid_size(tuple(stop - start), path)
    masks = (
        (item.segment, Volume(_voxelize_sections(item, factors, *item_bounds), grid.get_subgrid(*item_bounds)))
        for item, item_bounds in zip(segments, bounds, strict=True)
    )
    return Segmentation.from_masks(masks, grid.get_subgrid(start, stop), str(path))


def _get_slab_indices(item: SectionedSegment, factors: np.ndarray) -> np.ndarray:
    """Start and stop ``(n, 2)`` of the subdivided slices whose centres lie in each slab; at least one slice each."""
    indices = np.ceil(((item.slabs + 0.5) * factors[item.axis] - 0.5).round(2)).astype(int)
    return np.column_stack([indices[:, 0], np.maximum(indices[:, 1], indices[:, 0] + 1)])


def _get_bounds(item: SectionedSegment, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not item.patches:
        return np.zeros(3, int), np.ones(3, int)
    indices, in_plane_factors = _get_slab_indices(item, factors), np.delete(factors, item.axis)
    start = np.min([patch.start for patch in item.patches], 0) * in_plane_factors
    stop = np.max([patch.stop for patch in item.patches], 0) * in_plane_factors
    return np.insert(start, item.axis, indices.min()), np.insert(stop, item.axis, indices.max())


def _voxelize_sections(item: SectionedSegment, factors: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    voxels = np.zeros(stop - start, bool)
    slices, in_plane_factors = np.moveaxis(voxels, item.axis, 0), np.delete(factors, item.axis)
    for patch, (first, last) in zip(item.patches, _get_slab_indices(item, factors) - start[item.axis], strict=True):
        mask = patch.mask.repeat(in_plane_factors[0], 0).repeat(in_plane_factors[1], 1)
        row, column = patch.start * in_plane_factors - np.delete(start, item.axis)
        slices[first:last, row : row + mask.shape[0], column : column + mask.shape[1]] |= mask
    return voxels
