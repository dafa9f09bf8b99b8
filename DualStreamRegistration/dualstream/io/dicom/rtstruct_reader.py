"""Reads an RT structure set as a segmentation, and names every structure that it does not read as drawn."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from pydicom import Dataset

from ...core.grid import Grid
from ...core.points import Points
from ...core.provenance import DataLoss, DicomIdentity
from ...core.segmentation import MAX_SEGMENTS, Segment, Segmentation
from ...core.validation import validate_grid_size
from ...core.volume import Volume
from ...errors import InputError
from .contours import Patch, fill_polygons
from .headers import get_identity, report_corruption
from .slabs import (
    MAX_SLAB_THICKNESS_MM,
    SAME_PLANE_VOXELS,
    SectionedSegment,
    get_slice_slabs,
    infer_slabs,
    stack_sections,
)
from .volume import DicomVolume

ROI_TYPE = "RTROIInterpretedType"
"""The key in `Segment.details` of a structure's type, such as ``GTV``."""
MAX_VOLUME_ERROR = 0.2
"""The relative change of volume between contours and voxels that is reported as a loss."""
_MAX_PLANE_DEVIATION_VOXELS = 0.5
_SLICE_TOLERANCE_VOXELS = 0.25
"""Planning systems round the positions of contours."""


@dataclass(eq=False)
class _Roi:
    segment: Segment
    frame_of_reference_uid: str
    closed: list[np.ndarray] = field(default_factory=list)
    """Contours ``(n, 3)`` in LPS millimetres, as are `open` and `points`."""
    open: list[np.ndarray] = field(default_factory=list)
    points: list[np.ndarray] = field(default_factory=list)
    uses_xor: bool = False
    losses: list[DataLoss] = field(default_factory=list)

    def add_loss(self, predicate: str, caps_verdict: bool = False) -> None:
        name = self.segment.name
        self.losses.append(DataLoss(f"The structure {name!r} {predicate}.", name, caps_verdict))


@dataclass(frozen=True)
class _Sections:
    """A structure's masks, one for each plane, in the indices of the scan."""

    roi: _Roi
    axis: int
    positions: np.ndarray
    patches: list[Patch]
    areas: np.ndarray
    """The area that the contours of each plane enclose, in pixels."""


def read_rtstruct(path: Path, dataset: Dataset, scan: Volume | None) -> Segmentation:
    """Voxelise the structures of ``dataset`` on the grid of ``scan``, enlarged where they extend beyond it."""
    if scan is None:
        raise InputError(
            "an RTSTRUCT needs the scan that it was drawn on; set `drawn_on`", path=path, parameter="drawn_on"
        )
    rois, identity = _read_rois(path, dataset, scan.identity)
    drawn = [roi for roi in rois if roi.closed]
    if not 0 < len(drawn) <= MAX_SEGMENTS:
        raise InputError(f"expected 1 to {MAX_SEGMENTS} structures with closed contours, found {len(drawn)}", path=path)
    vertices = np.concatenate([contour for roi in drawn for contour in roi.closed])
    indices = scan.grid.to_index(vertices)
    if (indices.min(0) > scan.grid.shape[::-1]).any() or (indices.max(0) < -1).any():
        raise InputError("the contours do not overlap the scan; give the scan that they were drawn on", path=path)
    validate_grid_size(tuple(np.ptp(indices, axis=0).astype(int)[::-1] + 1), path)
    filled = [sections for roi in drawn if (sections := _fill_contours(roi, scan.grid))]
    if not filled:
        raise InputError(
            "the contours are not in the slices of the scan; give the scan that they were drawn on", path=path
        )
    sectioned = {item.roi: _assign_slabs(item, filled, scan, identity) for item in filled}
    for roi in rois:
        if roi.open and not roi.closed:
            roi.add_loss("has only open contours, which enclose no volume, and was not read")
        elif not (roi.closed or roi.points or roi.losses):
            sectioned[roi] = SectionedSegment(roi.segment, 0, [], np.empty((0, 2)))
    kept_rois = [roi for roi in rois if roi in sectioned]
    segmentation = stack_sections([sectioned[roi] for roi in kept_rois], scan.grid, path)
    segments = dict(zip(kept_rois, segmentation.segments, strict=True))
    for item in filled:
        drawn_ml = item.areas @ np.diff(sectioned[item.roi].slabs)[:, 0] * scan.grid.voxel_volume / 1000
        read_ml = segmentation.compute_volume_ml(segments[item.roi])
        if abs(read_ml - drawn_ml) > MAX_VOLUME_ERROR * drawn_ml:
            item.roi.add_loss(
                f"is small relative to the voxels: its contours hold {drawn_ml:.2g} ml, its voxels {read_ml:.2g} ml"
            )
    losses = tuple(loss for roi in rois for loss in roi.losses)
    return replace(segmentation, points=_collect_points(rois, path, identity), identity=identity, losses=losses)


