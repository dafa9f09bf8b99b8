from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from dualstream.core.affine import apply_matrix, make_matrix
from dualstream.core.guidance import Guidance, Region
from dualstream.errors import InputError
from dualstream.quality.metrics import compute_dice, compute_jacobian_determinant, compute_tre, sample_mask_points
from dualstream.resampling.points import transform_points
from dualstream.resampling.volumes import resample_volume, sample_volume
from dualstream.settings import Settings
from support import perturbations

RIGID = Settings("rigid")


def select_organ(labels, value):
    return replace(labels, voxels=labels.voxels == value)


@pytest.fixture(scope="module")
def correct(register, coarse_phantom, coarse_registration):
    def run_correction(previous=coarse_registration.fixed_to_moving, settings=None, **guidance):
        return register(coarse_phantom.mr, coarse_phantom.ct, settings, Guidance(previous=previous, **guidance))

    return run_correction


@pytest.fixture(scope="module")
def landmark_correction(register, coarse_phantom, coarse_registration):
    """With the CT fixed, so that the previous field is inverted numerically."""
    point, previous = coarse_phantom.ct_points[:1], coarse_registration.moving_to_fixed
    landmarks = point, transform_points(point, previous) + np.array([6, 0, 8])
    result = register(coarse_phantom.ct, coarse_phantom.mr, guidance=Guidance(previous=previous, landmarks=landmarks))
    return landmarks, result


@pytest.fixture(scope="module")
def shifted_contours(coarse_phantom):
    fixed, moving = select_organ(coarse_phantom.mr_labels, 2), select_organ(coarse_phantom.ct_labels, 2)
    return fixed, perturbations.transform_header(moving, make_matrix(np.eye(3), (0, 0, 14)))


def compute_contour_dice(contours, result):
    fixed, moving = contours
    return compute_dice(fixed.voxels, resample_volume(moving, fixed.grid, result.fixed_to_moving, nearest=True).voxels)


def test_landmark_is_met(landmark_correction):
    landmarks, result = landmark_correction
    assert compute_tre(result.fixed_to_moving, *landmarks).max() < 1


def test_landmark_causes_no_fold(landmark_correction):
    assert compute_jacobian_determinant(landmark_correction[1].fixed_to_moving).voxels.min() > 0


def test_landmark_leaves_distant_points(coarse_phantom, coarse_registration, landmark_correction):
    (point, _), result = landmark_correction
    distant = coarse_phantom.ct_points[np.linalg.norm(coarse_phantom.ct_points - point, axis=1) > 90]
    expected = transform_points(distant, coarse_registration.moving_to_fixed)
    assert compute_tre(result.fixed_to_moving, distant, expected).mean() < 1.2


def test_rigid_region_keeps_volume(coarse_phantom, correct):
    kidney = select_organ(coarse_phantom.ct_labels, 3)
    jacobian = compute_jacobian_determinant(correct(rigid=(Region(kidney, "moving"),)).moving_to_fixed)
    assert sample_volume(jacobian, sample_mask_points(kidney, 5000)) == pytest.approx(1, abs=0.03)


def test_contours_override_images(correct, shifted_contours):
    assert compute_contour_dice(shifted_contours, correct(contours=(shifted_contours,))) > 0.85


def test_contours_guide_rigid_preset(correct, shifted_contours):
    assert compute_contour_dice(shifted_contours, correct(settings=RIGID, contours=(shifted_contours,))) > 0.8


def test_ignored_region_has_no_influence(register, coarse_phantom, compute_phantom_tre):
    mr = coarse_phantom.mr
    region = np.linalg.norm(mr.grid.points() - coarse_phantom.mr_points.mean(0), axis=-1) < 80
    corrupted = replace(mr, voxels=np.where(region, np.roll(mr.voxels, 3, 2), mr.voxels))
    guidance = Guidance(ignore=(Region(replace(mr, voxels=region), "fixed"),))
    assert compute_phantom_tre(register(corrupted, coarse_phantom.ct, guidance=guidance).fixed_to_moving) < 4


