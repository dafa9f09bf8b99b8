import numpy as np
import pytest
from scipy import ndimage

from dualstream.core.volume import Volume
from dualstream.quality import metrics
from dualstream.resampling.fields import compose_transforms
from support.quality_factories import CENTER, make_scan


@pytest.fixture(params=range(3))
def seed(request):
    return request.param


@pytest.fixture
def grid(seed):
    return make_scan((14, 20, 24), (1.2, 2.0, 5.0), CENTER, seed).grid


@pytest.fixture
def matrix(seed):
    matrix = np.eye(4)
    matrix[:3] += np.random.default_rng(seed).uniform(-0.3, 0.3, (3, 4))
    return matrix


def test_compute_dice_counts_the_intersection_twice():
    assert metrics.compute_dice(np.array([1, 1, 1, 0], bool), np.array([0, 0, 1, 1], bool)) == pytest.approx(0.4)


def test_compute_nearest_distances_equals_a_distance_transform(grid, seed):
    targets = np.random.default_rng(seed).random(grid.shape) < 0.01
    actual = metrics.compute_nearest_distances(grid.points(), grid.points()[targets])
    np.testing.assert_allclose(actual, ndimage.distance_transform_edt(~targets, grid.spacing[::-1]), atol=1e-9)


def test_compute_hd95_takes_the_larger_direction():
    assert metrics.compute_hd95(np.zeros(5000), np.arange(101.0)) == 95


def test_extract_surface_points_returns_the_face_centers_of_a_voxel(grid):
    mask = np.zeros(grid.shape, bool)
    mask[0, 3, 23] = True
    indices = grid.to_index(metrics.extract_surface_points(Volume(mask, grid))) - (23, 3, 0)
    assert sorted(indices.round(6).tolist()) == sorted((np.vstack([np.eye(3), -np.eye(3)]) / 2).tolist())


def test_compute_face_distances_is_perpendicular_to_a_flat_surface(grid, seed):
    faces = metrics.extract_surface_points(Volume(np.ones(grid.shape, bool), grid))
    sources = grid.to_world(np.random.default_rng(seed).uniform((3, 3, 14.5), (20, 16, 14.5), (50, 3)))
    np.testing.assert_allclose(metrics.compute_face_distances(sources, faces, grid), grid.spacing[2])


def test_compute_jacobian_determinant_equals_that_of_a_matrix(grid, matrix):
    jacobian = metrics.compute_jacobian_determinant(compose_transforms(grid, matrix))
    np.testing.assert_allclose(jacobian.voxels, np.linalg.det(matrix), rtol=1e-4)


def test_compute_volume_ratio_equals_the_determinant_of_a_matrix(grid, matrix):
    ratio = metrics.compute_volume_ratio(compose_transforms(grid, matrix), CENTER[None])
    assert ratio == pytest.approx(np.linalg.det(matrix), rel=1e-4)


def test_compute_tre_measures_from_the_transformed_point(grid, matrix):
    partner = matrix[:3] @ np.append(CENTER, 1) + (0, 3, 4)
    assert metrics.compute_tre(compose_transforms(grid, matrix), CENTER[None], partner[None]) == pytest.approx(
        [5], 1e-4
    )


def test_count_folds_includes_zero_and_nan():
    grid = make_scan((1, 1, 4), (1, 1, 1), CENTER, 0).grid
    assert metrics.count_folds(Volume(np.array([[[1, 0, -1, np.nan]]]), grid)) == 3


def test_subsample_grid_keeps_the_positions_of_every_nth_voxel(grid):
    subsampled, (i, j, k) = metrics.subsample_grid(grid, 1000)
    np.testing.assert_allclose(subsampled.points(), grid.points()[::k, ::j, ::i])
