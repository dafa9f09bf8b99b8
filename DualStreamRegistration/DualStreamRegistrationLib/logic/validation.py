"""Validates a request's nodes. It reads no voxels, so the panel can call it after every change.

The content of the scans, their DICOM identity and the guidance are validated by ``dualstream.workflows``.
Messages call nodes by their role, because a node's name often contains the patient's.
"""

import numpy as np
import slicer

from dualstream.core.guidance import Side
from dualstream.errors import InputError

from ..scene import mrml
from ..scene.mrml import Node, is_scene_node
from ..scene.parent_transforms import list_parents, transform_to_world
from ..scene.read_inputs import read_landmarks
from ..scene.request import Request
from ..scene.result import find_latest_result, get_owning_result
from ..scene.segmentation import find_segment_ids
from ..scene.sides import find_side

CARRIED_CLASSES = (mrml.SEGMENTATION, mrml.SCALAR_VOLUME, mrml.LABEL_MAP, *mrml.MARKUPS)
OUTPUT_CLASSES = {
    "transform": mrml.GRID_TRANSFORM,
    "inverse": mrml.GRID_TRANSFORM,
    "volume": mrml.SCALAR_VOLUME,
    "segmentation": mrml.SEGMENTATION,
}
LANDMARK_SPACE_TOLERANCE_MM = 2.0
"""By how much a moving landmark may be nearer to its fixed partner than to that partner's registered position."""


def validate_request(request: Request) -> None:
    """Raise `InputError` for the first fault of ``request``."""
    validate_scan_node(request.fixed, "the fixed scan")
    validate_scan_node(request.moving, "the moving scan")
    if request.fixed is request.moving:
        raise InputError("the fixed and the moving scan are the same node")
    if request.previous and (request.previous.fixed, request.previous.moving) != (request.fixed, request.moving):
        raise InputError("this result belongs to another pair of scans", parameter="previous")
    for node in request.carried:
        _validate_carried(node, request)
    _validate_fixed_contours(request)
    _validate_landmarks(request)
    _validate_regions(request)
    validate_outputs(request)


def validate_scan_node(node: Node, name: str) -> None:
    if is_scene_node(node, mrml.LABEL_MAP):
        raise InputError(f"{name} is a label map; choose the CT or MR itself")
    if not is_scene_node(node, mrml.SCALAR_VOLUME):
        raise InputError(f"{name} must be a scalar volume node in the scene")
    _validate_voxels(node, name)


def _validate_voxels(node: Node, name: str) -> None:
    if not mrml.has_voxels(node):
        raise InputError(f"{name} has no voxels")
    if (count := node.GetImageData().GetNumberOfScalarComponents()) != 1:
        raise InputError(f"{name} has {count} components per voxel; convert it to a scalar volume")


def _validate_carried(node: Node, request: Request) -> None:
    if not is_scene_node(node, *CARRIED_CLASSES):
        raise InputError("only segmentations, scalar volumes, label maps, points, lines and curves can be carried")
    if node.IsA(mrml.SCALAR_VOLUME):
        _validate_voxels(node, "a carried volume")
    is_from_fixed = node in request.carry_from_fixed
    if is_from_fixed and node in (request.segmentation, *request.carry):
        raise InputError("a node is carried from both scans; choose the one that it belongs to")
    if not is_from_fixed and node in (request.fixed, (request.landmarks or [None])[0]):
        raise InputError("a carried node belongs to the fixed scan; move it to `carry_from_fixed`")
    result = get_owning_result(node)
    is_warped_copy = result and (result.fixed, result.moving) == (request.fixed, request.moving)
    if is_warped_copy and request.get_carried_side(node) != ("fixed" if is_from_fixed else "moving"):
        raise InputError("a carried node has been warped onto the other scan already; carry its original instead")


def _validate_fixed_contours(request: Request) -> None:
    node, parameter = request.fixed_segmentation, "fixed_segmentation"
    if node is None:
        return
    if not is_scene_node(node, mrml.SEGMENTATION, mrml.LABEL_MAP):
        raise InputError("this must be a segmentation or a label map in the scene", parameter=parameter)
    if get_owning_result(node):
        raise InputError(
            "these contours are the output of a registration, so they cannot score one; "
            "choose contours that were drawn on the fixed scan",
            parameter=parameter,
        )
    if node in request.carried and request.get_carried_side(node) == "moving":
        raise InputError("these contours are also carried from the moving scan", parameter=parameter)
    _validate_side(node, "fixed", request, parameter)


