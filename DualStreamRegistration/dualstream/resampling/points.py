"""Transformation of points, and numerical inversion. Points are ``(..., 3)`` in LPS millimetres."""

import numpy as np
from numpy.typing import ArrayLike

from ..core.affine import apply_matrix
from ..core.field import Field, Transform, fit_affine_to_field
from .interpolation import BLOCK_VOXEL_COUNT, compute_indices, interpolate_linear

INVERSION_TOLERANCE_MM = 0.02
MAX_INVERSION_ITERATIONS = 80
INVERSION_STEP_RANGE = (0.1, 3.0)
"""Limits of the secant step length. The lower one keeps a point from stalling at a cell boundary."""


def transform_points(points: ArrayLike, *transforms: Transform) -> np.ndarray:
    """Apply ``transforms`` to ``points`` in order. Outside its grid, a field's edge values continue."""
    positions = np.asarray(points, np.float64)
    for transform in transforms:
        if isinstance(transform, Field):
            positions = positions + _sample_field(transform, positions)
        else:
            positions = apply_matrix(transform, positions)
    return positions


def extrapolate_points(field: Field, points: np.ndarray, affine: np.ndarray | None = None) -> np.ndarray:
    """Like `transform_points`, but outside its grid ``field`` continues as its ``affine`` part, rotation included."""
    affine = fit_affine_to_field(field) if affine is None else affine
    nearest_inside = field.grid.to_world(field.grid.to_index(points).clip(-0.5, np.array(field.grid.shape[::-1]) - 0.5))
    return transform_points(nearest_inside, field) + (points - nearest_inside) @ affine[:3, :3].T


def inverse_transform_points(field: Field, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solve ``extrapolate_points(field, points) == targets`` by a fixed-point iteration with secant step lengths.

    Returns:
        The points ``(n, 3)`` and their residuals ``(n,)`` in millimetres.
    """
    affine = fit_affine_to_field(field)
    inverse_affine = np.linalg.inv(affine)
    points = transform_points(targets, inverse_affine)
    residuals = targets - extrapolate_points(field, points, affine)
    step_lengths = np.ones(len(points))
    active = np.arange(len(points))
    for _ in range(MAX_INVERSION_ITERATIONS):
        active = active[np.linalg.norm(residuals[active], axis=1) > INVERSION_TOLERANCE_MM]
        if not len(active):
            break
        previous_residuals = residuals[active]
        points[active] += step_lengths[active, None] * (previous_residuals @ inverse_affine[:3, :3].T)
        residuals[active] = targets[active] - extrapolate_points(field, points[active], affine)
        change = previous_residuals - residuals[active]
        gain = (previous_residuals * change).sum(1) / np.maximum((change**2).sum(1), 1e-12)
        step_lengths[active] = np.clip(step_lengths[active] * gain, *INVERSION_STEP_RANGE)
    return points, np.linalg.norm(residuals, axis=1)


def _sample_field(field: Field, points: np.ndarray) -> np.ndarray:
    vectors, flat_points = np.ascontiguousarray(field.vectors), points.reshape(-1, 3)
    displacements = np.empty(flat_points.shape, np.float32)
    for start in range(0, len(flat_points), BLOCK_VOXEL_COUNT):
        block = slice(start, start + BLOCK_VOXEL_COUNT)
        displacements[block] = interpolate_linear(vectors, compute_indices(field.grid, flat_points[block])).T
    return displacements.reshape(points.shape)
