"""Grids, volumes and image files for tests, built without the readers and writers under test."""

import shutil
import subprocess

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from dualstream.core.field import Field
from dualstream.core.grid import Grid
from dualstream.core.segmentation import Segment, Segmentation
from dualstream.core.volume import Volume


def make_rotation_matrix(degrees):
    return Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()


def make_oblique_grid(shape=(14, 20, 24), spacing=(1.5, 2.0, 4.0), degrees=(12, -8, 20), center=(30, -50, 110)):
    axes = make_rotation_matrix(degrees)
    origin = center - axes @ (np.multiply(spacing, np.subtract(shape[::-1], 1)) / 2)
    return Grid.from_parts(shape, spacing, origin, axes)


def get_center(grid):
    return grid.get_corners().mean(0)


def evaluate_texture(points):
    """A smooth intensity from 150 to 850 at `points` (..., 3)."""
    x, y, z = np.moveaxis(points, -1, 0)
    return 500 + 200 * np.sin(x / 17) * np.cos(y / 13) + 150 * np.sin(z / 19 + y / 23)


def make_scan(grid=None):
    grid = grid or make_oblique_grid()
    return Volume(evaluate_texture(grid.points()).round().astype(np.int16), grid)


def make_ball(grid, center, radius_mm):
    return np.linalg.norm(grid.points() - center, axis=-1) <= radius_mm


def make_segmentation(grid, **masks):
    return Segmentation.from_masks([(Segment(name, 1), mask) for name, mask in masks.items()], grid)


def make_field(mapping, grid):
    """The function `mapping` of points (..., 3), sampled on `grid`."""
    return Field((mapping(grid.points()) - grid.points()).astype(np.float32), grid)


def make_itk_image(values, grid):
    image = sitk.GetImageFromArray(values, values.ndim == 4)
    image.SetSpacing(grid.spacing.tolist())
    image.SetOrigin(grid.origin.tolist())
    image.SetDirection(grid.direction.ravel().tolist())
    return image


def save_volume(volume, path, compress=False):
    sitk.WriteImage(make_itk_image(volume.voxels, volume.grid), str(path), compress)
    return path


def load_voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(str(path)))


def run_tool(*command, allowed_statuses=(0,)):
    """Return the output of an external program. The test is skipped if it is absent, and fails if it crashes."""
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    assert process.returncode in allowed_statuses, process.stdout + process.stderr
    return process.stdout + process.stderr
