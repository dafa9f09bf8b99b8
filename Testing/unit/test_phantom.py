import numpy as np
import pytest

from dualstream.phantom import ORGANS, make_phantom
from dualstream.quality.metrics import compute_dice, compute_jacobian_determinant, sample_mask_points
from dualstream.resampling.fields import sample_mapping
from dualstream.resampling.volumes import sample_volume
from support.ablation_phantom import make_ablation_phantom


@pytest.fixture(scope="module")
def phantom():
    return make_phantom(6.0)


@pytest.fixture(scope="module")
def ablation():
    return make_ablation_phantom(3.0, 4.0)


def compute_organ_dice(phantom, value, mr_to_ct):
    warped = sample_volume(phantom.ct_labels, mr_to_ct(phantom.mr.grid.points()), nearest=True)
    return compute_dice(phantom.mr_labels.voxels == value, warped == value)


@pytest.mark.parametrize("value", ORGANS)
def test_mr_to_ct_aligns_each_organ(phantom, value):
    assert (
        compute_organ_dice(phantom, value, np.asarray)
        < 0.8
        < 0.87
        < compute_organ_dice(phantom, value, phantom.mr_to_ct)
    )


def test_landmarks_follow_mr_to_ct(phantom):
    np.testing.assert_allclose(phantom.mr_to_ct(phantom.mr_points), phantom.ct_points)


def test_landmarks_lie_in_organs(phantom):
    assert np.count_nonzero(sample_volume(phantom.ct_labels, phantom.ct_points, nearest=True)) > 85


def test_mr_to_ct_changes_volume_by_a_few_percent(phantom):
    jacobian = compute_jacobian_determinant(sample_mapping(phantom.mr.grid, phantom.mr_to_ct)).voxels
    assert 0.9 < jacobian.min() < 0.97 < 1.03 < jacobian.max() < 1.1


def test_liver_lies_on_the_right(phantom):
    assert phantom.ct.grid.points()[phantom.ct_labels.voxels == 1][:, 0].mean() < phantom.ct.grid.centre[0] - 40


def test_ct_is_in_hounsfield_units(phantom):
    liver, air = phantom.ct.voxels[phantom.ct_labels.voxels == 1], phantom.ct.voxels[:, 0]
    assert (np.median(liver), np.median(air)) == pytest.approx((115, -1000), abs=10)


def test_make_phantom_is_reproducible(phantom):
    np.testing.assert_array_equal(make_phantom(6.0).mr.voxels, phantom.mr.voxels)


def test_make_phantom_seed_changes_the_transform(phantom):
    assert np.abs(make_phantom(15.0, seed=1).mr_to_ct(phantom.mr_points) - phantom.ct_points).max() > 2


def test_make_phantom_shape_keeps_the_field_of_view(phantom):
    grid = make_phantom(ct_shape=(4, 5, 6), mr_shape=(9, 31, 160)).mr.grid
    assert grid.matches(phantom.mr.grid.with_shape((9, 31, 160)))


def test_make_ablation_phantom_shows_the_tumor_in_the_mr(ablation, phantom):
    points = sample_mask_points(ablation.tumor, 100)
    assert np.median(sample_volume(ablation.mr, points)) < 0.75 * np.median(sample_volume(phantom.mr, points))


def test_make_ablation_phantom_shows_the_zone_in_the_ct(ablation):
    assert np.median(ablation.ct.voxels[ablation.ablation_zone.voxels > 0]) == pytest.approx(40, abs=10)


def test_make_ablation_phantom_puts_the_zone_inside_the_liver(phantom):
    points = sample_mask_points(make_ablation_phantom(8.0, 8.0).ablation_zone, 1000)
    assert (sample_volume(phantom.ct_labels, points, nearest=True) == 1).all()
