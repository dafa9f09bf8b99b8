import numpy as np
import pytest

from dualstream import InputError, Volume
from dualstream.core.segmentation import Segmentation, match_segments
from support.factories import get_center, make_ball, make_oblique_grid, make_scan, make_segmentation

GRID = make_oblique_grid()
BALL = make_ball(GRID, get_center(GRID), 9)


def make_named(*names):
    """A segmentation with these segments. A single integer gives a label map of that value."""
    if isinstance(names[0], int):
        return Segmentation.from_label_map(Volume(BALL * names[0], GRID))
    return make_segmentation(GRID, **dict.fromkeys(names, BALL))


@pytest.mark.parametrize(
    "convert", [lambda v: v, lambda v: (v // 4).astype(np.uint8), lambda v: (v > 500) * 0.5, lambda v: v / 1e4]
)
def test_from_label_map_refuses_intensity_image(convert):
    with pytest.raises(InputError, match="not a label map"):
        Segmentation.from_label_map(Volume(convert(make_scan().voxels), GRID))


@pytest.mark.parametrize("seed", range(5))
def test_get_cropped_mask_keeps_every_voxel_in_position(seed):
    mask = np.random.default_rng(seed).random(GRID.shape) < 0.0005 * seed
    segmentation = make_segmentation(GRID, other=BALL & ~mask, sparse=mask)
    cropped = segmentation.get_cropped_mask(segmentation.segments[1])
    assert np.allclose(cropped.grid.points()[cropped.voxels == 1], GRID.points()[mask])


def test_compute_volume_ml_counts_voxels():
    segmentation = make_named("ball")
    assert segmentation.compute_volume_ml(segmentation.segments[0]) == pytest.approx(BALL.sum() * 12 / 1000)


def test_select_segments_lists_names_for_unknown_segment():
    with pytest.raises(InputError, match="no segment 'c'; choose from a, b"):
        make_named("a", "b").select_segments(["A", "c"])


def test_match_segments_ignores_order_case_and_spacing():
    pairs = match_segments(make_named("Liver", "left_kidney", "x"), make_named("Left kidney", "spleen", "liver"))
    assert [(a.name, b.name) for a, b in pairs] == [("Liver", "liver"), ("left_kidney", "Left kidney")]


def test_match_segments_ignores_unicode_form():
    assert len(match_segments(make_named("L\u00e4sion", "a"), make_named("La\u0308sion", "b"))) == 1


def test_match_segments_pairs_label_value_with_default_name():
    assert [b.name for _, b in match_segments(make_named(2), make_named("liver", "Segment_2"))] == ["Segment_2"]


def test_match_segments_refuses_duplicate_names():
    with pytest.raises(InputError, match="several segments are named 'a'"):
        match_segments(make_named("a", "A"), make_named("a", "b"))


@pytest.mark.parametrize(("fixed", "moving"), [(1, 255), (3, 3), (1, "liver"), ("Segment_1", "GTV"), ("GTV", "gtv")])
def test_match_segments_pairs_compatible_single_segments(fixed, moving):
    assert len(match_segments(make_named(fixed), make_named(moving))) == 1


@pytest.mark.parametrize(("fixed", "moving"), [(2, 3), (1, 2), ("right kidney", "left kidney")])
def test_match_segments_refuses_contradictory_single_segments(fixed, moving):
    with pytest.raises(InputError, match=f"'{fixed}' .* '{moving}'"):
        match_segments(make_named(fixed), make_named(moving))
