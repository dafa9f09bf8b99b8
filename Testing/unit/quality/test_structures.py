import pytest

from dualstream.core.guidance import Guidance, Region
from support.quality_factories import (
    CENTER,
    FIXED,
    MOVING,
    SHIFT,
    assess_pair,
    index_rows,
    make_labels,
    make_organ_labels,
    make_registration,
    make_scan,
    make_sphere,
)


@pytest.fixture(scope="module")
def guidance():
    """The organ of `make_organ_labels`, redrawn on another grid."""
    redrawn = make_sphere(make_scan((30, 30, 30), (3, 3, 3), CENTER, 5), CENTER, 24)
    return Guidance(contours=((redrawn, make_sphere(MOVING, CENTER + SHIFT, 25)),))


def get_dice_independence(assessment):
    return {row["structure"]: row["independent"] for row in assessment.rows if row["measure"] == "Dice"}


def test_redrawn_guiding_contour_is_recognized(guidance):
    assert get_dice_independence(assess_pair(**make_organ_labels(), guidance=guidance)) == {"organ": False}


def test_tumor_inside_a_guiding_contour_stays_independent(guidance):
    assessment = assess_pair(**make_organ_labels("tumour", radii=(8, 8)), guidance=guidance)
    assert get_dice_independence(assessment) == {"tumour": True, "guiding contour 1": False}


def test_guidance_of_a_previous_result_is_not_independent():
    assert get_dice_independence(assess_pair(**make_organ_labels(), guided_before=["contours"])) == {"organ": False}


def test_rigid_segment_has_the_rigid_tolerance():
    guidance = Guidance(rigid=(Region(make_sphere(MOVING, CENTER + SHIFT, 25), "moving"),))
    row = index_rows(assess_pair(guidance=guidance))["Volume change: rigid segment 1"]
    assert (row["tolerance"], row["within"], row["independent"]) == ("within 1 %", True, False)


def test_tumor_among_the_labels_is_listed_once():
    tumor, zone = make_sphere(FIXED, CENTER, 8), make_sphere(MOVING, CENTER + SHIFT, 12)
    assessment = assess_pair(
        fixed_labels=make_labels(GTV=tumor), tumor=Region(tumor, "fixed"), ablation_zone=Region(zone, "moving")
    )
    assert [(structure.name, structure.source) for structure, _ in assessment.structure_rows] == [("GTV", "fixed")]


def test_inverse_warped_segment_is_judged_like_a_moving_one():
    registration = make_registration(lambda points: (points - CENTER) * 1.1 + CENTER + SHIFT)
    labels, warped = (
        make_labels(GTV=make_sphere(FIXED, CENTER, 10)),
        make_labels(GTV=make_sphere(MOVING, CENTER + SHIFT, 11)),
    )
    rows = assess_pair(registration, fixed_labels=labels, inverse_warped_labels=[(labels, warped)]).rows
    assert [(row["measure"], round(row["value"]), row["within"]) for row in rows if row["structure"] == "GTV"] == [
        ("Volume", 4, None),
        ("Warped volume", 6, True),
        ("Volume change", 33, False),
        ("Estimated error", 1, True),
    ]
