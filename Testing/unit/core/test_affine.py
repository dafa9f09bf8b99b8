import numpy as np
import pytest
import SimpleITK as sitk

from dualstream.core.affine import apply_matrix, decompose_rigid, fit_affine, fit_rigid, make_matrix, make_rotation
from dualstream.core.field import Field, fit_affine_to_field

POINTS = np.random.default_rng(0).normal(100, 50, (20, 3))
AFFINE = make_matrix(np.eye(3) + np.random.default_rng(1).normal(0, 0.1, (3, 3)), (5, -20, 70))


def make_euler_matrix(degrees, translation, centre):
    transform = sitk.Euler3DTransform(centre, *np.radians(degrees), translation)
    return make_matrix(np.reshape(transform.GetMatrix(), (3, 3)), transform.TransformPoint((0, 0, 0)))


@pytest.mark.parametrize("axis", range(3))
def test_make_rotation_is_right_handed(axis):
    assert make_rotation(axis, 90) @ np.eye(3)[(axis + 1) % 3] == pytest.approx(np.eye(3)[(axis + 2) % 3])


def test_fit_affine_recovers_matrix():
    assert fit_affine(POINTS, apply_matrix(AFFINE, POINTS)) == pytest.approx(AFFINE)


def test_fit_rigid_ignores_point_of_zero_weight():
    matrix = make_euler_matrix((10, -70, 130), (1, 2, 3), (0, 0, 0))
    targets = apply_matrix(matrix, POINTS) + 50 * (np.arange(20) == 0)[:, None]
    assert fit_rigid(POINTS, targets, np.arange(20.0)) == pytest.approx(matrix)


@pytest.mark.parametrize("degrees", [(3, -5, 8), (40, 170, -100), (90, 0, 30)])
def test_decompose_rigid_returns_itk_parameters(degrees):
    translation, centre = (4, -7, 12), (30, -50, 110)
    actual = decompose_rigid(make_euler_matrix(degrees, translation, centre), centre)
    assert np.concatenate(actual) == pytest.approx([*translation, *degrees], abs=1e-4)


def test_fit_affine_to_field_recovers_matrix(oblique_grid):
    field = Field(apply_matrix(AFFINE, oblique_grid.points()) - oblique_grid.points(), oblique_grid)
    assert fit_affine_to_field(field) == pytest.approx(AFFINE)
