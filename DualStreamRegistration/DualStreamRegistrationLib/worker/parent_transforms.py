"""Moves a node's data between node, world and file coordinates."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from dualstream.core.field import Field, Transform, fit_affine_to_field
from dualstream.core.grid import Grid
from dualstream.core.grid_operations import get_index_bounds, orthogonalize_grid
from dualstream.core.points import Points
from dualstream.core.segmentation import Segmentation, SpatialData
from dualstream.core.validation import validate_grid_size
from dualstream.core.volume import Volume
from dualstream.resampling.fields import compose_transforms
from dualstream.resampling.points import transform_points
from dualstream.resampling.transform_pair import TransformPair
from dualstream.resampling.volumes import resample_volume

from ..protocol.messages import NodeData

FIELD_SPACING_MM = 3.0
"""Of a composed field when no transform in it prescribes a grid."""
FIELD_MARGIN_MM = 12.0
BOUNDS_SAMPLES_PER_AXIS = 17


def compose_chain(bounding_points: np.ndarray, *transforms: Transform) -> Transform:
    """Return ``transforms``, applied in order, as a matrix if they are linear, else as a field.

    The field has the grid of the first transform if that is a field, and otherwise surrounds ``bounding_points``.
    """
    chain = [item for item in transforms if isinstance(item, Field) or not np.allclose(item, np.eye(4), atol=1e-9)]
    matrices = [item for item in chain if not isinstance(item, Field)]
    if len(matrices) == len(chain):
        return reduce(np.matmul, matrices[::-1], np.eye(4))
    if isinstance(chain[0], Field):
        return chain[0] if len(chain) == 1 else compose_transforms(chain[0].grid, *chain)
    return compose_transforms(Grid.from_bounding_points(bounding_points, FIELD_SPACING_MM, FIELD_MARGIN_MM), *chain)


def warp_data(transforms: TransformPair, data: SpatialData, grid: Grid, is_dose: bool = False) -> Any:
    """Warp any kind of ``data`` onto ``grid`` by the rule for its kind."""
    if isinstance(data, Points):
        return transforms.warp_points(data)
    if isinstance(data, Segmentation):
        return transforms.warp_segmentation(data, grid)
    # A dose from an image file has no mark. Its rule, 0 outside and no rounding, suits any non-negative quantity.
    may_be_dose = data.identity is None and np.nanmin(data.voxels) >= 0
    return transforms.warp_dose(data, grid) if is_dose or may_be_dose else transforms.warp_image(data, grid)


def warp_node_data(transforms: TransformPair, node: NodeData[Any], grid: Grid, is_dose: bool) -> Any:
    """Like `warp_data` after `convert_to_world`, but a node under a non-linear parent is resampled only once."""
    data, forward, backward = _get_node_data(node), transforms.fixed_to_moving, transforms.moving_to_fixed
    assert forward is not None and backward is not None
    node_transforms = TransformPair(
        compose_chain(grid.get_corners(), forward, node.world_to_node),
        compose_chain(data.grid.get_corners(), node.node_to_world, backward),
    )
    return warp_data(node_transforms, data, grid, is_dose)


def convert_coordinates(data: SpatialData, forward: Transform, backward: Transform, is_dose: bool = False) -> Any:
    """Move ``data`` by ``forward``, whose inverse is ``backward``. Only a non-linear transform resamples it."""
    transforms = TransformPair(backward, forward)
    if isinstance(data, Points):
        return transforms.warp_points(data)
    if isinstance(forward, Field):
        grid = _find_covering_grid(data.grid, forward)
        if isinstance(data, Volume) and not is_dose:
            return replace(transforms.warp_image(data, grid), identity=data.identity)
        return replace(warp_data(transforms, data, grid, is_dose), identity=data.identity)
    if isinstance(data, Segmentation):
        return replace(data, layers=tuple(convert_coordinates(layer, forward, backward) for layer in data.layers))
    return replace(data, grid=data.grid.apply_affine(forward))


def convert_to_world(node: NodeData[Any], is_dose: bool = False) -> Any:
    return convert_coordinates(_get_node_data(node), node.node_to_world, node.world_to_node, is_dose)


def _get_node_data(node: NodeData[Any]) -> Any:
    return merge_segmentations([node.data]) if isinstance(node.data, Segmentation) else node.data


def _find_covering_grid(grid: Grid, forward: Field) -> Grid:
    """Return a grid as fine as ``grid`` that contains its image under ``forward``."""
    lattice = orthogonalize_grid(grid.apply_affine(fit_affine_to_field(forward)))
    indices = np.stack(np.meshgrid(*(np.linspace(0, n - 1, BOUNDS_SAMPLES_PER_AXIS) for n in grid.shape[::-1])), -1)
    covering_grid = lattice.get_subgrid(*get_index_bounds(lattice, transform_points(grid.to_world(indices), forward)))
    validate_grid_size(covering_grid.shape, "a node under a non-linear transform")
    return covering_grid


def merge_segmentations(segmentations: list[Segmentation]) -> Segmentation:
    """Return all layers and segments, in order, on the finest of their grids. In a node, each layer has its own."""
    layers: list[Volume] = []
    segments = []
    for segmentation in segmentations:
        segments += [replace(segment, layer=segment.layer + len(layers)) for segment in segmentation.segments]
        layers += segmentation.layers
    grids = [layer.grid for layer in layers if layer.voxels.size > 1 or layer.voxels.any()] or [layers[0].grid]
    finest = min(grids, key=lambda grid: grid.voxel_volume)
    grid = finest.get_subgrid(*get_index_bounds(finest, [grid.get_corners() for grid in grids], -0.49))
    validate_grid_size(grid.shape, segmentations[0].name, len(layers))
    merged_layers = tuple(
        layer if layer.grid.matches(grid) else resample_volume(layer, grid, nearest=True) for layer in layers
    )
    is_named = len(segmentations) > 1 or segmentations[0].named
    return replace(segmentations[0], layers=merged_layers, segments=tuple(segments), named=is_named)
