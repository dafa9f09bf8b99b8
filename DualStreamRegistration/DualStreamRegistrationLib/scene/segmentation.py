"""Converts between segmentation nodes and `Segmentation`."""

from dataclasses import replace
from typing import Any

import numpy as np
import slicer

from dualstream.core.grid import Grid
from dualstream.core.grid_operations import crop_or_pad, get_nonzero_bounds
from dualstream.core.segmentation import Segment, Segmentation
from dualstream.core.volume import Volume
from dualstream.errors import InputError

from . import mrml
from .mrml import Node

_LABELMAP = "Binary labelmap"
_GEOMETRY = "Reference image geometry"


def read_segmentation(node: Node, scan: Node, name: str, segment_id: str | None = None) -> Segmentation:
    """Copy all segments of ``node``, or one. Each layer keeps its own grid.

    Args:
        node: A segmentation node.
        scan: The volume node on whose grid surfaces are rasterized if ``node`` has no reference geometry.
        name: What error messages call the segmentation.
        segment_id: The only segment to copy.
    """
    source = node.GetSegmentation()
    segment_ids = list(source.GetSegmentIDs()) if segment_id is None else [segment_id]
    if not segment_ids:
        raise InputError(f"{name} has no segments")
    scan_grid = mrml.get_volume_view(scan).grid
    if not source.ContainsRepresentation(_LABELMAP):
        source = _rasterize_segments(source, scan_grid, name)
    layer_indices: dict[int, int] = {}
    layers: list[Volume] = []
    segments = []
    empty_layer = Volume(np.zeros((1, 1, 1), np.uint8), scan_grid.get_subgrid((0, 0, 0), (1, 1, 1)))
    for key in segment_ids:
        segment = source.GetSegment(key)
        layer_index = layer_indices.setdefault(source.GetLayerIndex(key, _LABELMAP), len(layers))
        if layer_index == len(layers):
            view = mrml.get_labelmap_view(segment.GetRepresentation(_LABELMAP)) or empty_layer
            layers.append(replace(view, voxels=view.voxels.copy()))
        segments.append(Segment(segment.GetName() or "", segment.GetLabelValue(), layer_index, segment.GetColor()))
    return Segmentation(tuple(layers), tuple(segments), name=name)


def _rasterize_segments(source: Any, default_grid: Grid, name: str) -> Any:
    """Convert surfaces or planar contours to label maps in a copy, which leaves the user's node unchanged."""
    copy = slicer.vtkSegmentation()
    copy.DeepCopy(source)
    if not copy.GetConversionParameter(_GEOMETRY):
        copy.SetConversionParameter(_GEOMETRY, mrml.serialize_grid(default_grid))
    if not copy.CreateRepresentation(_LABELMAP):
        raise InputError(f"{name} cannot be converted to a binary labelmap; convert it in the Segmentations module")
    return copy


def get_reference_grid(node: Node) -> Grid | None:
    return mrml.deserialize_grid(node.GetSegmentation().GetConversionParameter(_GEOMETRY))


def find_segment_ids(node: Node, id_or_name: str) -> list[str]:
    """Return the ID if it exists, and otherwise the IDs of the segments with that name."""
    source = node.GetSegmentation()
    if source.GetSegment(id_or_name):
        return [id_or_name]
    return [key for key in source.GetSegmentIDs() if source.GetSegment(key).GetName() == id_or_name]


def count_segment_voxels(node: Node) -> list[tuple[str, int]]:
    """Return each segment's name and voxel count."""
    counts = []
    for segment in map(node.GetSegmentation().GetSegment, node.GetSegmentation().GetSegmentIDs()):
        layer = mrml.get_labelmap_view(segment.GetRepresentation(_LABELMAP))
        count = np.count_nonzero(layer.voxels == segment.GetLabelValue()) if layer else 0
        counts.append((segment.GetName(), int(count)))
    return counts


def copy_segment_metadata(node: Node) -> dict[str, Any]:
    """Return each segment by ID, with its name, color and terminology but no voxels."""
    metadata = {}
    for segment_id in node.GetSegmentation().GetSegmentIDs():
        metadata[segment_id] = slicer.vtkSegment()
        metadata[segment_id].DeepCopyMetadata(node.GetSegmentation().GetSegment(segment_id))
    return metadata


def write_segmentation(segmentation: Segmentation, node: Node, metadata: dict[str, Any] | None = None) -> None:
    """Replace the segments of ``node``, and show them as outlines.

    ``metadata`` comes from `copy_segment_metadata`. Without it, names and colors are those of ``segmentation``.
    """
    metadata = metadata or {segment.name: _make_vtk_segment(segment) for segment in segmentation.segments}
    cropped_layers = (crop_or_pad(layer, *get_nonzero_bounds(layer.voxels)) for layer in segmentation.layers)
    images = [mrml.make_labelmap(layer) for layer in cropped_layers]
    node.CreateDefaultDisplayNodes()
    with slicer.util.NodeModify(node):
        target = node.GetSegmentation()
        target.RemoveAllSegments()
        target.SetSourceRepresentationName(_LABELMAP)
        target.SetConversionParameter(_GEOMETRY, mrml.serialize_grid(segmentation.grid))
        for segment, (segment_id, vtk_segment) in zip(segmentation.segments, metadata.items(), strict=True):
            vtk_segment.SetLabelValue(segment.value)
            vtk_segment.AddRepresentation(_LABELMAP, images[segment.layer])
            target.AddSegment(vtk_segment, segment_id)
    node.GetDisplayNode().SetVisibility2DFill(False)
    node.GetDisplayNode().SetSliceIntersectionThickness(2)


def _make_vtk_segment(segment: Segment) -> Any:
    vtk_segment = slicer.vtkSegment()
    vtk_segment.SetName(segment.name)
    vtk_segment.SetColor(segment.display_color)
    return vtk_segment
