from dataclasses import replace

import numpy as np
import pytest

from dualstream.core.affine import apply_matrix, make_matrix, make_rotation
from dualstream.core.grid import Grid
from dualstream.registration.affine import refine_affine
from dualstream.registration.pose import find_pose
from dualstream.resampling.volumes import resample_volume
from support import perturbations
from support.perturbations import transform_header
from support.tensor_factories import make_pair, segment_volume

MAX_AFFINE_ERROR_MM = 5.0
"""The phantom's breathing motion leaves 2 to 4 mm after an affine fit."""


@pytest.fixture(scope="module")
def find_ct_pose(coarse_pair, organ_network):
    return lambda ct: find_pose(make_pair(coarse_pair.reference, segment_volume(ct, organ_network)), organ_network)


def compute_error(pose, points, targets):
    matrix = refine_affine(pose.pair, pose.matrix, rigid=False)
    return np.linalg.norm(apply_matrix(matrix, points) - targets, axis=1).mean()


@pytest.mark.parametrize(
    "matrix",
    [perturbations.make_roll(90), perturbations.FEET_FIRST, make_matrix(make_rotation(0, 25), (600, -500, 700))],
    ids=["rolled", "feet first", "tilted and far"],
)
def test_find_pose_of_transformed_header(coarse_phantom, find_ct_pose, matrix):
    pose = find_ct_pose(transform_header(coarse_phantom.ct, matrix))
    targets = apply_matrix(matrix, coarse_phantom.ct_points)
    assert compute_error(pose, coarse_phantom.mr_points, targets) < MAX_AFFINE_ERROR_MM


def test_find_pose_restores_organs_of_patient_rolled_in_scanner(coarse_phantom, coarse_pair, find_ct_pose):
    rolled = transform_header(coarse_phantom.ct, perturbations.make_roll(135))
    pose = find_ct_pose(resample_volume(rolled, Grid.from_bounding_points(rolled.grid.get_corners(), 4.0)))
    assert pose.pair.organ_weights.sum() > coarse_pair.organ_weights.sum() - 0.5


def test_find_pose_of_short_narrow_ct(coarse_phantom, find_ct_pose):
    centre = coarse_phantom.ct_points.mean(0)
    pose = find_ct_pose(perturbations.make_procedure_ct(coarse_phantom.ct, centre))
    is_inside = (np.abs(coarse_phantom.ct_points - centre) < (70, 70, 30)).all(1)
    points, targets = coarse_phantom.mr_points[is_inside], coarse_phantom.ct_points[is_inside]
    assert compute_error(pose, points, targets) < MAX_AFFINE_ERROR_MM


def test_find_pose_with_quarter_overlap(coarse_phantom, find_ct_pose):
    mr = coarse_phantom.mr
    points = mr.grid.centre + np.array([[-60, 0, -85], [60, 0, -85], [0, 40, -85]])
    top = coarse_phantom.mr_to_ct(mr.grid.centre)[2] - mr.grid.extent[2] / 4
    pose = find_ct_pose(perturbations.crop_to_box(coarse_phantom.ct, (-999, -999, -999), (999, 999, top)))
    assert compute_error(pose, points, coarse_phantom.mr_to_ct(points)) < MAX_AFFINE_ERROR_MM


def test_find_pose_detects_mirror_without_organs(coarse_pair, organ_network):
    reference, floating = (replace(scan, organs=0 * scan.organs) for scan in coarse_pair.scans)
    pair = make_pair(reference, floating.apply_affine(perturbations.MIRROR_LEFT_RIGHT))
    assert find_pose(pair, organ_network).mirrored_scans == (0, 1)