def read_rtstruct_points(path: Path, dataset: Dataset) -> Points:
    """The point structures of ``dataset``, labelled with their names."""
    rois, identity = _read_rois(path, dataset, None)
    if (points := _collect_points(rois, path, identity)) is None:
        raise InputError("the RTSTRUCT has no point structures", path=path)
    return points


def _read_rois(path: Path, dataset: Dataset, scan: DicomIdentity | None) -> tuple[list[_Roi], DicomIdentity]:
    """The structures, without the contours of those in another frame of reference than ``scan``, and their identity."""
    with report_corruption(path):
        contours = {item.ReferencedROINumber: item for item in dataset.ROIContourSequence}
        types = {item.ReferencedROINumber: item.get(ROI_TYPE) for item in dataset.get("RTROIObservationsSequence", ())}
        rois = [
            _parse_roi(item, contours.get(item.ROINumber, Dataset()), types.get(item.ROINumber))
            for item in dataset.StructureSetROISequence
        ]
        series_uids = {
            str(frame.FrameOfReferenceUID): str(series.get("SeriesInstanceUID") or "")
            for frame in dataset.get("ReferencedFrameOfReferenceSequence", ())
            for study in frame.get("RTReferencedStudySequence", ())
            for series in study.get("RTReferencedSeriesSequence", ())
        }
    frames = Counter(
        roi.frame_of_reference_uid for roi in rois if roi.frame_of_reference_uid and (roi.closed or roi.points)
    )
    frame = scan.frame_of_reference_uid if scan else ""
    if frames and frame and frame not in frames:
        raise InputError("the contours were drawn in another frame of reference than that of the scan", path=path)
    if not frame and len(frames) > 1:
        raise InputError(
            f"the structures are in {len(frames)} frames of reference; give their scan as DICOM", path=path
        )
    frame = next(iter(frames), "") if frame not in frames else frame
    for roi in rois:
        if frame and roi.frame_of_reference_uid not in ("", frame):
            roi.closed, roi.open, roi.points = [], [], []
            roi.add_loss("is in another frame of reference than the scan, and was not read")
    return rois, get_identity(dataset, frame, series_uids.get(frame, ""))


def _parse_roi(definition: Dataset, drawing: Dataset, roi_type: str | None) -> _Roi:
    name = str(definition.get("ROIName") or f"ROI {definition.ROINumber}")
    color = tuple(float(channel) / 255 for channel in drawing.get("ROIDisplayColor") or ()) or None
    segment = Segment(name, 1, 0, color, {ROI_TYPE: str(roi_type)} if roi_type else {})
    roi = _Roi(segment, str(definition.get("ReferencedFrameOfReferenceUID") or ""))
    for contour in drawing.get("ContourSequence") or ():
        # Parsed from the raw text, because pydicom would make an object of each of a million numbers.
        element = contour.get_item("ContourData")
        if not (text := element is not None and element.value and element.value.strip(b"\0 ")):
            continue
        vertices = np.array(text.split(b"\\"), float).reshape(-1, 3)
        if not np.isfinite(vertices).all():
            raise ValueError("ContourData is not finite")
        geometry = contour.ContourGeometricType
        roi.uses_xor |= geometry == "CLOSEDPLANAR_XOR"
        contours = roi.points if geometry == "POINT" else roi.open if geometry.startswith("OPEN") else roi.closed
        contours.append(vertices)
    return roi


