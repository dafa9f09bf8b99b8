"""Pairs the segments of both scans, and identifies those that guided the registration."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..core.grid_operations import get_nonzero_bounds, make_slices
from ..core.guidance import SIDES, Guidance, Region, Side
from ..core.segmentation import Segmentation, match_segments
from ..core.volume import Volume
from ..resampling.volumes import sample_volume
from .metrics import sample_mask_points

_CONTAINMENT_SAMPLE_COUNT = 500
_MIN_CONTAINED_FRACTION = 0.5


@dataclass(eq=False)
class Structure:
    """A segment drawn on one scan or on both."""

    name: str
    masks: dict[Side, Volume]
    """Boolean masks without their empty margins. A scan on which nothing is drawn has no entry."""
    source: Side | None = None
    """The scan from which it is warped onto the other one, if it is."""
    warped_volume_ml: float | None = None
    """Its volume in the output, where that is known."""
    is_guidance: bool = False
    is_rigid: bool = False
    is_lost: bool = False
    """It is missing from an output, wholly or in part."""

    @property
    def region(self) -> Region:
        """The mask that is warped, or else the only one. `masks` must not be empty."""
        side = self.source if self.source and self.source in self.masks else next(iter(self.masks))
        return Region(self.masks[side], side)


def collect_structures(
    fixed_labels: Segmentation | None,
    moving_labels: Segmentation | None,
    warped_labels: Segmentation | None,
    inverse_warped_labels: Sequence[tuple[Segmentation, Segmentation]],
    guidance: Guidance,
    tumor: Region | None,
) -> list[Structure]:
    """Return one structure per segment or pair of segments, then the tumour and guiding masks not among them."""
    inverse_warped = [
        structure for labels, warped in inverse_warped_labels for structure in _iter_structures(labels, "fixed", warped)
    ]
    structures = _pair_segments(fixed_labels, moving_labels, warped_labels)
    names = {structure.name for structure in inverse_warped}
    structures = [x for x in structures if x.source or x.name not in names] + inverse_warped
    if tumor:
        for structure in _find_or_append(structures, "tumour", {tumor.side: tumor.mask}):
            structure.source = structure.source or tumor.side
    for number, masks in enumerate(guidance.contours, 1):
        for structure in _find_or_append(structures, f"guiding contour {number}", dict(zip(SIDES, masks, strict=True))):
            structure.is_guidance = True
    for number, region in enumerate(guidance.rigid, 1):
        _find_or_append(structures, f"rigid segment {number}", {region.side: region.mask})
        for structure in structures:
            structure.is_rigid |= _is_mostly_inside(structure.masks.get(region.side), region.mask)
    return structures


def crop_mask(mask: Volume) -> Volume:
    """Return the non-zero voxels of ``mask`` as booleans on their bounding box; one false voxel if there is none."""
    bounds = get_nonzero_bounds(mask.voxels)
    return Volume(mask.voxels[make_slices(*bounds)] != 0, mask.grid.get_subgrid(*bounds))


def _crop_masks(masks: dict[Side, Volume]) -> dict[Side, Volume]:
    return {side: cropped for side, mask in masks.items() if (cropped := crop_mask(mask)).voxels.any()}


def _iter_structures(labels: Segmentation, side: Side, warped: Segmentation | None = None) -> Iterator[Structure]:
    """Yield one structure per segment. Moving segments are always warped; fixed ones only if ``warped`` is given."""
    for index, segment in enumerate(labels.segments):
        yield Structure(
            segment.name if labels.named else f"label {segment.name}",
            _crop_masks({side: labels.get_cropped_mask(segment)}),
            side if warped or side == "moving" else None,
            warped.compute_volume_ml(warped.segments[index]) if warped else None,
        )


def _pair_segments(
    fixed: Segmentation | None, moving: Segmentation | None, warped: Segmentation | None
) -> list[Structure]:
    on_fixed = dict(zip(fixed.segments, _iter_structures(fixed, "fixed"), strict=True)) if fixed else {}
    on_moving = dict(zip(moving.segments, _iter_structures(moving, "moving", warped), strict=True)) if moving else {}
    for fixed_segment, moving_segment in match_segments(fixed, moving) if fixed and moving else ():
        on_moving[moving_segment].masks |= on_fixed.pop(fixed_segment).masks
    return [*on_moving.values(), *on_fixed.values()]


def _is_mostly_inside(inner: Volume | None, outer: Volume | None) -> bool:
    if inner is None or outer is None:
        return False
    values = sample_volume(outer, sample_mask_points(inner, _CONTAINMENT_SAMPLE_COUNT), nearest=True)
    return bool((np.abs(values) > 0).mean() > _MIN_CONTAINED_FRACTION)


def _find_or_append(structures: list[Structure], name: str, masks: dict[Side, Volume]) -> list[Structure]:
    """Return the structures that outline the same anatomy as any of ``masks``, even if redrawn or resampled.

    Unless one of them is drawn on every scan of ``masks``, a new structure is appended and included.
    """
    masks = _crop_masks(masks)
    matches = [
        structure
        for structure in structures
        if any(
            _is_mostly_inside(structure.masks.get(side), mask) and _is_mostly_inside(mask, structure.masks.get(side))
            for side, mask in masks.items()
        )
    ]
    if not any(masks.keys() <= structure.masks.keys() for structure in matches):
        structures.append(Structure(name, masks))
        matches.append(structures[-1])
    return matches
