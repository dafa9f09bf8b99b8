"""Finds which of the two scans a node belongs to, from what the scene records about it."""

from dualstream.core.guidance import Side
from dualstream.core.provenance import DicomIdentity

from . import dicom_database, mrml
from .mrml import Node
from .result import get_output_scan
from .segmentation import get_reference_grid


def list_reference_nodes(node: Node) -> list[Node]:
    """Return ``node``, the volume that it was drawn on or warped onto, that volume's reference, and so on."""
    nodes: list[Node] = []
    while node is not None and node not in nodes:
        nodes.append(node)
        reference = get_output_scan(node)
        if reference is None and node.IsA(mrml.SEGMENTATION):
            reference = node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole())
        node = reference
    return nodes


def find_identity(node: Node) -> DicomIdentity | None:
    """Return the DICOM identity of ``node`` or, without one, of its nearest reference volume."""
    return next(filter(None, map(dicom_database.read_identity, list_reference_nodes(node))), None)


def find_side(node: Node, fixed: Node | None, moving: Node | None) -> Side | None:
    """Return the scan that ``node`` shares its reference volume, frame of reference or grid with, if only one."""
    if fixed is None or moving is None:
        return None
    scans: dict[Side, Node] = {"fixed": fixed, "moving": moving}
    for has_same_space in (_is_drawn_on, has_common_reference, _has_same_frame, _has_same_grid):
        sides = [side for side, scan in scans.items() if has_same_space(node, scan)]
        if len(sides) == 1:
            return sides[0]
    return None


def _is_drawn_on(node: Node, scan: Node) -> bool:
    return get_output_scan(node) is None and scan in list_reference_nodes(node)[:2]


def has_common_reference(node: Node, scan: Node) -> bool:
    return not set(list_reference_nodes(node)).isdisjoint(list_reference_nodes(scan))


def _has_same_frame(node: Node, scan: Node) -> bool:
    identities = find_identity(node), find_identity(scan)
    frames = [identity and identity.frame_of_reference_uid for identity in identities]
    return all(frames) and frames[0] == frames[1]


def _has_same_grid(node: Node, scan: Node) -> bool:
    grid = None
    if node.IsA(mrml.SEGMENTATION):
        grid = get_reference_grid(node)
    elif node.IsA(mrml.SCALAR_VOLUME) and mrml.has_voxels(node):
        grid = mrml.get_volume_view(node).grid
    return grid is not None and mrml.has_voxels(scan) and grid.matches(mrml.get_volume_view(scan).grid)
