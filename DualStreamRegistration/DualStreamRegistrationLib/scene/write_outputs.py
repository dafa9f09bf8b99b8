"""Writes the worker's reply into the scene."""

import base64
import json
import zlib
from collections.abc import Hashable
from typing import Any

import numpy as np
import slicer
import vtk

from dualstream.core.field import Field, Transform
from dualstream.core.guidance import OPPOSITE_SIDE, Side
from dualstream.core.points import Points
from dualstream.core.segmentation import Segmentation, SpatialData
from dualstream.core.volume import Volume
from dualstream.errors import DualStreamError
from dualstream.quality.table import COLUMNS, Row, format_cells
from dualstream.workflows.gate import is_export_allowed

from ..protocol.messages import CarriedData, RegistrationReply
from . import mrml
from .dicom_database import DOSE_ATTRIBUTE
from .mrml import Node
from .parent_transforms import list_parents
from .request import Request
from .result import (
    FIXED_ROLE,
    FORMAT_VERSION,
    MOVING_ROLE,
    OUTPUT_ROLES,
    PREFIX,
    RESULT_ROLE,
    SCAN_ROLE,
    SOURCE_ROLE,
    Result,
)
from .segmentation import copy_segment_metadata, count_segment_voxels, write_segmentation
from .slice_views import MAP_DISPLAYS
from .undo import SceneChanges

_FAILED_SUFFIX = " (failed)"
_CHECKSUM_ATTRIBUTE = PREFIX + "checksum"


class CarriedNode:
    """What the warped copy of a carried node inherits, copied at the start: the user may edit the node meanwhile."""

    def __init__(self, node: Node, data: CarriedData) -> None:
        self.node, self.side, self.is_dose = node, data.side, data.is_dose
        self.metadata: Any = None
        if node.IsA(mrml.SEGMENTATION):
            self.metadata = copy_segment_metadata(node)
        elif node.GetClassName() in mrml.MARKUPS:
            self.metadata = node.NewInstance()
            self.metadata.CopyContent(node)


def write_outputs(request: Request, carried_nodes: list[CarriedNode], reply: RegistrationReply) -> Result:
    """Add ``reply`` to the scene. The warped nodes of a failed run are deferred until `Result.accept`."""
    is_usable = is_export_allowed(reply.report["verdict"], request.accept_failed)
    writer = _OutputWriter(request, carried_nodes, reply, is_usable)
    result = Result(writer.transform)
    writer.write_transforms()
    writer.write_assessment()
    if is_usable:
        writer.write_warped_nodes()
        writer.remove_stale_nodes()
    else:
        result.create_deferred_outputs = writer.write_warped_nodes
    if (previous := request.previous) and request.replace_previous:
        changes, report = writer.changes, result.report
        previous.restore_previous = None

        def restore_previous() -> Result:
            if result.transform.GetScene() is None or result.report != report:
                raise DualStreamError("this result has been deleted or replaced, so it cannot be undone")
            changes.revert_changes()
            return previous

        result.restore_previous = restore_previous
    return result


