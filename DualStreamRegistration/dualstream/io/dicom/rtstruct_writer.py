"""Writes a segmentation as an RT structure set on the slices of a series."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import RTStructureSetStorage

from ...core.grid_operations import get_index_bounds
from ...core.provenance import DataLoss
from ...core.segmentation import Segment, Segmentation
from ...core.volume import Volume
from ...resampling.volumes import resample_volume
from .contours import trace_polygons
from .dataset import (
    PRODUCT,
    format_long_string,
    make_image_reference,
    make_image_references,
    make_item,
    make_series_dataset,
    set_attributes,
    write_dataset,
)
from .rtstruct_reader import MAX_VOLUME_ERROR, ROI_TYPE
from .series import Series
from .slabs import get_slice_slabs

_STUDY_SOP_CLASS = "1.2.840.10008.3.1.2.3.1"
_UNBOUNDED_TYPES = ("EXTERNAL", "SUPPORT")
"""The body outline and the couch end with their scan, so truncating them does not cap the verdict."""
_POINT_COLOR = (1.0, 1.0, 0.0)


def find_truncated_segments(segmentation: Segmentation, reference: Series) -> tuple[DataLoss, ...]:
    """The segments that extend beyond the first or last slice of ``reference``, where an RTSTRUCT has no contours."""
    losses = []
    for segment in segmentation.segments:
        if excess_ml := _compute_excess_ml(segmentation.get_cropped_mask(segment), reference):
            message = (
                f"The RTSTRUCT lacks {excess_ml:.3g} ml of the {segmentation.compute_volume_ml(segment):.3g} ml of "
                f"{segment.name!r}, which extends beyond the slices of the series."
            )
            losses.append(DataLoss(message, segment.name, segment.details.get(ROI_TYPE) not in _UNBOUNDED_TYPES))
    return tuple(losses)


def write_rtstruct(segmentation: Segmentation, reference: Series, path: Path) -> tuple[DataLoss, ...]:
    """Write the segments and points of ``segmentation``, on any grid in the frame of ``reference``.

    Returns the segments that the slices of ``reference`` truncate or cannot resolve.
    """
    origin = "Automatic" if segmentation.is_automatic else "Warped"
    dataset = make_series_dataset(reference, RTStructureSetStorage, "RTSTRUCT", 9002, f"{origin} contours")
    series = make_item(
        SeriesInstanceUID=reference.identity.series_uid, ContourImageSequence=make_image_references(reference)
    )
    study = make_item(
        ReferencedSOPClassUID=_STUDY_SOP_CLASS,
        ReferencedSOPInstanceUID=dataset.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    frame = make_item(FrameOfReferenceUID=dataset.FrameOfReferenceUID, RTReferencedStudySequence=[study])
    set_attributes(
        dataset,
        OperatorsName="",
        StructureSetLabel=origin,
        StructureSetDate=dataset.SeriesDate,
        StructureSetTime=dataset.SeriesTime,
        ReferencedFrameOfReferenceSequence=[frame],
        StructureSetROISequence=[],
        ROIContourSequence=[],
        RTROIObservationsSequence=[],
        ApprovalStatus="UNAPPROVED",
    )
    losses = list(find_truncated_segments(segmentation, reference))
    truncated_names = {loss.structure for loss in losses}
    for segment in segmentation.segments:
        mask = segmentation.get_cropped_mask(segment)
        sections = list(_iter_sections(mask, reference))
        _add_roi(dataset, segment, [contour for contours, _ in sections for contour in contours])
        actual_ml, expected_ml = sum(volume_ml for _, volume_ml in sections), segmentation.compute_volume_ml(segment)
        if segment.name in truncated_names:
            dataset.StructureSetROISequence[-1].ROIDescription = "INCOMPLETE: part of it lies outside these slices"
        elif abs(actual_ml - expected_ml) > MAX_VOLUME_ERROR * expected_ml:
            message = (
                f"The RTSTRUCT holds {actual_ml:.2g} ml for the {expected_ml:.2g} ml of {segment.name!r}, "
                "which is small relative to the voxels of the series."
            )
            losses.append(DataLoss(message, segment.name))
    if points := segmentation.points:
        for index, position in enumerate(points.positions):
            name = (points.labels and points.labels[index]) or f"Point {index + 1}"
            marker = Segment(name, 0, 0, _POINT_COLOR, {ROI_TYPE: "MARKER"})
            _add_roi(dataset, marker, [_make_contour(position[None], "POINT")])
    write_dataset(dataset, path, (item.ROIName for item in dataset.StructureSetROISequence))
    return tuple(losses)


def _compute_excess_ml(mask: Volume, reference: Series) -> float:
    slabs = get_slice_slabs(reference.positions_mm)
    steps, origin = reference.normal @ mask.grid.index_to_world[:3, :3], reference.normal @ mask.grid.origin
    in_plane = origin + np.add.outer(steps[1] * np.arange(mask.grid.shape[1]), steps[0] * np.arange(mask.grid.shape[2]))
    lowest, highest, count = in_plane.min(), in_plane.max(), 0
    for index, plane in enumerate(mask.voxels):
        start, stop = slabs[0, 0] - index * steps[2], slabs[-1, 1] - index * steps[2]
        if lowest < start or highest > stop:
            count += int(np.count_nonzero(plane[(in_plane < start) | (in_plane > stop)]))
    return count * mask.grid.voxel_volume / 1000


def _iter_sections(mask: Volume, reference: Series) -> Iterator[tuple[list[Dataset], float]]:
    """Yield the contours of ``mask`` in each slice, also beyond the image's edges, and their slab's volume in ml."""
    corners, thicknesses = mask.grid.get_corners(), np.diff(get_slice_slabs(reference.positions_mm))[:, 0]
    heights = corners @ reference.normal
    for index in np.flatnonzero((reference.positions_mm >= heights.min()) & (reference.positions_mm <= heights.max())):
        item = reference.slices[index]
        start, stop = get_index_bounds(item.grid, corners)
        grid = item.grid.get_subgrid((0, *start[1:]), (1, *stop[1:]))
        section = resample_volume(mask, grid, nearest=True).voxels[0]
        if pixel_count := np.count_nonzero(section):
            contours = [
                _make_contour(polygon @ grid.index_to_world[:3, :2].T + grid.origin, "CLOSED_PLANAR")
                for polygon in trace_polygons(section)
            ]
            for contour in contours:
                contour.ContourImageSequence = [make_image_reference(item)]
            yield contours, pixel_count * grid.voxel_volume * thicknesses[index] / 1000


def _make_contour(vertices: np.ndarray, geometric_type: str) -> Dataset:
    contour = make_item(ContourGeometricType=geometric_type, NumberOfContourPoints=len(vertices))
    text = (b"%.4f\\" * vertices.size % tuple(vertices.ravel().tolist()))[:-1]
    # Implicit VR stores no type, so declaring the text as bytes keeps pydicom from parsing it.
    contour.add_new("ContourData", "OB", text + b" " * (len(text) % 2))
    return contour


def _add_roi(dataset: Dataset, segment: Segment, contours: list[Dataset]) -> None:
    number = len(dataset.StructureSetROISequence) + 1
    dataset.StructureSetROISequence.append(
        make_item(
            ROINumber=number,
            ReferencedFrameOfReferenceUID=dataset.FrameOfReferenceUID,
            ROIName=format_long_string(segment.name),
            ROIGenerationAlgorithm="AUTOMATIC",
            ROIGenerationDescription=f"{dataset.StructureSetLabel} contour from {PRODUCT}",
        )
    )
    drawing = make_item(
        ReferencedROINumber=number, ROIDisplayColor=[round(255 * value) for value in segment.display_color]
    )
    if contours:
        drawing.ContourSequence = contours
    dataset.ROIContourSequence.append(drawing)
    dataset.RTROIObservationsSequence.append(
        make_item(
            ObservationNumber=number,
            ReferencedROINumber=number,
            ROIInterpreter="",
            RTROIInterpretedType=segment.details.get(ROI_TYPE, ""),
        )
    )
