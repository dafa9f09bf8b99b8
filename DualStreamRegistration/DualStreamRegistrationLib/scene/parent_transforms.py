"""A node's parent transforms, as matrices or fields that the worker can apply."""

from typing import Any

import numpy as np
import vtk

from dualstream.core.field import Field, Transform
from dualstream.core.grid import Grid

from ..protocol.channel import Steps
from ..protocol.messages import NodeData
from . import mrml
from .mrml import Node
from .result import Result, get_owning_result

# A non-linear transform is sampled on a grid with these limits.
MIN_SPACING_MM = 3.0
MARGIN_MM = 12.0
MAX_POINT_COUNT = 400_000
POINTS_PER_STEP = 2000


def list_parents(node: Node, moving: Node | None = None) -> list[Node]:
    """Return the transforms above ``node``, nearest first.

    With ``moving``, a transform of an earlier result for that scan counts as not applied, so that nothing is warped
    twice. It is replaced by the transform that the scan was under when that result was computed.
    """
    parents: list[Node] = []
    parent, is_replaced = node.GetParentTransformNode(), False
    while parent:
        result = _get_applied_result(parent, moving) if moving else None
        if result is None:
            parents.append(parent)
        elif not parents and not is_replaced:
            parent, is_replaced = result.former_parent, True
            continue
        parent = parent.GetParentTransformNode()
    return parents


def _get_applied_result(transform: Node, moving: Node) -> Result | None:
    """Return the result of which ``transform`` moves the scan ``moving`` onto the fixed scan."""
    result = get_owning_result(transform)
    return result if result and result.moving is moving and transform is not result.inverse else None


def concatenate_parents(parents: list[Node]) -> Any:
    """Return the VTK transform from node to world coordinates."""
    transform = vtk.vtkGeneralTransform()
    transform.PostMultiply()
    for parent in parents:
        transform.Concatenate(parent.GetTransformToParent())
    return transform


def transform_to_world(points: np.ndarray, parents: list[Node]) -> np.ndarray:
    return mrml.transform_points(concatenate_parents(parents), points) if len(points) else points


def attach_parents[T](data: T, grids: list[Grid], parents: list[Node]) -> Steps[NodeData[T]]:
    """Pair ``data`` with its parents' transform and the inverse, each defined at least on ``grids``."""
    transform = concatenate_parents(parents)
    if (matrix := mrml.get_linear_matrix(transform)) is not None:
        return NodeData(data, matrix, np.linalg.inv(matrix))
    to_world = yield from _sample_transform(transform, np.array([grid.get_corners() for grid in grids]))
    to_node = yield from _sample_transform(transform.GetInverse(), to_world.grid.points() + to_world.vectors)
    return NodeData(data, to_world, to_node)


def read_world_to_node(parents: list[Node], bounding_points: np.ndarray) -> Steps[Transform]:
    """Return the transform from world to node coordinates, defined at least around ``bounding_points``."""
    if len(parents) == 1 and (stored_transform := mrml.read_transform(parents[0])) is not None:
        return stored_transform
    transform = concatenate_parents(parents).GetInverse()
    matrix = mrml.get_linear_matrix(transform)
    return matrix if matrix is not None else (yield from _sample_transform(transform, bounding_points))


def _sample_transform(transform: Any, bounding_points: np.ndarray) -> Steps[Field]:
    extent_mm = np.ptp(bounding_points.reshape(-1, 3), axis=0) + 2 * MARGIN_MM
    spacing_mm = max(MIN_SPACING_MM, (extent_mm.prod() / MAX_POINT_COUNT) ** (1 / 3))
    grid = Grid.from_bounding_points(bounding_points, spacing_mm, MARGIN_MM)
    points = grid.points().reshape(-1, 3)
    vectors = np.empty(points.shape, np.float32)
    for start in range(0, len(points), POINTS_PER_STEP):
        block = slice(start, start + POINTS_PER_STEP)
        vectors[block] = mrml.transform_points(transform, points[block]) - points[block]
        yield
    return Field(vectors.reshape(*grid.shape, 3), grid)


def unnest_result_transform(moving: Node) -> bool:
    """Undo a nesting of a result's transform with the former parent of ``moving``, which that transform includes.

    The scan, and whatever else was under that parent, ends directly under the result's transform, so that the parent
    is not applied twice. Returns whether the hierarchy was changed.
    """
    parents = list_parents(moving)
    for transform in parents:
        result = _get_applied_result(transform, moving)
        if result and result.former_parent in parents:
            inner_index, outer_index = sorted(map(parents.index, (result.former_parent, transform)))
            mrml.set_parent_transform(parents[outer_index - 1], None)
            if parents[inner_index] is not transform:
                for child in mrml.find_children(result.former_parent):
                    mrml.set_parent_transform(child, transform)
            return True
    return False
