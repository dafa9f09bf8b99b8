"""Converts a user's initial transform, or a previous result, to the transform that the stages start from."""

import numpy as np
import torch

from ..core.affine import fit_affine
from ..core.field import Field, fit_affine_to_field
from ..core.grid import Grid
from ..errors import InputError
from ..tensor_ops.image import TensorImage, apply_affine, get_grid_points
from ..tensor_ops.transform import DeformableTransform, convert_to_grid_vectors
from .output_fields import invert_transform, sample_field
from .parameters.initialization import BACKGROUND_WEIGHT, FIT_STRIDE, MIN_DETERMINANT, NODE_SPACING_MM
from .preprocessing.scan import PreprocessedScan


def _validate_transform(transform: np.ndarray | Field) -> None:
    matrix = fit_affine_to_field(transform) if isinstance(transform, Field) else transform
    determinant = np.linalg.det(matrix) if np.isfinite(matrix).all() else np.nan
    if not determinant >= MIN_DETERMINANT:
        message = f"has determinant {determinant:.3g}, so it mirrors or flattens the scan; give one that only moves it"
        raise InputError(message, parameter="initial_transform")


def _decompose_field(field: Field, weight: TensorImage, margin_mm: float) -> DeformableTransform:
    """Split ``field`` into the affine matrix that fits best under ``weight`` and a displacement over its grid."""
    device, spacing = weight.data.device, np.clip(field.grid.spacing.min(), *NODE_SPACING_MM)
    grid = Grid.from_bounding_points(weight.grid.get_corners(), spacing, margin_mm, weight.grid.direction)
    vectors = TensorImage(torch.tensor(field.vectors, dtype=torch.float32, device=device).movedim(-1, 0), field.grid)
    points = get_grid_points(grid, device)
    targets = points + vectors.resample(grid).movedim(0, -1)
    columns = torch.cat([points, targets, weight.resample(grid, "zeros").movedim(0, -1)], -1)
    samples = columns.reshape(-1, 7)[::FIT_STRIDE].cpu().double().numpy()
    matrix = fit_affine(samples[:, :3], samples[:, 3:6], samples[:, 6] + BACKGROUND_WEIGHT)
    displacement = convert_to_grid_vectors(apply_affine(np.linalg.inv(matrix), targets) - points, grid)
    return DeformableTransform(matrix, TensorImage(displacement, grid))


def invert_initial_transform(transform: np.ndarray | Field, device: torch.device) -> np.ndarray | Field:
    """Invert a 4x4 matrix or, numerically, a field."""
    _validate_transform(transform)
    return invert_field(transform, device) if isinstance(transform, Field) else np.linalg.inv(transform)


def invert_field(transform: Field, device: torch.device) -> Field:
    """Return the numerical inverse of ``transform``, on a grid that covers its affine image."""
    box = Grid.from_bounding_points(transform.grid.get_corners(), max(NODE_SPACING_MM), -max(NODE_SPACING_MM))
    forward = _decompose_field(transform, TensorImage(torch.ones(1, *box.shape, device=device), box), 0)
    grid = Grid.from_bounding_points(box.apply_affine(forward.matrix).get_corners(), forward.displacement.grid.spacing)
    return sample_field(invert_transform(forward), grid)


def load_initial_transform(transform: np.ndarray | Field, reference: PreprocessedScan) -> DeformableTransform:
    """Convert a 4x4 matrix or a field, from the ``reference`` to the floating scan, to a `DeformableTransform`."""
    _validate_transform(transform)
    if isinstance(transform, Field):
        return _decompose_field(transform, TensorImage(reference.body, reference.grid), max(NODE_SPACING_MM))
    return DeformableTransform.from_matrix(transform, reference.grid, reference.device)
