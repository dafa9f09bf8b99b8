"""The one resampler for images, doses and label maps."""

import numpy as np

from ..core.field import Field, Transform
from ..core.grid import Grid
from ..core.grid_operations import crop_or_pad
from ..core.volume import Volume
from .interpolation import (
    Block,
    compute_indices,
    evaluate_affine,
    interpolate_linear,
    interpolate_nearest,
    is_inside,
    make_field_sampler,
    process_blocks,
)

LATTICE_TOLERANCE_VOXELS = 0.03
"""How far rounded slice positions may be from a grid's voxel centres and still count as on them."""


def resample_volume(
    volume: Volume,
    grid: Grid,
    transform: Transform | None = None,
    *,
    nearest: bool = False,
    fill_value: float | None = None,
) -> Volume:
    """Resample ``volume`` onto ``grid`` with ITK's conventions. The data type is kept; integers are rounded.

    Args:
        volume: The source.
        grid: The output grid.
        transform: Maps points of ``grid`` to points of ``volume``. Default: the identity.
        nearest: Take the nearest voxel, as for labels, instead of interpolating linearly.
        fill_value: The value outside ``volume``. Default: 0 if ``nearest``, otherwise its minimum.
    """
    if fill_value is None:
        fill_value = 0 if nearest else np.nanmin(volume.voxels)
    start = find_lattice_offset(volume.grid, grid) if transform is None else None
    if start is not None and (fill_value == 0 or (start.min() >= 0 and all(start + grid.shape <= volume.grid.shape))):
        voxels = crop_or_pad(volume, start, start + grid.shape).voxels
    else:
        voxels = _resample_voxels(volume, grid, np.eye(4) if transform is None else transform, nearest, fill_value)
    return Volume(voxels, grid, volume.modality, volume.name, synthetic=volume.synthetic, losses=volume.losses)


def sample_volume(volume: Volume, points: np.ndarray, *, nearest: bool = False) -> np.ndarray:
    """Return float32 values ``(...)`` at world ``points`` ``(..., 3)``, with NaN outside ``volume``."""
    voxels, indices = np.ascontiguousarray(volume.voxels), compute_indices(volume.grid, points)
    values = interpolate_nearest(voxels, indices) if nearest else interpolate_linear(voxels, indices)[0]
    values = np.where(is_inside(voxels.shape, indices), values.astype(np.float32), np.float32(np.nan))
    return values.reshape(points.shape[:-1])


def _resample_voxels(volume: Volume, grid: Grid, transform: Transform, nearest: bool, fill_value: float) -> np.ndarray:
    source, output = np.ascontiguousarray(volume.voxels), np.zeros(grid.shape, volume.voxels.dtype)
    world_to_source = volume.grid.world_to_index
    sample_field = make_field_sampler(transform, grid) if isinstance(transform, Field) else None
    matrix = world_to_source @ (np.eye(4) if isinstance(transform, Field) else transform) @ grid.index_to_world
    vector_to_source = world_to_source[:3, :3].astype(np.float32)

    def resample_block(block: Block) -> None:
        indices = evaluate_affine(matrix, block)
        if sample_field:
            indices += np.einsum("ab,b...->a...", vector_to_source, sample_field(block))
        inside = is_inside(source.shape, indices)
        # Pages of zeros that are never written take no memory, which matters for a short scan on a long grid.
        if fill_value != 0:
            output[block] = fill_value
        if inside.any():
            values = interpolate_nearest(source, indices) if nearest else interpolate_linear(source, indices)[0]
            rounded = values if nearest or source.dtype.kind == "f" else np.rint(values)
            np.copyto(output[block], rounded, "unsafe", inside)

    process_blocks(grid.shape, resample_block)
    return output


def find_lattice_offset(grid: Grid, other: Grid) -> np.ndarray | None:
    """Return the index ``(k, j, i)`` in ``grid`` of ``other``'s first voxel, if all its voxels are on that lattice."""
    start = np.rint(grid.to_index(other.origin))[::-1].astype(int)
    corner_indices = np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(other.shape[::-1]) - 1)
    errors = grid.to_index(other.to_world(corner_indices)) - corner_indices - start[::-1]
    return start if np.abs(errors).max() < LATTICE_TOLERANCE_VOXELS else None
