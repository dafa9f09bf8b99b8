"""Guidance reaches the pipeline where the views show it, and the user's own data reaches the verdict."""

import numpy as np
import pytest

import dualstream
from dualstream.quality.table import GUIDANCE_NOTE
from dualstream.resampling.points import transform_points
from DualStreamRegistrationLib import register
from DualStreamRegistrationLib.logic.job import CancelledError
from DualStreamRegistrationLib.logic.registration import start_registration
from DualStreamRegistrationLib.scene.request import Request
from slicer_extension import factories
from slicer_extension.factories import BALLS, CENTER, POINTS, add_points, add_segmentation, transform_between
from slicer_extension.harness.scene import save_node
from slicer_extension.harness.workers import fixed_to_moving, moving_to_fixed

TUMOR = {"tumor": BALLS["tumor"]}


def compute_center(mask):
    return mask.grid.points()[mask.voxels > 0].mean(0)


@pytest.fixture
def true_pairs(scans):
    """Contours and landmarks that agree with the known transform."""
    return {
        "segmentation": add_segmentation(scans[1], TUMOR),
        "fixed_segmentation": add_segmentation(scans[0], {"Tumor": (moving_to_fixed(CENTER), 16)}),
        "landmarks": (add_points(POINTS), add_points(fixed_to_moving(POINTS))),
    }


def get_evidence_cells(result):
    return {cells[-1] for name, cells in factories.read_table(result.table).items() if name.startswith(("Dice", "TRE"))}


@pytest.mark.parametrize("is_applied", [False, True])
def test_correction_gets_all_guidance_in_world_coordinates(scans, pipeline, subtests, is_applied):
    on_fixed, on_moving = (add_segmentation(scan, TUMOR) for scan in scans)
    landmarks = add_points(POINTS), add_points(POINTS + 3)
    parent = factories.put_under(factories.add_linear_transform(), scans[1], on_moving, landmarks[1])
    first = register(*scans)
    if is_applied:
        factories.put_under(first.transform, scans[1], landmarks[1])
    options = {"rigid": [(on_moving, "tumor", "moving")], "focus": [(on_fixed, "id9", "fixed")]}
    register(
        *scans,
        on_moving,
        previous=first,
        landmarks=landmarks,
        fixed_segmentation=on_fixed,
        guide_with_contours=True,
        **options,
    )
    guidance, moving_center = pipeline.last_call.guidance, transform_between(parent, None, CENTER)
    with subtests.test("previous"):
        assert transform_points(POINTS, guidance.previous) == pytest.approx(fixed_to_moving(POINTS), abs=0.05)
    with subtests.test("landmarks"):
        expected = np.stack([POINTS, transform_between(parent, None, POINTS + 3)])
        assert np.stack(guidance.landmarks) == pytest.approx(expected, abs=1e-3)
    with subtests.test("masks"):
        masks = [*guidance.contours[0], guidance.focus[0].mask, guidance.rigid[0].mask]
        assert np.array([*map(compute_center, masks)]) == pytest.approx(np.array([CENTER, moving_center] * 2), abs=0.6)


def test_correction_keeps_earlier_guidance(scans, pipeline, true_pairs, scene):
    first = register(*scans, landmarks=true_pairs["landmarks"], rigid=[(true_pairs["segmentation"], "tumor", "moving")])
    for node in (*true_pairs["landmarks"], true_pairs["segmentation"]):
        scene.RemoveNode(node)
    register(*scans, previous=first)
    assert pipeline.last_call.guidance.count_by_kind() == {"landmarks": len(POINTS), "rigid": 1, "previous": 1}


def test_correction_without_keep_guidance_uses_only_given_guidance(scans, pipeline, true_pairs):
    register(*scans, previous=register(*scans, landmarks=true_pairs["landmarks"]), keep_guidance=False)
    assert pipeline.last_call.guidance.count_by_kind() == {"previous": 1}


def test_correction_after_moving_scan_was_moved_reports_dropped_guidance(scans, true_pairs):
    first = register(*scans, landmarks=true_pairs["landmarks"])
    factories.put_under(factories.add_linear_transform(), scans[1])
    assert "landmarks" in " ".join(register(*scans, previous=first).verdict.reasons)


def test_scoring_data_does_not_reach_pipeline(scans, pipeline, true_pairs):
    result = register(*scans, **true_pairs, guide_with_landmarks=False)
    assert (pipeline.last_call.guidance.count_by_kind(), get_evidence_cells(result)) == ({}, {""})


def test_guiding_data_is_marked_as_not_independent(scans, true_pairs):
    assert get_evidence_cells(register(*scans, **true_pairs, guide_with_contours=True)) == {GUIDANCE_NOTE}


def test_landmarks_outside_tolerance_cap_verdict(scans):
    landmarks = add_points(POINTS), add_points(POINTS - 5)
    assert register(*scans, landmarks=landmarks, guide_with_landmarks=False).verdict.level == "check"


def test_tolerances_reach_verdict(scans):
    result = register(*scans, add_segmentation(scans[1], TUMOR), tolerances={"max_estimated_error_mm": 0.5})
    assert result.verdict.level == "check"


def test_nodes_give_same_contours_as_files(scans, pipeline, tmp_path):
    contours = add_segmentation(scans[1], TUMOR)
    names = "mr.nrrd", "ct.nrrd", "contours.seg.nrrd"
    fixed, moving, labels = (
        save_node(node, tmp_path / name) for node, name in zip((*scans, contours), names, strict=True)
    )
    expected = dualstream.register(fixed, moving, moving_labels=labels, pipeline=pipeline).labels.layers[0].voxels
    actual = factories.get_segment_mask(register(*scans, contours).segmentation, "tumor", scans[0])
    assert np.array_equal(actual, expected > 0)


@pytest.mark.parametrize("removed", ["scene", "scan", "contours"])
def test_job_is_cancelled_when_input_is_removed(scene, scans, worker, removed):
    contours = add_segmentation(scans[1], TUMOR)
    worker.is_paused = True
    job = start_registration(Request(*scans, contours), worker)
    job.advance_steps()
    scene.Clear() if removed == "scene" else scene.RemoveNode(scans[0] if removed == "scan" else contours)
    with pytest.raises(CancelledError, match="was removed"):
        job.wait_for_result()