def _validate_side(node: Node, side: Side, request: Request, parameter: str) -> None:
    if (found_side := find_side(node, request.fixed, request.moving)) not in (None, side):
        raise InputError(
            f"this node is given for the {side} scan, but its reference volume, frame of reference or grid is that of "
            f"the {found_side} scan",
            parameter=parameter,
        )


def _validate_landmarks(request: Request) -> None:
    if not (nodes := request.landmarks):
        return
    if len(nodes) != 2 or not all(is_scene_node(node, *mrml.MARKUPS) for node in nodes):
        raise InputError("give two point lists, one on each scan", parameter="landmarks")
    if nodes[0] is nodes[1]:
        raise InputError("the fixed and the moving landmarks are the same list")
    fixed_indices, moving_indices = (list(mrml.read_control_points(node)) for node in nodes)
    if fixed_indices != moving_indices:
        raise InputError(
            f"landmarks are paired in order, but the lists differ: {len(fixed_indices)} placed on the fixed scan, "
            f"{len(moving_indices)} on the moving scan"
        )
    _validate_side(nodes[0], "fixed", request, "landmarks")
    _validate_side(nodes[1], "moving", request, "landmarks")
    sides = [[_find_clicked_side(node, index, request) for index in fixed_indices] for node in nodes]
    if ("moving", "fixed") in zip(*sides, strict=True):
        raise InputError("the fixed landmarks were placed on the moving scan and the reverse; swap the two lists")
    for row in _find_landmarks_in_fixed_space(request):
        if sides[1][row] == "fixed":
            raise InputError(
                f"moving landmark {moving_indices[row] + 1} was placed on the fixed or the warped scan, not on the "
                "original moving scan; delete it and add it with Place"
            )


def _find_clicked_side(node: Node, index: int, request: Request) -> Side | None:
    """Slicer associates a control point with the background volume of the view in which it was placed."""
    volume = slicer.mrmlScene.GetNodeByID(node.GetNthControlPointAssociatedNodeID(index) or "none")
    return volume and find_side(volume, request.fixed, request.moving)


def _find_landmarks_in_fixed_space(request: Request) -> list[int]:
    """Return the rows of moving landmarks that agree with an existing result only if taken as fixed coordinates."""
    result, landmarks = request.previous or find_latest_result(request.fixed, request.moving), read_landmarks(request)
    if not (result and landmarks and request.landmarks):
        return []
    if list_parents(request.landmarks[1]) != list_parents(request.landmarks[1], request.moving):
        return []  # The list is under the result, so Slicer has mapped each click onto the original scan.
    fixed, moving = (points.positions for points in landmarks)
    registered = mrml.transform_points(result.transform.GetTransformFromParent(), fixed)
    registered = transform_to_world(registered, list_parents(request.moving, request.moving))
    excess_mm = np.linalg.norm(moving - registered, axis=1) - np.linalg.norm(moving - fixed, axis=1)
    return np.flatnonzero(excess_mm > LANDMARK_SPACE_TOLERANCE_MM).tolist()


def _validate_regions(request: Request) -> None:
    for kind, region in request.regions:
        is_triple = isinstance(region, tuple | list) and len(region) == 3
        if not (is_triple and is_scene_node(region[0], mrml.SEGMENTATION) and region[2] in ("fixed", "moving")):
            raise InputError("a region is a segmentation node, a segment, and 'fixed' or 'moving'", parameter=kind)
        node, segment, side = region
        if (count := len(find_segment_ids(node, segment))) != 1:
            cause = f"{count} segments have this name; give the ID" if count else "the segment is not in its node"
            raise InputError(cause, parameter=kind)
        _validate_side(node, side, request, kind)


def validate_outputs(request: Request) -> None:
    input_parents = [parent for node in request.input_nodes for parent in list_parents(node)]
    for role, node in request.outputs.items():
        if role not in OUTPUT_CLASSES:
            raise InputError(f"there is no output {role!r}; choose from {', '.join(OUTPUT_CLASSES)}")
        class_names = [OUTPUT_CLASSES[role]]
        if class_names == [mrml.GRID_TRANSFORM] and request.preset == "rigid":
            class_names.append(mrml.LINEAR_TRANSFORM)
        if not is_scene_node(node, *class_names):
            raise InputError(f"the output {role} must be a {' or '.join(class_names)} in the scene")
        if node in request.input_nodes or list(request.outputs.values()).count(node) > 1:
            raise InputError(f"the output {role} is also an input or another output; choose a new node")
        # The result includes the transform that the moving scan is directly under, so it may replace that one.
        is_replaceable = role == "transform" and node is request.moving.GetParentTransformNode()
        if node in input_parents and (not is_replaceable or node in list_parents(request.fixed)):
            raise InputError(f"an input is under the output {role}; choose a new node")
