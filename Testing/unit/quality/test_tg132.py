from dataclasses import replace

import numpy as np
import pytest

from dualstream.core.field import Field
from dualstream.core.guidance import Guidance
from dualstream.core.volume import Volume
from dualstream.quality.tolerances import Tolerances
from support.quality_factories import (
    CENTER,
    FIXED,
    MOVING,
    SHIFT,
    assess_pair,
    get_true_registration,
    index_rows,
    make_labels,
    make_organ_labels,
    make_registration,
    make_scan,
    make_sphere,
)


def test_true_transform_is_within_every_tolerance():
    points = CENTER + 20 * np.eye(3)
    rows = index_rows(assess_pair(**make_organ_labels(), landmarks=(points, points + SHIFT)))
    unjudged = [name for name, row in rows.items() if row["within"] is not True]
    assert unjudged == ["Jacobian, highest", "Volume: organ"]


@pytest.mark.parametrize(
    ("measure", "expected", "tolerance"),
    [
        ("Dice", 1 - 0.75 * 0.4 + 0.4**3 / 16, 0.01),
        ("Mean surface distance", 5, 0.7),
        ("HD95", 9.5, 1),
        ("Volume", 4 / 3 * np.pi * 2.5**3, 0.5),
    ],
)
def test_misplaced_sphere_has_the_analytic_value(measure, expected, tolerance):
    rows = index_rows(assess_pair(**make_organ_labels(offset=np.array([6, 0, 8]))))
    assert rows[f"{measure}: organ"]["value"] == pytest.approx(expected, abs=tolerance)


def test_hd95_of_a_large_structure_keeps_the_resolution_of_its_masks():
    scans = [make_scan((90, 90, 90), (1, 1, 1), center, 3) for center in (CENTER, CENTER + SHIFT)]
    rows = index_rows(assess_pair(scans=scans, **make_organ_labels(offset=0.3, radii=(42, 42), scans=scans)))
    assert rows["HD95: organ"]["value"] < 1.2


@pytest.mark.parametrize("side", ["fixed_labels", "moving_labels"])
def test_volume_change_is_that_of_the_moving_anatomy(side):
    registration = make_registration(lambda points: (points - CENTER) / 1.1 + CENTER + SHIFT)
    rows = index_rows(assess_pair(registration, **{side: make_organ_labels(radii=(3, 3))[side]}))
    assert rows["Volume change: organ"]["value"] == pytest.approx(33.1, abs=0.1)


def test_fold_count_finds_a_single_fold():
    field = get_true_registration().fixed_to_moving
    vectors = field.vectors.copy()
    vectors[tuple(np.array(field.grid.shape) // 2)] += (15, 0, 0)
    row = index_rows(assess_pair(replace(get_true_registration(), fixed_to_moving=Field(vectors, field.grid))))[
        "Folded voxels"
    ]
    assert (row["value"], row["within"]) == (1, False)


def test_inverse_consistency_measures_a_wrong_inverse():
    registration = make_registration(lambda points: points + SHIFT, lambda points: points - SHIFT + (0, 3, 4))
    assert index_rows(assess_pair(registration))["Inverse consistency, mean"]["value"] == pytest.approx(5, abs=0.01)


def test_mean_tre_tolerance_is_capped_for_thick_slices():
    scans = make_scan((10, 56, 64), (1.6, 1.8, 9), CENTER, 1), MOVING
    rows = index_rows(assess_pair(scans=scans, landmarks=(CENTER[None], CENTER[None] + SHIFT + (0, 0, 7))))
    assert [rows[f"TRE, {name}: 1 landmark"]["within"] for name in ("mean", "largest")] == [False, True]


def test_site_tolerance_replaces_the_default():
    row = index_rows(assess_pair(**make_organ_labels(offset=2.0), tolerances=Tolerances(min_dice=0.95)))["Dice: organ"]
    assert (row["tolerance"], row["within"]) == ("at least 0.95", False)


@pytest.mark.parametrize("slab_index", [0, 1])
@pytest.mark.parametrize(("radius", "dice"), [(25, 1), (15, 0.51)])
def test_truncated_organ_is_compared_inside_the_slab(slab_index, radius, dice):
    slab = make_scan((5, 56, 64), (1.6, 1.8, 2.5), CENTER + slab_index * SHIFT, 3)
    scans = (FIXED, slab) if slab_index else (slab, MOVING)
    rows = index_rows(assess_pair(scans=scans, **make_organ_labels(radii=(25, radius), scans=scans)))
    assert rows["Dice: organ"]["value"] == pytest.approx(dice, abs=0.05)
    assert rows["Mean surface distance: organ"]["value"] == pytest.approx(25 - radius, abs=1.1)


def test_estimated_error_is_sampled_where_the_structure_arrives():
    grid = get_true_registration().estimated_error.grid
    error = Volume(np.where(grid.points()[..., 0] > CENTER[0], 8, 1).astype(np.float32), grid)
    offset = np.array([20, 0, 0])
    labels = make_labels(
        left=make_sphere(MOVING, CENTER + SHIFT + offset, 6), right=make_sphere(MOVING, CENTER + SHIFT - offset, 6)
    )
    rows = index_rows(assess_pair(replace(get_true_registration(), estimated_error=error), moving_labels=labels))
    assert [rows[f"Estimated error: {name}"]["value"] for name in ("left", "right")] == [8, 1]


def test_empty_segment_is_not_measured():
    row = index_rows(assess_pair(moving_labels=make_labels(empty=make_sphere(MOVING, CENTER, 1))))[
        "Volume change: empty"
    ]
    assert (row["value"], row["within"], row["note"]) == (None, None, "the segment is empty")


def test_dice_is_zero_if_only_the_partner_is_outside_the_scan():
    distant = make_scan((8, 8, 8), (2, 2, 2), CENTER + 900, 0)
    labels = make_organ_labels() | {"moving_labels": make_labels(organ=make_sphere(distant, CENTER + 900, 5))}
    assert index_rows(assess_pair(**labels))["Dice: organ"]["value"] == 0


def test_dice_is_not_measured_outside_both_scans():
    labels = make_labels(organ=make_sphere(make_scan((8, 8, 8), (2, 2, 2), CENTER + 900, 0), CENTER + 900, 5))
    assert index_rows(assess_pair(fixed_labels=labels, moving_labels=labels))["Dice: organ"]["value"] is None


def test_inverse_consistency_is_not_measured_without_overlap():
    overlap = get_true_registration().overlap
    registration = replace(get_true_registration(), overlap=Volume(0 * overlap.voxels, overlap.grid))
    assert index_rows(assess_pair(registration))["Inverse consistency, mean"]["note"] == "the scans do not overlap"


def test_landmarks_near_guiding_ones_are_not_independent():
    points = CENTER + np.array([[0, 0, 0], [4, 0, 0], [30, 0, 0]])
    partners = points + SHIFT + np.array([[0, 0, 0], [0, 0, 0], [0, 6, 0]])
    rows = index_rows(
        assess_pair(landmarks=(points, partners), guidance=Guidance(landmarks=(points[:1], partners[:1])))
    )
    actual = {
        row["structure"]: (row["independent"], round(row["value"])) for row in rows.values() if "TRE" in row["measure"]
    }
    assert actual == {"1 landmark": (True, 6), "2 landmarks": (False, 0)}
