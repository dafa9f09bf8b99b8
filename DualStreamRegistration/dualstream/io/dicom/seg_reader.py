"""Reads a DICOM SEG: binary, fractional or label map."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from ...core.grid import Grid
from ...core.grid_operations import get_nonzero_bounds
from ...core.provenance import DataLoss
from ...core.segmentation import MAX_SEGMENTS, Segment, Segmentation
from ...core.validation import validate_grid_size
from ...core.volume import Volume
from ...errors import InputError
from .contours import Patch
from .headers import get_identity, report_corruption
from .pixels import decode_slices
from .series import SAME_POSITION_MM, Slice, are_parallel, iter_slices
from .slabs import MAX_SLAB_THICKNESS_MM, SAME_PLANE_VOXELS, SectionedSegment, infer_slabs, stack_sections

PROPERTY_SEQUENCES = ("SegmentedPropertyCategoryCodeSequence", "SegmentedPropertyTypeCodeSequence")
_TERMINOLOGY_TAG = (
    "TerminologyEntry:Segmentation category and type - DICOM master list~{}~{}~^^"
    "~Anatomic codes - DICOM master list~^^~^^|"
)
"""How Slicer stores a segment's category and type, each as ``scheme^value^meaning``."""
_PIXEL_TOLERANCE = 0.1
_SPACING_TOLERANCE = 0.01


def read_seg(path: Path, dataset: Dataset, scan: Volume | None) -> Segmentation:
    """Read ``dataset`` on the grid of its frames. ``scan``, if given, must be in the same frame of reference."""
    with report_corruption(path):
        referenced = dataset.get("ReferencedSeriesSequence") or [Dataset()]
        identity = get_identity(dataset, series_uid=str(referenced[0].get("SeriesInstanceUID") or ""))
        scan_frame = scan.identity.frame_of_reference_uid if scan and scan.identity else ""
        if scan_frame and identity.frame_of_reference_uid not in ("", scan_frame):
            raise InputError("the SEG is in another frame of reference than the scan", path=path)
        items = {item.SegmentNumber: item for item in dataset.SegmentSequence if item.SegmentNumber}
        if not 0 < len(items) <= MAX_SEGMENTS:
            raise InputError(f"expected 1 to {MAX_SEGMENTS} segments, found {len(items)}", path=path)
        segments = {number: _parse_segment(item) for number, item in items.items()}
        try:
            frames = list(iter_slices(path, dataset))
        except (TypeError, ValueError) as error:
            raise InputError(
                "the SEG does not give a position in patient coordinates for each frame", path=path
            ) from error
        grid = _make_grid(frames, scan, identity.series_uid, path)
        sections = _decode_sections(frames, grid, dataset)
    sectioned = []
    is_regular = _is_on_lattice(grid.to_index([frame.grid.origin for frame in frames])[:, 2])
    for number, segment in segments.items():
        ordered = sorted(sections[number], key=lambda section: section[0])
        positions, patches = np.array([position for position, _ in ordered]), [patch for _, patch in ordered]
        if is_regular or not ordered:
            slabs = np.add.outer(np.rint(positions), (-0.5, 0.5))
        else:
            slabs = infer_slabs(positions, patches, 1.0, grid.spacing[2])
        sectioned.append(SectionedSegment(segment, 0, patches, slabs))
    losses = []
    if dataset.get("SegmentationType") == "FRACTIONAL":
        losses.append(DataLoss("The SEG holds fractions, which were thresholded at one half.", caps_verdict=False))
    is_automatic = all(item.get("SegmentAlgorithmType") == "AUTOMATIC" for item in items.values())
    segmentation = stack_sections(sectioned, grid, path)
    return replace(segmentation, identity=identity, losses=tuple(losses), is_automatic=is_automatic)


