"""Two oblique, anisotropic, off-origin grids and a known transform between them."""

import numpy as np

from dualstream.core.volume import Volume
from support.factories import make_ball, make_oblique_grid, make_rotation_matrix, make_scan

FIXED_GRID = make_oblique_grid((16, 36, 40), (2.5, 2.0, 4.0), (12, -8, 20), (30, -50, 110))
MOVING_GRID = make_oblique_grid((44, 40, 42), (2.7, 2.9, 3.1), (-5, 10, -15), (42, -58, 95))
ROTATION = make_rotation_matrix((20, -10, 25))
FIXED_POINTS = FIXED_GRID.centre + np.array([(0, 0, 0), (25, 10, -5), (-20, -15, 10), (5, -20, -15)])


def map_fixed_to_moving(points):
    """A rotation, a translation of 21 mm and a wave of 3 mm. The two scans' coordinates overlap."""
    offsets = np.asarray(points) - FIXED_GRID.centre
    return (offsets + _compute_wave(offsets)) @ ROTATION.T + MOVING_GRID.centre


def map_moving_to_fixed(points):
    offsets = targets = (np.asarray(points) - MOVING_GRID.centre) @ ROTATION
    for _ in range(5):
        offsets = targets - _compute_wave(offsets)
    return offsets + FIXED_GRID.centre


def _compute_wave(offsets):
    return 3 * np.sin(np.roll(offsets, 1, -1) / 25)


def make_ct(grid):
    """The texture of `make_scan` in Hounsfield units, from -850 to -150."""
    return Volume(make_scan(grid).voxels - 1000, grid)


def make_ball_labels(grid, center, radius_mm):
    return Volume(make_ball(grid, center, radius_mm).astype(np.uint8), grid)
