"""Copies the nodes of a request out of the scene, as a task for the worker.

The copies are named after their role, because a node's name often contains the patient's.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dualstream.core.field import Transform
from dualstream.core.guidance import ABLATION_KINDS, Side
from dualstream.core.points import Points
from dualstream.core.provenance import DicomIdentity
from dualstream.core.segmentation import Segmentation
from dualstream.core.validation import validate_grid_size
from dualstream.core.volume import Volume

from ..protocol.channel import Steps
from ..protocol.messages import CarriedData, NodeData, PreviousData, RegistrationTask
from . import dicom_database, mrml
from .mrml import Node
from .parent_transforms import attach_parents, list_parents, read_world_to_node, transform_to_world
from .request import Request, resolve_path
from .result import PREFIX
from .segmentation import find_segment_ids, read_segmentation
from .sides import find_identity, has_common_reference

_PASSED_OPTIONS = ("fixed_modality", "moving_modality", "allow_different_patients", "target", "tolerances")


def read_volume(node: Node, name: str, parents: list[Node]) -> Steps[NodeData[Volume]]:
    view = mrml.get_volume_view(node, name)
    validate_grid_size(view.grid.shape, name)
    identity, is_synthetic = dicom_database.read_identity(node), bool(node.GetAttribute(PREFIX + "synthetic"))
    volume = replace(view, voxels=view.voxels.copy(), identity=identity, synthetic=is_synthetic)
    yield
    return (yield from attach_parents(volume, [volume.grid], parents))


def read_labels(
    node: Node, scan: Node, name: str, parents: list[Node], segment_id: str | None = None
) -> Steps[NodeData[Segmentation]]:
    """Copy a label map or a segmentation, or only its segment ``segment_id``."""
    if node.IsA(mrml.LABEL_MAP):
        view = mrml.get_volume_view(node, name)
        segmentation = Segmentation.from_label_map(replace(view, voxels=view.voxels.copy()))
    else:
        segmentation = read_segmentation(node, scan, name, segment_id)
    segmentation = replace(segmentation, identity=_find_world_identity(node, scan))
    yield
    return (yield from attach_parents(segmentation, [layer.grid for layer in segmentation.layers], parents))


def read_points(node: Node, name: str, parents: list[Node]) -> Points:
    """Return the defined control points in world coordinates."""
    positions = mrml.read_control_points(node)
    labels = tuple(map(node.GetNthControlPointLabel, positions))
    return Points(transform_to_world(np.reshape(list(positions.values()), (-1, 3)), parents), labels, name)


def read_carried(node: Node, side: Side, scan: Node, parents: list[Node]) -> Steps[CarriedData]:
    """Copy any node that can be carried. It lies on ``scan``, which is on ``side``."""
    if node.GetClassName() in mrml.MARKUPS:
        return CarriedData(NodeData(read_points(node, "the carried points", parents), np.eye(4), np.eye(4)), side)
    if node.GetClassName() != mrml.SCALAR_VOLUME:
        return CarriedData((yield from read_labels(node, scan, "a carried segmentation", parents)), side)
    volume = yield from read_volume(node, "a carried volume", parents)
    identity, units = volume.data.identity, node.GetVoxelValueUnits()
    is_dose = bool((identity and identity.modality == "RTDOSE") or (units and units.GetCodeValue() == "Gy"))
    data = replace(volume.data, identity=identity and _find_world_identity(node, scan))
    return CarriedData(replace(volume, data=data), side, is_dose)


def _find_world_identity(node: Node, scan: Node) -> DicomIdentity | None:
    """Return the identity by which the worker checks that ``node`` belongs to ``scan``."""
    identity = find_identity(node)
    if has_common_reference(node, scan):
        return identity and DicomIdentity(modality=identity.modality)
    # A node that the user has aligned by a transform is no longer in its DICOM frame of reference.
    is_aligned = list_parents(node, scan) != list_parents(scan, scan)
    return replace(identity, frame_of_reference_uid="") if identity and is_aligned else identity


def read_task(request: Request) -> Steps[RegistrationTask]:
    fixed = yield from read_volume(request.fixed, "the fixed scan", list_parents(request.fixed))
    moving = yield from read_volume(request.moving, "the moving scan", list_parents(request.moving, request.moving))
    carried = []
    for node in request.carried:
        side = request.get_carried_side(node)
        parents = _list_parents(request, node, side)
        carried.append((yield from read_carried(node, side, request.get_scan(side), parents)))
    previous = None
    if result := request.previous:
        previous = PreviousData(result.report, result.serialized_guidance, request.keep_guidance)
    return RegistrationTask(
        fixed=fixed,
        moving=moving,
        settings=request.settings,
        carried=carried,
        initial_transforms=(yield from _read_initial_transforms(request, fixed, moving)),
        previous=previous,
        guide_with_contours=request.guide_with_contours,
        optional_outputs=frozenset(name for name in ("translated", "jacobian", "organs") if getattr(request, name)),
        request_options=(yield from _read_request_options(request)),
    )


def read_landmarks(request: Request) -> tuple[Points, Points] | None:
    """Return the fixed and the moving landmarks in world coordinates, without labels: they are paired by index."""
    if not (request.landmarks and mrml.read_control_points(request.landmarks[0])):
        return None
    fixed_node, moving_node = request.landmarks
    fixed = read_points(fixed_node, "the fixed landmarks", list_parents(fixed_node))
    moving = read_points(moving_node, "the moving landmarks", list_parents(moving_node, request.moving))
    return replace(fixed, labels=()), replace(moving, labels=())


def _list_parents(request: Request, node: Node, side: Side) -> list[Node]:
    return list_parents(node, request.moving if side == "moving" else None)


def _read_request_options(request: Request) -> Steps[dict[str, Any]]:
    options = {name: getattr(request, name) for name in _PASSED_OPTIONS}
    if isinstance(request.tolerances, str | Path):
        options["tolerances"] = resolve_path(request.tolerances)
    for kind, (node, segment, side) in request.regions:
        (segment_id,), parents = find_segment_ids(node, segment), _list_parents(request, node, side)
        labels = yield from read_labels(node, request.get_scan(side), f"a {kind!r} region", parents, segment_id)
        options[kind] = (side, labels) if kind in ABLATION_KINDS else [*options.get(kind, ()), (side, labels)]
    if node := request.fixed_segmentation:
        options["fixed_labels"] = yield from read_labels(node, request.fixed, "the fixed contours", list_parents(node))
    if landmarks := read_landmarks(request):
        options["fixed_points"], options["moving_points"] = landmarks
        options["landmarks"] = landmarks if request.guide_with_landmarks else None
    return options


def _read_initial_transforms(
    request: Request, fixed: NodeData[Volume], moving: NodeData[Volume]
) -> Steps[tuple[Transform, ...]]:
    if request.previous:
        parents = [request.previous.transform, *list_parents(request.previous.transform)]
    elif not request.keep_alignment:
        return ()
    elif (parents := list_parents(request.moving)) == list_parents(request.moving, request.moving):
        return (np.eye(4),)
    fixed_corners = transform_to_world(fixed.data.grid.get_corners(), list_parents(request.fixed))
    return (yield from read_world_to_node(parents, fixed_corners)), moving.node_to_world
