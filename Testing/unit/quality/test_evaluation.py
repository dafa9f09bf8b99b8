import numpy as np
import pytest

from dualstream.errors import InputError
from dualstream.quality.evaluation import MISSING_DISTANCE_MM, score_missing_case, score_transform, summarize_scores
from support.quality_factories import (
    CENTER,
    FIXED,
    MOVING,
    SHIFT,
    get_true_registration,
    make_labels,
    make_organ_labels,
    make_sphere,
)


def score_field(**options):
    registration = get_true_registration()
    return score_transform(FIXED, MOVING.grid, registration.fixed_to_moving, registration.moving_to_fixed, **options)


@pytest.fixture(scope="module")
def scores():
    offset = np.array([6, 0, 8])
    return score_field(**make_organ_labels(offset=offset), landmarks=(CENTER[None], CENTER[None] + SHIFT + offset))


@pytest.mark.parametrize(
    ("key", "expected", "tolerance"),
    [
        ("dice_before", 0, 0),
        ("dice", 0.704, 0.01),
        ("hd95_mm", 9.5, 1),
        ("tre_mm", 10, 1e-3),
        ("jacobian_at_points", 1, 1e-3),
        ("folded_voxels", 0, 0),
        ("inverse_max_mm", 0, 1e-3),
    ],
)
def test_score_transform_of_a_misplaced_sphere(scores, key, expected, tolerance):
    assert scores[key] == pytest.approx(expected, abs=tolerance)


def test_score_transform_penalizes_a_lost_organ():
    labels = make_organ_labels() | {"moving_labels": make_labels(organ=make_sphere(MOVING, CENTER, 0))}
    assert score_field(**labels)["organs"]["organ"] == {
        "dice_before": 0,
        "dice": 0,
        "hd95_mm": MISSING_DISTANCE_MM,
    }


def test_score_transform_raises_if_no_label_is_selected():
    with pytest.raises(InputError, match="none of the labels"):
        score_field(**make_organ_labels(), label_names=["liver"])


def test_summarize_scores_counts_a_missing_case_against_the_mean():
    summary = summarize_scores([{"dice": 0.9, "hd95_mm": 4.0}, score_missing_case(True, False)])
    assert summary == {"dice": 0.45, "hd95_mm": 52, "missing": 1, "worst_dice": 0}
