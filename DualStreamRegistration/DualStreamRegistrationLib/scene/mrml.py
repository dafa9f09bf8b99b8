"""Converts between MRML nodes, which are in RAS, and the core types, which are in LPS. No other module handles RAS."""

from typing import Any

import numpy as np
import slicer
import vtk
from numpy.typing import ArrayLike
from vtk.util import numpy_support

from dualstream.core.field import Field, Transform
from dualstream.core.grid import Grid
from dualstream.core.volume import Volume

type Node = Any
"""Any MRML node: VTK's wrappers have no type annotations."""

SCALAR_VOLUME, LABEL_MAP = "vtkMRMLScalarVolumeNode", "vtkMRMLLabelMapVolumeNode"
SEGMENTATION = "vtkMRMLSegmentationNode"
GRID_TRANSFORM, LINEAR_TRANSFORM = "vtkMRMLGridTransformNode", "vtkMRMLLinearTransformNode"
MARKUPS = tuple(f"vtkMRMLMarkups{kind}Node" for kind in ("Fiducial", "Line", "Angle", "Curve", "ClosedCurve"))

_RAS_LPS_MATRIX = np.diag([-1.0, -1.0, 1.0, 1.0])
_RAS_LPS_SIGNS = np.array([-1, -1, 1], np.int8)


def convert_ras_lps(points: ArrayLike) -> np.ndarray:
    """Convert points or vectors ``(..., 3)`` from RAS to LPS, or back."""
    return np.asarray(points) * _RAS_LPS_SIGNS


def is_scene_node(node: object, *class_names: str) -> bool:
    """Whether ``node`` is in the scene and of one of these classes exactly: a label map is also a scalar volume."""
    return isinstance(node, slicer.vtkMRMLNode) and node.GetScene() is not None and node.GetClassName() in class_names


def has_voxels(node: Node) -> bool:
    return node.GetImageData() is not None and node.GetImageData().GetPointData().GetScalars() is not None


def add_node(class_name: str, name: str) -> Node:
    return slicer.mrmlScene.AddNewNodeByClass(class_name, slicer.mrmlScene.GenerateUniqueName(name))


def get_references(node: Node, role: str) -> list[Node]:
    references = (node.GetNthNodeReference(role, index) for index in range(node.GetNumberOfNodeReferences(role)))
    return [reference for reference in references if reference is not None]


def set_references(node: Node, role: str, *references: Node | None) -> None:
    """Replace the references of ``role``, skipping ``None`` and nodes that have left the scene."""
    node.RemoveNodeReferenceIDs(role)
    for reference in references:
        if reference is not None and reference.GetScene() is not None:
            node.AddNodeReferenceID(role, reference.GetID())


def get_reference_roles(node: Node, prefixes: str | tuple[str, ...]) -> list[str]:
    roles = map(node.GetNthNodeReferenceRole, range(node.GetNumberOfNodeReferenceRoles()))
    return [role for role in roles if role.startswith(prefixes)]


def set_parent_transform(node: Node, transform: Node | None) -> None:
    node.SetAndObserveTransformNodeID(transform.GetID() if transform else None)


def find_children(transform: Node) -> list[Node]:
    """Return the nodes that are directly under ``transform``."""
    nodes = slicer.util.getNodesByClass("vtkMRMLTransformableNode")
    return [node for node in nodes if node.GetParentTransformNode() is transform]


def get_volume_view(node: Node, name: str = "image") -> Volume:
    """Return a scalar volume in node coordinates. The voxels share the node's memory."""
    return Volume(*_get_voxel_view(node.GetImageData(), node.GetIJKToRASMatrix), name=name)


def get_labelmap_view(image: Any) -> Volume | None:
    """Return one layer of a segmentation, sharing its memory, or ``None`` if it has no voxels."""
    if image is None or image.IsEmpty() or image.GetPointData().GetScalars() is None:
        return None
    return Volume(*_get_voxel_view(image, image.GetImageToWorldMatrix))


def _get_voxel_view(image: Any, fill_ijk_to_ras: Any) -> tuple[np.ndarray, Grid]:
    matrix = vtk.vtkMatrix4x4()
    fill_ijk_to_ras(matrix)
    grid = _make_grid(matrix, image.GetExtent())
    return numpy_support.vtk_to_numpy(image.GetPointData().GetScalars()).reshape(grid.shape), grid


def _make_grid(ijk_to_ras: Any, extent: ArrayLike) -> Grid:
    """VTK's ``extent`` is inclusive and need not start at zero."""
    first, last = np.reshape(extent, (3, 2))[::-1].T
    return Grid((1, 1, 1), _RAS_LPS_MATRIX @ slicer.util.arrayFromVTKMatrix(ijk_to_ras)).get_subgrid(first, last + 1)


def _make_ijk_to_ras(grid: Grid) -> Any:
    return slicer.util.vtkMatrixFromArray(_RAS_LPS_MATRIX @ grid.index_to_world)


def _make_image(voxels: np.ndarray, image_class: Any = vtk.vtkImageData) -> Any:
    image = image_class()
    image.SetDimensions(voxels.shape[2::-1])
    values = voxels.reshape(image.GetNumberOfPoints(), -1)
    image.GetPointData().SetScalars(numpy_support.numpy_to_vtk(values, deep=True))
    return image


