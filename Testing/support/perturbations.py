"""Changes to a scan that imitate clinical variation and mistakes."""

from dataclasses import replace

import numpy as np

from dualstream.core.affine import make_matrix, make_rotation
from dualstream.core.grid_operations import crop_or_pad

MIRROR_LEFT_RIGHT = make_matrix(np.diag([-1.0, 1, 1]))
MIRROR_HEAD_FEET = make_matrix(np.diag([1.0, 1, -1]))
FEET_FIRST = make_matrix(make_rotation(1, 180))


def make_roll(degrees):
    return make_matrix(make_rotation(2, degrees))


def transform_header(volume, matrix):
    return replace(volume, grid=volume.grid.apply_affine(matrix))


def crop_to_box(volume, low, high):
    """Crop to the voxels around the LPS box from ``low`` to ``high``."""
    return crop_or_pad(volume, *volume.grid.get_index_box([low, high]))


def add_rician_noise(volume, fraction):
    """Add noise whose standard deviation is ``fraction`` of the 99th percentile."""
    noise = np.random.default_rng(0).normal(0, fraction * np.percentile(volume.voxels, 99), (2, *volume.grid.shape))
    return replace(volume, voxels=np.hypot(volume.voxels + noise[0], noise[1]).astype(np.float32))


def add_sphere(volume, centre, radius_mm, contrast):
    start, stop = volume.grid.get_index_box(centre, radius_mm + 2)
    distance = np.linalg.norm(volume.grid.get_subgrid(start, stop).points() - centre, axis=-1)
    voxels = volume.voxels.astype(np.float32)
    voxels[tuple(map(slice, start, stop))] += contrast * np.clip((radius_mm - distance) / 2 + 0.5, 0, 1)
    return replace(volume, voxels=voxels)


def make_procedure_ct(ct, centre):
    """Return a CT 60 mm long, with a 200 mm reconstruction circle and a needle that ends at ``centre``."""
    half_extent = np.array([100, 100, 30])
    ct = crop_to_box(ct, centre - half_extent, centre + half_extent)
    offsets, direction = ct.grid.points() - centre, np.array([-0.8, -0.6, 0])
    depth = offsets @ direction
    is_needle = (depth > 0) & (np.linalg.norm(offsets - depth[..., None] * direction, axis=-1) < ct.grid.spacing.min())
    is_outside = np.linalg.norm((ct.grid.points() - ct.grid.centre)[..., :2], axis=-1) > ct.grid.extent[:2].min() / 2
    return replace(ct, voxels=np.where(is_outside, ct.voxels.min(), np.where(is_needle, 3000, ct.voxels)))
