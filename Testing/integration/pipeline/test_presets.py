from dataclasses import replace

import numpy as np
import pytest

from dualstream.core.affine import apply_matrix
from dualstream.core.grid_operations import contains_points
from dualstream.phantom import make_phantom
from dualstream.quality.metrics import (
    compute_dice,
    compute_inverse_error,
    compute_jacobian_determinant,
    compute_tre,
    sample_mask_points,
)
from dualstream.registration import pipeline
from dualstream.resampling.points import transform_points
from dualstream.resampling.volumes import resample_volume, sample_volume
from dualstream.settings import Settings
from support import perturbations


@pytest.fixture(scope="module")
def swapped(register, coarse_phantom):
    return register(coarse_phantom.ct, coarse_phantom.mr)


def test_default_tre_is_under_half_a_voxel(coarse_registration, compute_phantom_tre):
    assert compute_phantom_tre(coarse_registration.fixed_to_moving) < 3


def test_default_verdict_on_demo_phantom_is_good(register):
    phantom = make_phantom()
    assert register(phantom.mr, phantom.ct).verdict.level == "good"


def test_default_error_bound_is_near_true_percentile(coarse_phantom, coarse_registration):
    errors = compute_tre(coarse_registration.fixed_to_moving, coarse_phantom.mr_points, coarse_phantom.ct_points)
    bounds = sample_volume(coarse_registration.estimated_error, coarse_phantom.mr_points)
    assert 0.5 < np.median(bounds) / np.percentile(errors, 90) < 2


@pytest.mark.parametrize("name", ["fixed_to_moving", "moving_to_fixed"])
def test_default_field_has_no_folds(coarse_registration, name):
    assert compute_jacobian_determinant(getattr(coarse_registration, name)).voxels.min() > 0


def test_default_fields_are_inverse(coarse_phantom, coarse_registration):
    points = coarse_phantom.mr.grid.points()[::3, ::3, ::3].reshape(-1, 3)
    fields = coarse_registration.fixed_to_moving, coarse_registration.moving_to_fixed
    assert compute_inverse_error(*fields, points).mean() < 0.3


def test_default_field_covers_mapped_moving_scan(coarse_phantom, coarse_registration):
    corners = transform_points(coarse_phantom.ct.grid.get_corners(), coarse_registration.moving_to_fixed)
    assert contains_points(coarse_registration.fixed_to_moving.grid, corners).all()


def test_default_rigid_part_is_near_truth(coarse_phantom, coarse_registration):
    mapped = apply_matrix(coarse_registration.rigid_matrix, coarse_phantom.mr_points)
    assert np.linalg.norm(mapped - coarse_phantom.ct_points, axis=1).mean() < 6


@pytest.mark.parametrize(("index", "name"), [(0, "ct_labels"), (1, "mr_labels")])
def test_organ_labels_lie_on_their_scan(coarse_phantom, swapped, index, name):
    expected = getattr(coarse_phantom, name)
    actual = resample_volume(swapped.organ_labels[index], expected.grid, nearest=True)
    assert compute_dice(actual.voxels == 1, expected.voxels == 1) > 0.8


def test_swapping_scans_swaps_fields_exactly(coarse_registration, swapped):
    assert np.array_equal(swapped.moving_to_fixed.vectors, coarse_registration.fixed_to_moving.vectors)
    assert np.array_equal(swapped.fixed_to_moving.vectors, coarse_registration.moving_to_fixed.vectors)


def test_swapping_scans_inverts_rigid_part(coarse_registration, swapped):
    assert swapped.rigid_matrix @ coarse_registration.rigid_matrix == pytest.approx(np.eye(4))


def test_swapping_scans_moves_overlap_to_fixed_scan(coarse_registration, swapped):
    points = transform_points(
        sample_mask_points(coarse_registration.overlap, 2000), coarse_registration.fixed_to_moving
    )
    assert np.nanmean(sample_volume(swapped.overlap, points, nearest=True)) > 0.9


def test_registration_to_itself_is_identity(register, coarse_phantom):
    result = register(coarse_phantom.mr, coarse_phantom.mr)
    points = sample_mask_points(result.overlap, 5000)
    assert compute_tre(result.fixed_to_moving, points, points).max() < 0.2 and result.verdict.level == "good"


def test_rigid_preset_field_equals_its_rigid_matrix(register, coarse_phantom):
    result, points = register(coarse_phantom.mr, coarse_phantom.ct, Settings("rigid")), coarse_phantom.mr_points
    assert compute_tre(result.fixed_to_moving, points, apply_matrix(result.rigid_matrix, points)).max() < 0.01


def test_fast_preset_tre_is_under_half_a_voxel(register, coarse_phantom, compute_phantom_tre):
    assert compute_phantom_tre(register(coarse_phantom.mr, coarse_phantom.ct, Settings("fast")).fixed_to_moving) < 3


def test_paper_preset_keeps_two_distinct_streams(register, coarse_phantom):
    streams = register(coarse_phantom.mr, coarse_phantom.ct, Settings("paper", keep_streams=True)).streams
    assert not np.allclose(streams["phi_o"].vectors, streams["phi_s"].vectors, atol=0.1)


def test_paper_preset_reports_unused_streams(register, coarse_phantom, monkeypatch):
    monkeypatch.setattr(pipeline, "shows_abdomen", lambda _: False)
    result = register(coarse_phantom.mr, coarse_phantom.mr, Settings("paper"))
    assert "the streams did not run" in " ".join(result.verdict.reasons)


def test_mirrored_header_fails_with_cause(register, coarse_phantom):
    ct = perturbations.transform_header(coarse_phantom.ct, perturbations.MIRROR_LEFT_RIGHT)
    verdict = register(coarse_phantom.mr, ct, Settings("rigid")).verdict
    assert verdict.level == "failed" and "moving CT seems to be mirrored" in verdict.reasons[0]


def test_unrelated_scan_fails(register, coarse_phantom):
    ct = coarse_phantom.ct
    shuffled = ct.voxels.copy()
    is_body = shuffled > -500
    shuffled[is_body] = np.random.default_rng(0).permutation(shuffled[is_body])
    assert register(coarse_phantom.mr, replace(ct, voxels=shuffled), Settings("rigid")).verdict.level == "failed"
