from dataclasses import replace

import numpy as np
import pytest

from dualstream.core.provenance import DataLoss
from dualstream.core.result import Verdict
from dualstream.core.segmentation import Segmentation
from dualstream.core.volume import Volume
from support.quality_factories import (
    CENTER,
    FIXED,
    MOVING,
    SHIFT,
    assess_pair,
    get_true_registration,
    make_labels,
    make_organ_labels,
    make_registration,
    make_scan,
    make_sphere,
)

TARGET = make_labels(GTV=make_sphere(MOVING, CENTER + SHIFT, 10))
TRUNCATION = DataLoss("GTV is cut off by the series.", "GTV")


def with_estimated_error(error_mm):
    grid = get_true_registration().estimated_error.grid
    return replace(get_true_registration(), estimated_error=Volume(np.full(grid.shape, error_mm, np.float32), grid))


def with_volume_ratio(ratio):
    return make_registration(lambda points: (points - CENTER) / np.cbrt(ratio) + CENTER + SHIFT)


def assess_lost_target():
    return assess_pair(moving_labels=TARGET, warped_labels=make_labels(GTV=make_sphere(FIXED, CENTER, 0)))


def test_verdict_is_unchanged_within_tolerance():
    labels = make_organ_labels()
    assert assess_pair(**labels, warped_labels=labels["fixed_labels"]).verdict == get_true_registration().verdict


def test_disagreeing_contours_are_named():
    verdict = assess_pair(**make_organ_labels("liver", offset=np.array([0, 0, 12]))).verdict
    assert verdict.level == "check"
    assert verdict.reasons[0].startswith("The contours of the two scans do not agree: liver (Dice 0.6")


@pytest.mark.parametrize(("error_mm", "level"), [(2.5, "good"), (2.52, "check")])
def test_landmark_error_boundary(error_mm, level):
    assert assess_pair(landmarks=(CENTER[None], CENTER[None] + SHIFT + (error_mm, 0, 0))).verdict.level == level


@pytest.mark.parametrize(("ratio", "level"), [(0.898, "check"), (0.9, "good"), (1.1, "good"), (1.102, "check")])
def test_volume_change_boundary(ratio, level):
    assert assess_pair(with_volume_ratio(ratio), moving_labels=TARGET).verdict.level == level


def test_volume_change_is_named_with_its_value():
    assert assess_pair(with_volume_ratio(1.47), moving_labels=TARGET).verdict.reasons == (
        "The transform changes the volume of a structure: GTV (47.0 %, expected within 10 %).",
    )


@pytest.mark.parametrize(("error_mm", "level"), [(6.0, "good"), (6.02, "check")])
def test_estimated_error_boundary(error_mm, level):
    assert assess_pair(with_estimated_error(error_mm), moving_labels=TARGET).verdict.level == level


def test_estimated_error_of_a_structure_that_is_not_warped_does_not_cap():
    labels = make_labels(couch=make_sphere(FIXED, CENTER, 10))
    assert assess_pair(with_estimated_error(20), fixed_labels=labels).verdict.level == "good"


@pytest.mark.parametrize(("side", "level"), [("moving_labels", "check"), ("fixed_labels", "good")])
def test_structure_outside_the_overlap_caps_only_if_warped(side, level):
    distant = make_scan((8, 8, 8), (2, 2, 2), CENTER + 900, 0)
    assert assess_pair(**{side: make_labels(GTV=make_sphere(distant, CENTER + 900, 5))}).verdict.level == level


def test_lost_structure_is_named():
    assert "lost, wholly or mostly, on the grid of the output: GTV" in assess_lost_target().verdict.reasons[0]


def test_lost_structure_has_no_row_within_tolerance():
    assert {row["within"] for row in assess_lost_target().rows if row["structure"] == "GTV"} == {None, False}


def test_truncated_label_has_no_row_within_tolerance():
    labels = Segmentation.from_label_map(Volume(3 * TARGET.layers[0].voxels, TARGET.grid))
    rows = assess_pair(moving_labels=labels).add_losses([DataLoss("Segment 3 is cut off.", "3")]).rows
    assert {row["within"] for row in rows if row["structure"] == "label 3"} == {None}


def test_loss_is_a_reason_once():
    assessment = assess_pair(moving_labels=TARGET).add_losses([TRUNCATION]).add_losses([TRUNCATION])
    assert assessment.verdict == Verdict("check", (TRUNCATION.message,))


def test_informative_loss_is_reported_without_capping():
    report = assess_pair().add_losses([DataLoss("A point was skipped.", caps_verdict=False)]).to_report()
    assert (report["verdict"], report["quality"][-1]["note"]) == ("good", "A point was skipped.")


@pytest.mark.parametrize("level", ["check", "failed"])
def test_worse_verdict_keeps_its_level_and_reasons(level):
    registration = replace(get_true_registration(), verdict=Verdict(level, ("First.",)))
    assert assess_pair(registration).add_losses([TRUNCATION]).verdict == Verdict(level, ("First.", TRUNCATION.message))