def _collect_points(rois: list[_Roi], path: Path, identity: DicomIdentity) -> Points | None:
    labelled = [(roi.segment.name, position) for roi in rois for contour in roi.points for position in contour]
    if not labelled:
        return None
    labels, positions = zip(*labelled, strict=True)
    return Points(np.array(positions), labels, str(path), identity=identity)


def _fill_contours(roi: _Roi, grid: Grid) -> _Sections | None:
    contours = [grid.to_index(contour)[:, ::-1] for contour in (*roi.closed, *roi.open)]
    extents = np.array([np.ptp(contour, axis=0) for contour in contours])
    axis = int(extents[: len(roi.closed)].max(0).argmin())
    is_planar = extents[:, axis] <= _MAX_PLANE_DEVIATION_VOXELS
    if not is_planar[: len(roi.closed)].all():
        roi.add_loss("was not drawn in the slices of the scan, and was not read", caps_verdict=True)
        return None
    heights = np.array([contour[:, axis].mean() for contour in contours])
    order = np.flatnonzero(is_planar)[np.argsort(heights[is_planar], kind="stable")]
    positions, patches, areas, closed_count = [], [], [], 0
    for plane in np.split(order, np.flatnonzero(np.diff(heights[order]) > SAME_PLANE_VOXELS) + 1):
        # An open contour stands in for a closed one only where its plane has none.
        selected = plane[plane < len(roi.closed)] if plane.min() < len(roi.closed) else plane
        closed_count += int((selected >= len(roi.closed)).sum())
        patch, area = fill_polygons([np.delete(contours[index], axis, 1)[:, ::-1] for index in selected], roi.uses_xor)
        positions.append(heights[selected].mean())
        patches.append(patch)
        areas.append(area)
    if roi.open:
        dropped_count = len(roi.open) - closed_count
        roi.add_loss(
            f"has open contours among its closed ones: {closed_count} were closed and {dropped_count} were skipped"
        )
    return _Sections(roi, axis, np.array(positions), patches, np.array(areas))


def _assign_slabs(
    item: _Sections, all_items: list[_Sections], scan: Volume, identity: DicomIdentity
) -> SectionedSegment:
    """Use the slices of ``scan`` if the contours were drawn on them, and otherwise the spacing of the contours."""
    spacing_mm = scan.grid.spacing[2 - item.axis]
    gaps = [
        gap
        for other in all_items
        for gap, (lower, upper) in zip(np.diff(other.positions), pairwise(other.patches), strict=True)
        if other.axis == item.axis and gap * spacing_mm <= MAX_SLAB_THICKNESS_MM and lower.overlaps_patch(upper)
    ]
    is_same_series = scan.identity is not None and identity.series_uid == scan.identity.series_uid
    if not (gaps or is_same_series) and scan.identity and identity.series_uid:
        item.roi.add_loss("was drawn on another series, whose slice thickness is unknown; that of the scan was used")
    thickness = float(np.quantile(gaps or [1.0], 0.5, method="lower"))
    slabs = infer_slabs(item.positions, item.patches, thickness, spacing_mm)
    if is_same_series and isinstance(scan, DicomVolume) and item.axis == 0:
        slice_positions = scan.grid.to_index([plane.grid.origin for plane in scan.series.slices])[:, 2]
        nearest = np.abs(item.positions[:, None] - slice_positions).argmin(1)
        is_on_slice = np.abs(item.positions - slice_positions[nearest]) <= _SLICE_TOLERANCE_VOXELS
        steps = np.diff(nearest[is_on_slice])
        is_sparse = len(steps) > 1 and steps.min() > 1 and (slabs[1:, 0] <= slabs[:-1, 1] + SAME_PLANE_VOXELS).all()
        if is_sparse:
            item.roi.add_loss("has contours on only some slices; each was extended halfway to the next")
        else:
            slabs[is_on_slice] = get_slice_slabs(slice_positions)[nearest[is_on_slice]]
    return SectionedSegment(item.roi.segment, item.axis, item.patches, slabs)