class _OutputWriter:
    def __init__(
        self, request: Request, carried_nodes: list[CarriedNode], reply: RegistrationReply, is_usable: bool
    ) -> None:
        self._request, self._carried_nodes, self._reply = request, carried_nodes, reply
        self._former_parent = next(iter(list_parents(request.moving, request.moving)), None)
        self._pair_name = f"{request.moving.GetName()} to {request.fixed.GetName()}"
        # A failed run replaces nothing, even once it is accepted: a scan may be under the chosen transform.
        self._chosen_nodes = dict(request.outputs) if is_usable else {}
        self._previous_nodes = _find_replaceable_nodes(request) if is_usable else {}
        self.changes = SceneChanges()
        if request.previous and request.replace_previous:
            for node in (*self._chosen_nodes.values(), *self._previous_nodes.values()):
                self.changes.record_state(node)
        name = self._pair_name + ("" if is_usable else _FAILED_SUFFIX)
        self.transform = self._acquire_node("transform", _get_transform_class(reply.fixed_to_moving), name)

    def write_transforms(self) -> None:
        reply, fixed, moving = self._reply, self._request.fixed, self._request.moving
        _write_transform(reply.fixed_to_moving, self.transform, fixed, moving)
        self.transform.SetAttribute(PREFIX + "format", FORMAT_VERSION)
        self.transform.SetAttribute(PREFIX + "report", json.dumps(reply.report))
        self.transform.SetAttribute(PREFIX + "guidance", base64.b64encode(reply.guidance).decode())
        if self._former_parent is not self.transform:
            mrml.set_references(self.transform, PREFIX + "formerParent", self._former_parent)
        inverse = self._acquire_output("inverse", _get_transform_class(reply.moving_to_fixed))
        _write_transform(reply.moving_to_fixed, inverse, moving, fixed)
        for role, transform in reply.extra_transforms.items():
            _write_transform(transform, self._acquire_output(role, _get_transform_class(transform)), fixed, moving)

    def write_assessment(self) -> None:
        for role, volume in self._reply.maps.items():
            node = self._acquire_output(role, mrml.SCALAR_VOLUME)
            mrml.set_display_range(node, *MAP_DISPLAYS[role])
            mrml.write_volume(volume, node)
        _write_table(self._reply.report["quality"], self._acquire_output("table", "vtkMRMLTableNode", "quality"))
        self._acquire_output("page", "vtkMRMLTextNode", "report").SetText(self._reply.page, vtk.VTK_ENCODING_UTF_8)

    def write_warped_nodes(self) -> None:
        request, reply = self._request, self._reply
        volume = self._acquire_node("volume", mrml.SCALAR_VOLUME, self._make_warped_name(request.moving, "fixed"))
        self._link_output(volume, "volume")
        _write_volume_like(reply.warped, volume, request.moving)
        if reply.translated:
            node = self._acquire_output("translated", mrml.SCALAR_VOLUME, "synthetic MR")
            node.SetDescription("Synthetic: computed from the CT by a network. Not an acquired MR.")
            _write_volume_like(reply.translated, node, None)
        for side, organs in reply.organs.items():
            name = f"{request.get_scan(side).GetName()} organs (automatic)"
            node = self._acquire_node(f"{side}_organs", mrml.SEGMENTATION, name)
            self._link_output(node, f"{side}_organs", side)
            node.SetDescription("Automatic: segmented by a network and not reviewed.")
            node.SetAttribute(PREFIX + "automatic", "true")
            write_segmentation(organs, node)
            node.SetAttribute(_CHECKSUM_ATTRIBUTE, _compute_checksum(node))
        for carried, data in zip(self._carried_nodes, reply.carried, strict=True):
            self._write_carried(carried, data)
        mrml.set_references(self.transform, PREFIX + "original", *(carried.node for carried in self._carried_nodes))
        self.transform.SetAttribute(PREFIX + "usable", "true")

    def remove_stale_nodes(self) -> None:
        """Remove the nodes of the corrected result that were not reused."""
        for role, node in self._previous_nodes.items():
            if role == "transform":
                self.changes.move_children(node, self.transform)
            if not mrml.find_children(node):
                slicer.mrmlScene.RemoveNode(node)

    def _write_carried(self, carried: CarriedNode, data: SpatialData) -> None:
        original = carried.node
        side = OPPOSITE_SIDE[carried.side]
        key = "segmentation" if original.IsA(mrml.SEGMENTATION) and "segmentation" in self._chosen_nodes else original
        node = self._acquire_node(key, original.GetClassName(), self._make_warped_name(original, side))
        self._link_output(node, "carried", side)
        mrml.set_references(node, SOURCE_ROLE, original)
        if isinstance(data, Points):
            mrml.write_control_points(data.positions, carried.metadata)
            node.CopyContent(carried.metadata)
            node.CreateDefaultDisplayNodes()
        elif isinstance(data, Segmentation) and original.IsA(mrml.SEGMENTATION):
            write_segmentation(data, node, carried.metadata)
        else:
            _write_volume_like(data if isinstance(data, Volume) else data.layers[0], node, original)
            node.SetAttribute(DOSE_ATTRIBUTE, "1" if carried.is_dose else None)
        node.SetAttribute(_CHECKSUM_ATTRIBUTE, _compute_checksum(node))

    def _make_warped_name(self, original: Node, side: Side) -> str:
        return f"{original.GetName()} on {self._request.get_scan(side).GetName()}"

    def _acquire_output(self, role: str, class_name: str, title: str | None = None) -> Node:
        node = self._acquire_node(role, class_name, f"{self._pair_name} {title or role.replace('_', ' ')}")
        self._link_output(node, role)
        return node

    def _acquire_node(self, key: Hashable, class_name: str, name: str) -> Node:
        """Return the node that the user chose for ``key``, else the corrected result's, else a new one."""
        node = self._chosen_nodes.pop(key, None) if isinstance(key, str) else None
        if node is None and mrml.is_scene_node(self._previous_nodes.get(key), class_name):
            node = self._previous_nodes.pop(key)
            node.SetName(node.GetName().removesuffix(_FAILED_SUFFIX))
        if node is None:
            return self.changes.add_node(class_name, name)
        # Metadata of the former content would now be wrong, and a parent would move the new content.
        for attribute in node.GetAttributeNames():
            if attribute.startswith((PREFIX, "DICOM.", DOSE_ATTRIBUTE)):
                node.RemoveAttribute(attribute)
        for role in mrml.get_reference_roles(node, (PREFIX, "referenceImageGeometry")):
            node.RemoveNodeReferenceIDs(role)
        if node.IsA("vtkMRMLTransformableNode"):
            mrml.set_parent_transform(node, None)
        return node

    def _link_output(self, node: Node, role: str, side: Side = "fixed") -> None:
        self.transform.AddNodeReferenceID(PREFIX + role, node.GetID())
        mrml.set_references(node, RESULT_ROLE, self.transform)
        mrml.set_references(node, SCAN_ROLE, self._request.get_scan(side))
        if side == "moving":
            mrml.set_parent_transform(node, self._former_parent)


