"""Converts an export task into `DicomContent`, in the coordinates of the files wherever the scans are shown."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dualstream.core.field import Field
from dualstream.core.grid import Grid
from dualstream.core.guidance import Side
from dualstream.core.points import Points
from dualstream.core.result import ProgressCallback
from dualstream.core.segmentation import Segmentation
from dualstream.core.volume import Volume
from dualstream.errors import InputError
from dualstream.io.dicom.selection import read_series_headers
from dualstream.io.dicom.series import Series
from dualstream.resampling.points import transform_points
from dualstream.workflows.dicom_export import DicomContent, SourcedVolume, assign_modality, export_dicom
from dualstream.workflows.fingerprint import validate_same_pair

from ..protocol.messages import CarriedData, ExportReply, ExportTask, NodeData
from .parent_transforms import compose_chain, convert_coordinates, convert_to_world, merge_segmentations

# How far a node's slices may be from those of its files.
POSITION_TOLERANCE_MM = 0.5
RESAMPLED_POSITION_TOLERANCE_MM = 1.5
MATRIX_TOLERANCE = 1e-2
EXPORT_PROGRESS = 0.3


@dataclass(frozen=True)
class _ScanFiles:
    series: Series | None
    is_in_world: bool
    """Whether the files' coordinates are the world's rather than the node's."""


def run_export_task(task: ExportTask, progress: ProgressCallback) -> ExportReply:
    progress("export", EXPORT_PROGRESS)
    fixed, moving, identity = task.fixed, task.moving, np.eye(4)
    remedy = "it has been moved or replaced since the registration, so register again"
    validate_same_pair(task.report, convert_to_world(fixed), convert_to_world(moving), remedy)
    fixed_files = _match_files(fixed, task.fixed_files, "fixed")
    moving_files = _match_files(moving, task.moving_files, "moving")
    assert fixed_files.series
    to_world, from_world = (identity,) * 2 if fixed_files.is_in_world else (fixed.node_to_world, fixed.world_to_node)
    if isinstance(to_world, Field):
        raise InputError("the fixed scan is under a non-linear transform, so the result does not fit its series")
    to_files, from_files = (moving.node_to_world, moving.world_to_node) if moving_files.is_in_world else (identity,) * 2
    corners = transform_points(task.warped.grid.get_corners(), from_world)
    rigid: Any = None
    if "rigid" in task.report:
        world_rigid = np.array(task.report["rigid"]["matrix"])
        rigid = compose_chain(
            corners, to_world, world_rigid, identity if moving_files.is_in_world else moving.world_to_node
        )
        if not isinstance(task.fixed_to_moving, Field):
            expected: Any = compose_chain(corners, world_rigid, moving.world_to_node)
            if isinstance(expected, Field) or not np.allclose(task.fixed_to_moving, expected, atol=MATRIX_TOLERANCE):
                raise InputError("the transform has been inverted or edited; register again")
    is_rigid = task.report["preset"] == "rigid" and isinstance(rigid, np.ndarray)
    fixed_items = [
        (item, convert_coordinates(convert_to_world(item.node, item.is_dose), from_world, to_world))
        for item in task.carried
        if item.side == "fixed"
    ]
    moving_items = [
        (item, convert_coordinates(convert_to_world(item.node), to_files, from_files, item.is_dose))
        for item in task.carried
        if item.side == "moving"
    ]
    content = replace(
        _collect_content(fixed_items),
        fixed_to_moving=rigid if is_rigid else compose_chain(corners, to_world, task.fixed_to_moving, to_files),
        rigid_matrix=rigid if isinstance(rigid, np.ndarray) else None,
        warped=assign_modality(
            convert_coordinates(task.warped, from_world, to_world), moving.data, task.report["modalities"]["moving"]
        ),
        on_moving=_collect_content(moving_items),
    )
    paths, losses = export_dicom(
        task.output_directory,
        fixed_files.series,
        moving_files.series,
        content,
        verdict_level=task.report["verdict"],
        export_failed=task.export_failed,
        overwrite=task.overwrite,
    )
    messages = [loss.message for loss in losses]
    if moving_items and moving_files.series is None:
        messages.append("What was carried onto the moving scan was not exported, because that scan is not from DICOM.")
    return ExportReply(paths, list(dict.fromkeys(messages)))


def _collect_content(items: list[tuple[CarriedData, Any]]) -> DicomContent:
    """Put all segments and points into one structure set; each dose and image becomes a series of its own."""
    segmentations = [data for _, data in items if isinstance(data, Segmentation)]
    segmentation = merge_segmentations(segmentations) if segmentations else None
    if point_lists := [data for _, data in items if isinstance(data, Points)]:
        labels = tuple(label for points in point_lists for label in points.labels)
        points = Points(np.concatenate([points.positions for points in point_lists]), labels)
        empty_layer = Volume(np.zeros((1, 1, 1), np.uint8), Grid((1, 1, 1), np.eye(4)))
        segmentation = replace(segmentation or Segmentation((empty_layer,), ()), points=points)
    volumes = [
        (item.is_dose, SourcedVolume(data, _read_series(item.source_files)))
        for item, data in items
        if isinstance(data, Volume)
    ]
    return DicomContent(
        segmentation=segmentation,
        write_seg=bool(segmentations),
        doses=tuple(volume for is_dose, volume in volumes if is_dose),
        images=tuple(volume for is_dose, volume in volumes if not is_dose),
    )


def _read_series(files: tuple[Path, ...]) -> Series | None:
    return read_series_headers(files) if files else None


def _match_files(scan: NodeData[Volume], files: tuple[Path, ...], side: Side) -> _ScanFiles:
    """Find whether the slices of ``scan`` lie where its files say in node or in world coordinates.

    Slicer loads a tilted or unevenly spaced series as a regular stack under a transform that restores its geometry.
    """
    if (series := _read_series(files)) is None:
        return _ScanFiles(None, is_in_world=False)
    grid = scan.data.grid
    corner_indices = np.array([(0, 0, 0), (grid.shape[2] - 1, 0, 0), (0, grid.shape[1] - 1, 0)])
    expected = np.array([dicom_slice.grid.to_world(corner_indices) for dicom_slice in series.slices])
    node_points = np.array([grid.to_world(np.add(corner_indices, (0, 0, k))) for k in range(grid.shape[0])])
    for transform in (np.eye(4), scan.node_to_world) if node_points.shape == expected.shape else ():
        points = transform_points(node_points, transform)
        distance_mm = min(np.abs(points - expected).max(), np.abs(points - expected[::-1]).max())
        if distance_mm <= (RESAMPLED_POSITION_TOLERANCE_MM if isinstance(transform, Field) else POSITION_TOLERANCE_MM):
            return _ScanFiles(series, is_in_world=transform is scan.node_to_world)
    raise InputError(
        f"the {side} scan does not lie where its DICOM files say: it was moved, cropped or resampled after loading; "
        "load it again and register again"
    )
