"""A transform with its inverse, and the one way to warp each kind of data through them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..core.field import Field, Transform
from ..core.grid import Grid
from ..core.grid_operations import (
    contains_points,
    crop_or_pad,
    get_index_bounds,
    get_nonzero_bounds,
    orthogonalize_grid,
)
from ..core.points import Points
from ..core.provenance import DataLoss
from ..core.segmentation import Segmentation
from ..core.validation import validate_grid_size
from ..core.volume import Volume
from ..errors import InputError
from .fields import sample_mapping
from .points import extrapolate_points, inverse_transform_points, transform_points
from .volume_conservation import conserve_volumes
from .volumes import resample_volume

INVERSE_SPACING_RANGE_MM = (2.5, 4.0)
"""Limits of the node spacing of a field that is inverted numerically."""
MAX_INVERSION_RESIDUAL_MM = 0.5
MAX_UNINVERTIBLE_FRACTION = 1e-3
SEGMENT_MARGIN_CELLS = 1.5
"""The margin around the transformed cell centres of a segmentation, which allows for local expansion."""
HIGH_DOSE_FRACTION, MIN_DOSE_TRUNCATION = 0.5, 0.01
"""The fraction of the maximum above which a dose is high, and the lost fraction of that volume that is reported."""
DOSE_SAMPLE_COUNT = 5000


@dataclass(frozen=True, eq=False)
class TransformPair:
    """Warps data from the moving scan onto the fixed scan; `reverse` gives the other direction.

    Either transform may be ``None``. Where one is missing, or outside its field's grid, the other is inverted.
    Output grids are orthogonalised, since most file formats cannot store shear.
    """

    fixed_to_moving: Transform | None
    moving_to_fixed: Transform | None = None

    def reverse(self) -> TransformPair:
        return TransformPair(self.moving_to_fixed, self.fixed_to_moving)

    def transform_points(self, points: np.ndarray, validate: bool = True) -> np.ndarray:
        """Map moving ``points`` ``(n, 3)`` to fixed points. With ``validate``, a failed numerical inversion raises."""
        forward, opposite = self.moving_to_fixed, self.fixed_to_moving
        if forward is None:
            assert opposite is not None
            return _invert_points(opposite, points, validate)
        if isinstance(forward, Field) and opposite is None:
            return extrapolate_points(forward, points)
        transformed = transform_points(points, forward)
        if isinstance(forward, Field) and opposite is not None:
            outside = ~contains_points(forward.grid, points)
            if outside.any():
                transformed[outside] = _invert_points(opposite, points[outside], validate=False)
        return transformed

    def warp_points(self, points: Points) -> Points:
        """Like `transform_points`, keeping the labels."""
        return replace(points, positions=self.transform_points(points.positions), identity=None)

    def warp_image(self, image: Volume, grid: Grid) -> Volume:
        """Interpolate linearly onto the fixed ``grid``, with the image's minimum outside it."""
        grid = orthogonalize_grid(grid)
        return resample_volume(image, grid, self.cover_grid(grid))

    def warp_dose(self, dose: Volume, grid: Grid) -> Volume:
        """Interpolate linearly onto the fixed ``grid`` in floating point, with 0 outside the dose grid."""
        grid = orthogonalize_grid(grid)
        dose = replace(dose, voxels=dose.voxels.astype(np.float32, copy=False))
        return resample_volume(dose, grid, self.cover_grid(grid), fill_value=0)

    def find_dose_truncation(self, dose: Volume, grid: Grid) -> tuple[DataLoss, ...]:
        """Return a loss if `warp_dose` maps part of the high-dose region beyond the fixed ``grid``."""
        indices = np.argwhere(dose.voxels > HIGH_DOSE_FRACTION * max(np.nanmax(dose.voxels), 0))
        points = dose.grid.to_world(indices[:: 1 + len(indices) // DOSE_SAMPLE_COUNT, ::-1])
        fraction = 1 - contains_points(grid, self.transform_points(points, validate=False)).mean() if len(points) else 0
        message = (
            f"The warped dose lacks {fraction:.0%} of the volume above {HIGH_DOSE_FRACTION:.0%} of the maximum dose, "
            "which lies beyond the output grid."
        )
        return (DataLoss(message, caps_verdict=False),) if fraction >= MIN_DOSE_TRUNCATION else ()

    def warp_segmentation(self, segmentation: Segmentation, grid: Grid) -> Segmentation:
        """Warp segments onto the fixed ``grid``, enlarged to contain them. Small components keep their volume."""
        grid = orthogonalize_grid(grid)
        region = self.find_warped_region(segmentation, grid)
        transform = self.cover_grid(region)
        layers = tuple(resample_volume(layer, region, transform, nearest=True) for layer in segmentation.layers)
        conserve_volumes(segmentation, layers, self.transform_points)
        bounds = [get_nonzero_bounds(layer.voxels) for layer in layers if layer.voxels.any()]
        bounds.append(get_index_bounds(region, grid.get_corners(), -0.5))
        start, stop = np.min(bounds, 0)[0], np.max(bounds, 0)[1]
        warped = replace(
            segmentation,
            layers=tuple(crop_or_pad(layer, start, stop) for layer in layers),
            points=segmentation.points and self.warp_points(segmentation.points),
            identity=None,
        )
        if losses := _find_lost_segments(segmentation, warped):
            return replace(warped, losses=warped.losses + losses)
        return warped

    def find_warped_region(self, segmentation: Segmentation, grid: Grid) -> Grid:
        """Return the box on the lattice of the fixed ``grid`` that contains every warped segment."""
        centers, cell_diagonal_mm = segmentation.get_occupied_cell_centers()
        if not len(centers):
            return grid.get_subgrid((0, 0, 0), (1, 1, 1))
        margin = SEGMENT_MARGIN_CELLS * cell_diagonal_mm / grid.spacing
        region = grid.get_subgrid(*get_index_bounds(grid, self.transform_points(centers), margin))
        validate_grid_size(region.shape, segmentation.name, len(segmentation.layers))
        return region

    def cover_grid(self, grid: Grid) -> Transform:
        """Return the fixed-to-moving transform, extrapolated or inverted as needed to be defined on all of ``grid``."""
        forward, opposite = self.fixed_to_moving, self.moving_to_fixed
        if isinstance(forward, Field):
            if contains_points(forward.grid, grid.get_corners()).all():
                return forward
            nodes = forward.grid.get_subgrid(*get_index_bounds(forward.grid, grid.get_corners()))
        elif forward is not None:
            return forward
        elif isinstance(opposite, Field):
            spacing_mm = np.clip(opposite.grid.spacing.min(), *INVERSE_SPACING_RANGE_MM)
            nodes = Grid.from_bounding_points(grid.get_corners(), spacing_mm)
        else:
            assert opposite is not None
            return np.linalg.inv(opposite)
        validate_grid_size(nodes.shape, "the extrapolated field", 3)
        return sample_mapping(nodes, self.reverse().transform_points)


def _find_lost_segments(source: Segmentation, warped: Segmentation) -> tuple[DataLoss, ...]:
    return tuple(
        DataLoss(f"Segment {segment.name} is too small for the output grid and was lost in warping.", segment.name)
        for segment in source.segments
        if source.compute_volume_ml(segment) and not warped.compute_volume_ml(segment)
    )


def _invert_points(transform: Transform, targets: np.ndarray, validate: bool) -> np.ndarray:
    if not isinstance(transform, Field):
        return transform_points(targets, np.linalg.inv(transform))
    points, residuals_mm = inverse_transform_points(transform, targets)
    if validate:
        failed = (residuals_mm > MAX_INVERSION_RESIDUAL_MM) & contains_points(transform.grid, points)
        if failed.mean() > MAX_UNINVERTIBLE_FRACTION:
            raise InputError(
                f"the field cannot be inverted (residual {residuals_mm[failed].max():.1f} mm); it probably folds",
                parameter="transform",
            )
    return points