def write_volume(volume: Volume, node: Node) -> None:
    with slicer.util.NodeModify(node):
        node.SetIJKToRASMatrix(_make_ijk_to_ras(volume.grid))
        node.SetAndObserveImageData(_make_image(volume.voxels))
    node.CreateDefaultDisplayNodes()


def set_display_range(node: Node, low: float, high: float, color_node_id: str) -> None:
    """Show the values from ``low`` to ``high`` of a scalar volume with a color table."""
    node.CreateDefaultDisplayNodes()
    display = node.GetDisplayNode()
    with slicer.util.NodeModify(display):
        display.AutoWindowLevelOff()
        display.SetWindowLevelMinMax(low, high)
        display.SetAndObserveColorNodeID(color_node_id)


def make_labelmap(layer: Volume) -> Any:
    image = _make_image(layer.voxels, slicer.vtkOrientedImageData)
    image.SetImageToWorldMatrix(_make_ijk_to_ras(layer.grid))
    return image


def serialize_grid(grid: Grid) -> str:
    """Return ``grid`` as a segmentation stores its reference geometry."""
    extent = [bound for size in grid.shape[::-1] for bound in (0, size - 1)]
    return slicer.vtkSegmentationConverter.SerializeImageGeometry(_make_ijk_to_ras(grid), extent)


def deserialize_grid(text: str) -> Grid | None:
    matrix, extent = vtk.vtkMatrix4x4(), [0] * 6
    is_valid = text and slicer.vtkSegmentationConverter.DeserializeImageGeometry(text, matrix, extent)
    return _make_grid(matrix, extent) if is_valid and min(np.diff(extent)[::2]) >= 0 else None


def make_vtk_transform(transform: Transform) -> Any:
    if not isinstance(transform, Field):
        linear = vtk.vtkTransform()
        linear.SetMatrix(slicer.util.vtkMatrixFromArray(_RAS_LPS_MATRIX @ transform @ _RAS_LPS_MATRIX))
        return linear
    image = _make_image(convert_ras_lps(transform.vectors))
    image.SetSpacing(transform.grid.spacing)
    image.SetOrigin(convert_ras_lps(transform.grid.origin))
    direction = np.eye(4)
    direction[:3, :3] = transform.grid.direction
    grid_transform = slicer.vtkOrientedGridTransform()
    grid_transform.SetDisplacementGridData(image)
    grid_transform.SetGridDirectionMatrix(slicer.util.vtkMatrixFromArray(_RAS_LPS_MATRIX @ direction))
    return grid_transform


def write_transform(transform: Transform, node: Node) -> None:
    """Make ``node`` show, at each point ``p``, what its children have at ``transform(p)``."""
    node.SetAndObserveTransformFromParent(make_vtk_transform(transform))


def read_transform(node: Node) -> Transform | None:
    """Return what `write_transform` wrote, or ``None`` if the node holds an inverted field or another transform."""
    transform = node.GetTransformFromParent()
    if not transform.IsA("vtkOrientedGridTransform"):
        return get_linear_matrix(transform)
    transform.Update()
    image = transform.GetDisplacementGrid()
    if transform.GetInverseFlag() or image is None:
        return None
    vectors = slicer.util.arrayFromGridTransform(node)
    direction = (_RAS_LPS_MATRIX @ slicer.util.arrayFromVTKMatrix(transform.GetGridDirectionMatrix()))[:3, :3]
    grid = Grid.from_parts(vectors.shape[:3], image.GetSpacing(), convert_ras_lps(image.GetOrigin()), direction)
    return Field(convert_ras_lps(vectors), grid)


def get_linear_matrix(transform: Any) -> np.ndarray | None:
    """Return the 4x4 matrix of a VTK transform, or ``None`` if it is not linear."""
    linear = vtk.vtkTransform()
    if not slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(transform, linear):
        return None
    return _RAS_LPS_MATRIX @ slicer.util.arrayFromVTKMatrix(linear.GetMatrix()) @ _RAS_LPS_MATRIX


def transform_points(transform: Any, points: np.ndarray) -> np.ndarray:
    """Map ``points`` ``(..., 3)`` through a VTK transform."""
    source, target = vtk.vtkPoints(), vtk.vtkPoints()
    source.SetData(numpy_support.numpy_to_vtk(convert_ras_lps(points).reshape(-1, 3).astype(np.float64), deep=True))
    target.SetDataTypeToDouble()
    transform.TransformPoints(source, target)
    return convert_ras_lps(numpy_support.vtk_to_numpy(target.GetData())).reshape(points.shape)


def read_control_points(node: Node) -> dict[int, np.ndarray]:
    """Return the defined control points of a markups node by index, in node coordinates."""
    return {
        index: convert_ras_lps(tuple(node.GetNthControlPointPositionVector(index)))
        for index in range(node.GetNumberOfControlPoints())
        if node.GetNthControlPointPositionStatus(index) == node.PositionDefined
    }


def write_control_points(positions: np.ndarray, node: Node) -> None:
    """Move the defined control points of ``node`` to ``positions`` ``(n, 3)``."""
    for index, position in zip(read_control_points(node), positions, strict=True):
        node.SetNthControlPointPosition(index, *convert_ras_lps(position))


def center_slice_views(point: ArrayLike) -> None:
    mode = slicer.vtkMRMLSliceNode.CenteredJumpSlice
    slicer.vtkMRMLSliceNode.JumpAllSlices(slicer.mrmlScene, *convert_ras_lps(point), mode)