def _parse_segment(item: Dataset) -> Segment:
    from highdicom.color import CIELabColor

    color, details = None, {}
    if lab := item.get("RecommendedDisplayCIELabValue"):
        color = tuple(channel / 255 for channel in CIELabColor.from_dicom_value(list(lab)).to_rgb(clip=True))
    if all(item.get(keyword) for keyword in PROPERTY_SEQUENCES):
        codes = (item[keyword][0] for keyword in PROPERTY_SEQUENCES)
        keywords = ("CodingSchemeDesignator", "CodeValue", "CodeMeaning")
        details["Tags"] = _TERMINOLOGY_TAG.format(*("^".join(str(code.get(k, "")) for k in keywords) for code in codes))
    return Segment(str(item.get("SegmentLabel") or f"Segment_{item.SegmentNumber}"), 1, 0, color, details)


def _is_on_lattice(indices: np.ndarray, tolerance: float = SAME_PLANE_VOXELS) -> bool:
    return bool(np.abs(indices - np.rint(indices)).max() <= tolerance)


def _make_grid(frames: list[Slice], scan: Volume | None, series_uid: str, path: Path) -> Grid:
    """A grid that starts at the lowest frame. A SEG omits its empty frames, so its spacing has to be inferred."""
    normal = frames[0].grid.direction[:, 2]
    origins = np.array([frame.grid.origin for frame in frames])
    first, last = (frames[index].grid for index in (np.argmin(origins @ normal), np.argmax(origins @ normal)))
    positions = (origins - first.origin) @ normal
    gaps = np.diff(np.unique(positions))
    gaps = gaps[gaps > SAME_POSITION_MM]
    thickness = frames[0].get_number("SliceThickness")
    candidates = [abs(frames[0].get_number("SpacingBetweenSlices"))]
    if scan and scan.identity and scan.identity.series_uid == series_uid:
        candidates.append(abs(scan.grid.index_to_world[:3, 2] @ normal))
    if len(gaps) and gaps.min() <= MAX_SLAB_THICKNESS_MM and (len(gaps) > 1 or gaps.min() < 2 * thickness):
        candidates.append(gaps.min())
    candidates = [spacing for spacing in (*candidates, thickness) if spacing > 0] or [gaps.min()]
    # A stated spacing is rounded, and its error would add up over hundreds of slices.
    for index, step in enumerate(candidates):
        fitted = positions.max() / max(round(positions.max() / step), 1)
        candidates[index] = fitted if abs(fitted / step - 1) < _SPACING_TOLERANCE else step
    spacing = next((step for step in candidates if _is_on_lattice(positions / step)), min(candidates))
    matrix = first.index_to_world.copy()
    is_tilted = not _is_on_lattice(first.to_index(origins)[:, :2], _PIXEL_TOLERANCE) and positions.max() > 0
    matrix[:3, 2] = spacing * ((last.origin - first.origin) / positions.max() if is_tilted else normal)
    grid = Grid((round(positions.max() / spacing) + 1, *first.shape[1:]), matrix)
    validate_grid_size(grid.shape, path)
    is_aligned = _is_on_lattice(grid.to_index(origins)[:, :2], _PIXEL_TOLERANCE)
    if not is_aligned or not all(are_parallel(first, frame.grid) for frame in frames):
        raise InputError("the frames of the SEG are not parallel or are shifted against each other", path=path)
    return grid


def _decode_sections(frames: list[Slice], grid: Grid, dataset: Dataset) -> dict[int, list[tuple[float, Patch]]]:
    """For each segment number, the slice index and the cropped mask of each of its sections."""
    sections = defaultdict(list)
    threshold = dataset.MaximumFractionalValue / 2 if dataset.get("SegmentationType") == "FRACTIONAL" else 1
    for frame, values in zip(frames, decode_slices(frames), strict=True):
        if dataset.get("SegmentationType") == "LABELMAP":
            masks = [(int(number), values == number) for number in np.unique(values)]
        else:
            masks = [(int(frame.get_attribute("ReferencedSegmentNumber")), values >= threshold)]
        index = grid.to_index(frame.grid.origin)
        for number, mask in masks:
            (_, top, left), (_, bottom, right) = get_nonzero_bounds(mask[None])
            if (cropped := mask[top:bottom, left:right].copy()).any():
                sections[number].append(
                    (index[2], Patch(np.add(np.rint(index[1::-1]).astype(int), (top, left)), cropped))
                )
    return sections
