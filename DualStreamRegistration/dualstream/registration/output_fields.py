"""Removes folds, inverts the transform, and samples both directions on the output grids."""

import numpy as np
import torch
import torch.nn.functional as F

from ..core.field import Field
from ..core.grid import Grid
from ..tensor_ops.filters import get_constant
from ..tensor_ops.image import TensorImage
from ..tensor_ops.inversion import invert_displacement
from ..tensor_ops.jacobian import remove_folds
from ..tensor_ops.transform import DeformableTransform
from .parameters import output_fields as parameters


def finalize_transform(transform: DeformableTransform) -> DeformableTransform:
    """Return ``transform`` without folds, also where its edge values continue beyond its grid."""
    data, grid = transform.displacement
    if not (np.isfinite(transform.matrix).all() and data.sum().isfinite()):
        raise RuntimeError("the computed transform is not finite")
    if transform.is_affine:
        return DeformableTransform.from_matrix(transform.matrix, grid, data.device)
    padded = TensorImage(F.pad(data, (1,) * 6, "replicate"), grid.get_subgrid((-1,) * 3, np.add(grid.shape, 1)))
    return DeformableTransform(transform.matrix, remove_folds(padded, parameters.MIN_JACOBIAN))


def invert_transform(transform: DeformableTransform) -> DeformableTransform:
    """Return the fold-free inverse of ``transform``. Its displacement lies on a sheared grid."""
    data, grid = transform.displacement
    to_floating = transform.matrix
    if transform.is_affine:
        return DeformableTransform.from_matrix(np.linalg.inv(to_floating), grid.apply_affine(to_floating), data.device)
    # The grid grows to where its faces are displaced, since the inverse's edge values must continue too.
    faces = [data[axis].select(2 - axis, end).mul(sign).max() for end, sign in ((0, -1), (-1, 1)) for axis in range(3)]
    low, high = np.ceil(torch.stack(faces).view(2, 3).cpu().numpy().clip(0) / grid.spacing).astype(int)[:, ::-1]
    grid = grid.get_subgrid(-low, grid.shape + high)
    inverse = remove_folds(invert_displacement(transform.displacement, grid), parameters.MIN_INVERSE_JACOBIAN)
    mapped = grid.apply_affine(to_floating)
    scale = get_constant(mapped.spacing / grid.spacing, data.device).view(3, 1, 1, 1)
    return DeformableTransform(np.linalg.inv(to_floating), TensorImage(inverse.data * scale, mapped))


def sample_field(transform: DeformableTransform, grid: Grid) -> Field:
    """Return ``transform``, affine part included, as displacements at the voxels of ``grid``."""
    return Field(transform.transform_grid(grid, as_vectors=True).contiguous().cpu().numpy(), grid)


def make_output_grid(transform: DeformableTransform, inverse: DeformableTransform, source: Grid, target: Grid) -> Grid:
    """Return a grid along LPS for ``transform``. It covers ``source``, and ``target`` mapped by ``inverse``."""
    steps = np.array(target.shape[::-1]) / (np.array(parameters.COVERAGE_SHAPE) - 1)
    lattice = Grid.from_parts(
        parameters.COVERAGE_SHAPE, steps * target.spacing, target.get_corners()[0], target.direction
    )
    points = np.vstack([source.get_corners(), inverse.transform_grid(lattice).reshape(-1, 3).cpu().numpy()])
    if transform.is_affine:
        return Grid.from_bounding_points(points, parameters.AFFINE_SPACING_MM, parameters.MARGIN_MM)
    volume, spacing = np.prod(np.ptp(points, axis=0) + 2 * parameters.MARGIN_MM), np.full(3, parameters.SPACING_MM)
    spacing[2] = np.clip(
        volume / parameters.VOXEL_BUDGET / spacing[0] ** 2, spacing[2], parameters.MAX_AXIAL_SPACING_MM
    )
    spacing *= np.clip((volume / parameters.VOXEL_BUDGET / spacing.prod()) ** (1 / 3), 1, parameters.MAX_SPACING_RATIO)
    grid = Grid.from_bounding_points(points, spacing, parameters.MARGIN_MM)
    # Voxels that coincide with the displacement's nodes keep its shear sharp.
    shift = (transform.displacement.grid.origin - grid.origin + spacing / 2) % spacing - spacing / 2
    return Grid.from_parts(grid.shape, spacing, grid.origin + shift)