def _find_replaceable_nodes(request: Request) -> dict[Hashable, Node]:
    """Return the corrected result's nodes by role or original, except those that the user has edited or is using."""
    previous = request.previous
    if previous is None or not request.replace_previous:
        return {}
    nodes: dict[Hashable, Node] = {role: getattr(previous, role) for role in ("transform", *OUTPUT_ROLES)}
    nodes |= {node.GetNodeReference(SOURCE_ROLE) or node: node for node in previous.carried}
    in_use = {None, *request.input_nodes, *request.outputs.values(), *list_parents(request.fixed)}
    return {
        key: node
        for key, node in nodes.items()
        if node not in in_use and node.GetAttribute(_CHECKSUM_ATTRIBUTE) == _compute_checksum(node)
    }


def _compute_checksum(node: Node) -> str | None:
    """Summarize what a user can edit of a segmentation or markups node, in a form that survives saving."""
    if node.IsA(mrml.SEGMENTATION):
        content: Any = count_segment_voxels(node)
    elif node.GetClassName() in mrml.MARKUPS:
        content = np.round(list(mrml.read_control_points(node).values()), 2).tolist()
    else:
        return None
    return str(zlib.crc32(json.dumps(content).encode()))


def _get_transform_class(transform: Transform) -> str:
    return mrml.GRID_TRANSFORM if isinstance(transform, Field) else mrml.LINEAR_TRANSFORM


def _write_transform(transform: Transform, node: Node, fixed: Node, moving: Node) -> None:
    mrml.write_transform(transform, node)
    mrml.set_references(node, FIXED_ROLE, fixed)
    mrml.set_references(node, MOVING_ROLE, moving)


def _write_volume_like(volume: Volume, node: Node, original: Node | None) -> None:
    """Fill a volume node, and show it with the window and colors of ``original``."""
    node.CreateDefaultDisplayNodes()
    if display := original and original.GetDisplayNode():
        node.GetDisplayNode().SetAndObserveColorNodeID(display.GetColorNodeID())
        if node.GetClassName() == mrml.SCALAR_VOLUME:
            mrml.set_display_range(
                node, display.GetWindowLevelMin(), display.GetWindowLevelMax(), display.GetColorNodeID()
            )
    node.SetAttribute(PREFIX + "synthetic", "true" if volume.synthetic else None)
    mrml.write_volume(volume, node)


def _write_table(rows: list[Row], node: Node) -> None:
    # Slicer does not escape quotation marks when it saves a table, so one in a segment's name would split its cell.
    cells = [[cell.replace('"', "'") for cell in format_cells(row)] for row in rows]
    with slicer.util.NodeModify(node):
        node.RemoveAllColumns()
        for index, title in enumerate(COLUMNS):
            column = vtk.vtkStringArray()
            column.SetName(title)
            for row in cells:
                column.InsertNextValue(row[index])
            node.AddColumn(column)
        node.SetUseColumnTitleAsColumnHeader(True)
        node.SetLocked(True)
