"""Guidance across runs: a correction keeps the guidance of the result that it starts from."""

import io
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.field import Field
from ..core.grid import Grid
from ..core.guidance import REGION_KINDS, Guidance, Landmarks, Region
from ..core.provenance import DataLoss
from ..core.volume import Volume
from ..resampling.volumes import resample_volume

CONSTRAINT_KINDS = ("landmarks", "contours", *REGION_KINDS)
LANDMARK_REPLACEMENT_RADIUS_MM = 5.0
"""A new landmark replaces an earlier one that is this near on either scan."""
MASK_REPLACEMENT_DICE = 0.5
"""A new mask replaces an earlier one of the same kind that it overlaps this much."""


@dataclass(frozen=True, eq=False)
class PreviousResult:
    """The result that a correction starts from."""

    fixed_to_moving: Field
    moving_to_fixed: Field | None
    report: dict[str, Any]
    guidance: Guidance | None = None
    """What still has to hold. ``None`` if it was not stored; empty if the request repeats all of it."""


def continue_guidance(
    guidance: Guidance, previous: PreviousResult
) -> tuple[Guidance, tuple[str, ...], tuple[DataLoss, ...]]:
    """Add ``previous`` and its guidance to ``guidance``. Where the two describe the same thing, the new one wins.

    Returns:
        The merged guidance; the kinds of guidance that shaped ``previous`` and are no longer known in full; and a
        loss for each kind that had to be dropped.
    """
    earlier = previous.guidance or Guidance()
    regions: dict[str, Any] = {
        kind: _merge_regions(getattr(earlier, kind), getattr(guidance, kind)) for kind in REGION_KINDS
    }
    kept_contours = [
        pair for pair in earlier.contours if not any(any(map(_is_same_mask, pair, new)) for new in guidance.contours)
    ]
    merged = replace(
        guidance,
        previous=previous.fixed_to_moving,
        previous_inverse=previous.moving_to_fixed,
        landmarks=_merge_landmarks(earlier.landmarks, guidance.landmarks),
        contours=(*kept_contours, *guidance.contours),
        target_organ=guidance.target_organ or earlier.target_organ,
        **regions,
    )
    used_kinds = [kind for kind in CONSTRAINT_KINDS if kind in previous.report.get("guidance", ())]
    dropped_kinds = [kind for kind in used_kinds if not getattr(merged, kind)]
    unknown_kinds = {*previous.report.get("guided_before", ()), *(dropped_kinds if previous.guidance else used_kinds)}
    losses = tuple(
        DataLoss(f"The previous result did not store its guidance ({kind}), which no longer holds; give it again.")
        for kind in (() if previous.guidance else dropped_kinds)
    )
    return merged, tuple(sorted(unknown_kinds)), losses


def serialize_guidance(guidance: Guidance) -> bytes | None:
    """Return the constraints of ``guidance`` as an ``.npz`` archive, or ``None`` if there are none."""
    if not (guidance.target_organ or any(getattr(guidance, kind) for kind in CONSTRAINT_KINDS)):
        return None
    arrays: dict[str, Any] = {}

    def store_mask(mask: Volume) -> str:
        key = f"mask_{len(arrays) // 2}"
        arrays.update({key: mask.voxels != 0, f"{key}_index_to_lps": mask.grid.index_to_world})
        return key

    index: dict[str, Any] = {
        kind: [(store_mask(region.mask), region.side) for region in getattr(guidance, kind)] for kind in REGION_KINDS
    }
    index["contours"] = [[store_mask(mask) for mask in pair] for pair in guidance.contours]
    index["landmarks"] = guidance.landmarks and np.stack(guidance.landmarks).tolist()
    index["target_organ"] = guidance.target_organ
    buffer = io.BytesIO()
    np.savez_compressed(buffer, index=json.dumps(index), **arrays)
    return buffer.getvalue()


def deserialize_guidance(data: bytes) -> Guidance:
    archive = np.load(io.BytesIO(data))
    index = json.loads(archive["index"].item())

    def load_mask(key: str) -> Volume:
        voxels = archive[key].view(np.uint8)
        return Volume(voxels, Grid(voxels.shape, archive[f"{key}_index_to_lps"]), name="earlier guidance")

    regions: dict[str, Any] = {
        kind: tuple(Region(load_mask(key), side) for key, side in index[kind]) for kind in REGION_KINDS
    }
    return Guidance(
        landmarks=index["landmarks"] and tuple(np.array(index["landmarks"])),
        contours=tuple((load_mask(fixed), load_mask(moving)) for fixed, moving in index["contours"]),
        target_organ=index["target_organ"],
        **regions,
    )


def _merge_landmarks(earlier: Landmarks | None, new: Landmarks | None) -> Landmarks | None:
    if earlier is None or new is None:
        return new or earlier
    distances_mm = np.linalg.norm(np.stack(earlier)[:, :, None] - np.stack(new)[:, None], axis=-1)
    is_kept = distances_mm.min((0, 2)) > LANDMARK_REPLACEMENT_RADIUS_MM
    return np.vstack([new[0], earlier[0][is_kept]]), np.vstack([new[1], earlier[1][is_kept]])


def _merge_regions(earlier: Iterable[Region], new: tuple[Region, ...]) -> tuple[Region, ...]:
    kept = (
        region
        for region in earlier
        if not any(region.side == other.side and _is_same_mask(region.mask, other.mask) for other in new)
    )
    return (*kept, *new)


def _is_same_mask(first: Volume, second: Volume) -> bool:
    shared_count = np.count_nonzero(resample_volume(second, first.grid, nearest=True).voxels[first.voxels != 0])
    mean_volume = np.mean([np.count_nonzero(mask.voxels) * mask.grid.voxel_volume for mask in (first, second)])
    return bool(shared_count * first.grid.voxel_volume > MASK_REPLACEMENT_DICE * mean_volume)
