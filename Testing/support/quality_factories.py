"""Two oblique scans that differ by a translation, and spheres on them, so that every measure has a known value."""

import json
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from dualstream.core.grid import Grid
from dualstream.core.segmentation import Segment, Segmentation
from dualstream.core.volume import Volume
from dualstream.quality.assessment import assess_registration
from dualstream.quality.table import format_cells
from support.fake_pipeline import make_registration_result

CENTER, SHIFT = np.array([40.0, -90, 300]), np.array([-200.0, 35, 610])
"""The centre of the fixed scan, and the translation from fixed to moving."""


def make_scan(shape, spacing, center, seed):
    """Return an empty scan on an oblique grid with the given centre."""
    direction = Rotation.from_rotvec(np.random.default_rng(seed).uniform(-0.4, 0.4, 3)).as_matrix()
    origin = center - direction @ (np.multiply(spacing, np.array(shape[::-1]) - 1) / 2)
    return Volume(np.zeros(shape, np.float32), Grid.from_parts(shape, spacing, origin, direction))


FIXED = make_scan((36, 56, 64), (1.6, 1.8, 2.5), CENTER, 1)
MOVING = make_scan((50, 60, 66), (2, 2, 2.4), CENTER + SHIFT, 2)


def make_sphere(scan, center, radius):
    return Volume(np.linalg.norm(scan.grid.points() - center, axis=-1) < radius, scan.grid)


def make_labels(**masks):
    """Return a segmentation with one segment per keyword. The masks share a grid."""
    grid = next(iter(masks.values())).grid
    return Segmentation.from_masks([(Segment(name, 1), mask.voxels) for name, mask in masks.items()], grid)


def make_organ_labels(name="organ", offset=0.0, radii=(25, 25), scans=(FIXED, MOVING)):
    """Return the keywords of one sphere on each scan. The moving one is misplaced by ``offset``."""
    return {
        "fixed_labels": make_labels(**{name: make_sphere(scans[0], CENTER, radii[0])}),
        "moving_labels": make_labels(**{name: make_sphere(scans[1], CENTER + SHIFT + offset, radii[1])}),
    }


def make_registration(forward, inverse=None):
    return make_registration_result(FIXED, MOVING, forward, inverse, spacing_mm=6.0)


@cache
def get_true_registration():
    return make_registration(lambda points: points + SHIFT, lambda points: points - SHIFT)


def assess_pair(registration=None, scans=(FIXED, MOVING), **options):
    return assess_registration(registration or get_true_registration(), *scans, **options)


def index_rows(assessment):
    """Return the rows by their first cell, such as ``"Dice: organ"``, after a round trip through strict JSON."""
    rows = json.loads(json.dumps(assessment.to_report(), allow_nan=False))["quality"]
    return {format_cells(row)[0]: row for row in rows}
