"""Sampling of transforms as displacement fields."""

from collections.abc import Callable

import numpy as np

from ..core.field import Field, Transform
from ..core.grid import Grid
from .interpolation import Block, make_field_sampler, process_blocks
from .points import transform_points

LINEAR_FIELD_SPACING_MM = 20.0
"""Linear interpolation of a matrix's field is exact at any spacing."""


def sample_mapping(grid: Grid, map_points: Callable[[np.ndarray], np.ndarray]) -> Field:
    """Return the field on ``grid`` of a function that maps world points ``(n, 3)``."""
    vectors = np.empty((*grid.shape, 3), np.float32)

    def sample_block(block: Block) -> None:
        points = grid.to_world(np.moveaxis(np.mgrid[block][::-1], 0, -1))
        vectors[block] = map_points(points.reshape(-1, 3)).reshape(points.shape) - points

    process_blocks(grid.shape, sample_block)
    return Field(vectors, grid)


def compose_transforms(grid: Grid, *transforms: Transform) -> Field:
    """Return ``transforms``, applied in order, as one field on ``grid``."""
    if len(transforms) != 1 or not isinstance(transforms[0], Field):
        return sample_mapping(grid, lambda points: transform_points(points, *transforms))
    vectors, sample_field = np.empty((*grid.shape, 3), np.float32), make_field_sampler(transforms[0], grid)
    process_blocks(grid.shape, lambda block: np.copyto(vectors[block], np.moveaxis(sample_field(block), 0, -1)))
    return Field(vectors, grid)


def convert_to_field(transform: Transform, grid: Grid) -> Field:
    """Return a field as it is, and a matrix as a field around ``grid``."""
    if isinstance(transform, Field):
        return transform
    nodes = Grid.from_bounding_points(grid.get_corners(), LINEAR_FIELD_SPACING_MM, LINEAR_FIELD_SPACING_MM)
    return compose_transforms(nodes, transform)