@pytest.mark.parametrize("kind", ["focus", "target_organ"])
def test_rigid_preset_fits_liver_alone(register, coarse_phantom, kind):
    """The liver and its surroundings are one slice lower in the moving scan; everything else is identical."""
    mr, liver = coarse_phantom.mr, select_organ(coarse_phantom.mr_labels, 1)
    is_near = ndimage.binary_dilation(liver.voxels, iterations=4)
    moving = replace(mr, voxels=np.where(is_near, np.roll(mr.voxels, -1, 0), mr.voxels))
    guidance = Guidance(**{kind: (Region(liver, "fixed"),) if kind == "focus" else "liver"})
    points = sample_mask_points(liver, 500)
    mapped = apply_matrix(register(mr, moving, RIGID, guidance).rigid_matrix, points)
    assert np.linalg.norm(mapped - (points - mr.grid.index_to_world[:3, 2]), axis=1).mean() < 1


def test_target_organ_decides_verdict(correct):
    assert "the error in the liver is at most" in correct(target_organ="liver").verdict.reasons[0]


def test_landmarks_reinitialize_distant_result(coarse_phantom, coarse_registration, correct, compute_phantom_tre):
    field = coarse_registration.fixed_to_moving
    distant = replace(field, vectors=field.vectors + np.float32([0, 0, 120]))
    result = correct(distant, landmarks=(coarse_phantom.mr_points[:3], coarse_phantom.ct_points[:3]))
    assert compute_phantom_tre(result.fixed_to_moving) < 3


@pytest.fixture(scope="module")
def conflicting_reasons(register, coarse_phantom, shifted_contours):
    """The verdict on a CT of the lowest slices, with guidance that cannot take effect."""
    ct = perturbations.crop_to_box(coarse_phantom.ct, (-999, -999, -999), (999, 999, -320))
    points = coarse_phantom.mr.grid.centre + np.array([[0, 0, -90], [0, 0, -90]])
    top = replace(coarse_phantom.mr, voxels=coarse_phantom.mr.grid.points()[..., 2] > -150)
    guidance = Guidance(
        initial=make_matrix(np.eye(3), (0, 0, 200)),
        landmarks=(points, coarse_phantom.mr_to_ct(points) + np.array([[-2, 0, 0], [2, 0, 0]])),
        ignore=(Region(top, "fixed"),),
    )
    return " ".join(register(coarse_phantom.mr, ct, RIGID, guidance).verdict.reasons)


@pytest.mark.parametrize(
    "reason", ["is missed by 2.0 mm", "initial transform contradicts the landmarks", "ignore region 1 lies outside"]
)
def test_ineffective_guidance_is_a_reason(conflicting_reasons, reason):
    assert reason in conflicting_reasons


def test_empty_region_is_rejected(coarse_phantom, correct):
    with pytest.raises(InputError, match="empty"):
        correct(rigid=(Region(select_organ(coarse_phantom.ct_labels, 99), "moving"),))


def test_mirroring_initial_transform_is_rejected(register, coarse_phantom):
    with pytest.raises(InputError, match="determinant -1"):
        register(coarse_phantom.ct, coarse_phantom.mr, guidance=Guidance(initial=perturbations.MIRROR_LEFT_RIGHT))


@pytest.mark.parametrize("offset_mm", [0, 70])
def test_initial_matrix_converges_from_a_distance(
    register, coarse_phantom, coarse_registration, compute_phantom_tre, offset_mm
):
    initial = make_matrix(np.eye(3), (0, 0, offset_mm)) @ coarse_registration.rigid_matrix
    result = register(coarse_phantom.mr, coarse_phantom.ct, RIGID, Guidance(initial=initial))
    assert compute_phantom_tre(result.fixed_to_moving) < 7 and result.verdict.level != "failed"


def test_initial_matrix_that_stays_wrong_fails_with_cause(register, coarse_phantom, coarse_registration):
    initial = make_matrix(np.eye(3), (0, 0, 170)) @ coarse_registration.rigid_matrix
    verdict = register(coarse_phantom.mr, coarse_phantom.ct, RIGID, Guidance(initial=initial)).verdict
    assert verdict.level == "failed" and "initial transform seems to be wrong" in verdict.reasons[0]
