import numpy as np
import pytest
from scipy import ndimage

from dualstream.core.field import Field
from dualstream.core.grid import Grid
from dualstream.core.segmentation import Segmentation
from dualstream.core.volume import Volume
from dualstream.errors import InputError
from dualstream.resampling.transform_pair import TransformPair
from support.factories import evaluate_texture, make_oblique_grid, make_scan
from support.fake_pipeline import sample_field
from support.known_pair import FIXED_GRID, MOVING_GRID, make_ball_labels, map_fixed_to_moving, map_moving_to_fixed

FORWARD, INVERSE = sample_field(map_fixed_to_moving, FIXED_GRID), sample_field(map_moving_to_fixed, MOVING_GRID)
PAIRS = {
    "both": TransformPair(FORWARD, INVERSE),
    "forward only": TransformPair(FORWARD),
    "inverse only": TransformPair(None, INVERSE),
}
FINE_GRID = make_oblique_grid((30, 70, 70), (1.25, 1.25, 3), (0, 0, 10), MOVING_GRID.centre)
THICK_GRID = make_oblique_grid((20, 70, 70), (1.6, 1.6, 6), (2, 0, 0), MOVING_GRID.centre)


def warp_onto_thick_slices(voxels):
    source = Segmentation.from_label_map(Volume(voxels, FINE_GRID))
    return TransformPair(np.eye(4)).warp_segmentation(source, THICK_GRID)


def make_lesions(values, background=0):
    """20 lesions of 5 x 5 x 3 mm, each on another slice."""
    voxels = np.full(FINE_GRID.shape, background, np.uint8)
    for index, value in enumerate(values):
        j, i = 8 + 12 * (index // 5), 8 + 12 * (index % 5)
        voxels[5 + index, j : j + 4, i : i + 4] = value
    return voxels


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_transform_points_follows_known_transform(pair):
    expected = FIXED_GRID.to_world(np.random.default_rng(0).uniform(0, 15, (50, 3)))
    assert pair.transform_points(map_fixed_to_moving(expected)) == pytest.approx(expected, abs=0.06)


def test_transform_points_uses_opposite_field_outside_grid():
    expected = MOVING_GRID.to_world([(1, 1, 1), (40, 2, 42)])
    actual = PAIRS["both"].reverse().transform_points(map_moving_to_fixed(expected))
    assert actual == pytest.approx(expected, abs=0.06)


def test_transform_points_rejects_field_that_cannot_be_inverted():
    nodes = Grid.from_parts((12, 12, 12), 3.0)
    field = Field(np.random.default_rng(0).normal(0, 6, (12, 12, 12, 3)), nodes)
    with pytest.raises(InputError, match="cannot be inverted"):
        TransformPair(field).transform_points(nodes.points().reshape(-1, 3))


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_warp_image_follows_known_transform(pair):
    grid = FIXED_GRID.get_subgrid((2, 4, 8), (14, 32, 32))
    actual = pair.warp_image(make_scan(MOVING_GRID), grid).voxels
    assert np.abs(actual - evaluate_texture(map_fixed_to_moving(grid.points()))).max() < 5


def test_warp_dose_is_zero_outside_dose_grid():
    grid = make_oblique_grid((6, 6, 6), 3.0, center=MOVING_GRID.centre)
    dose = PAIRS["both"].warp_dose(Volume(np.full(grid.shape, 20, np.int16), grid), FIXED_GRID)
    assert np.unique(dose.voxels).tolist() == [0, 20]


def test_warp_dose_does_not_round_integers():
    assert (PAIRS["both"].warp_dose(make_scan(MOVING_GRID), FIXED_GRID).voxels % 1).any()


@pytest.mark.parametrize("name", ["both", "forward only"])
def test_warp_segmentation_keeps_segment_beyond_grid_whole(name):
    source = Segmentation.from_label_map(make_ball_labels(MOVING_GRID, MOVING_GRID.to_world((20, 20, 9)), 24))
    warped = PAIRS[name].warp_segmentation(source, FIXED_GRID)
    assert warped.compute_volume_ml(warped.segments[0]) == pytest.approx(4 / 3 * np.pi * 2.4**3, rel=0.03)


def test_warp_segmentation_returns_given_grid_for_segment_inside_it():
    source = Segmentation.from_label_map(make_ball_labels(MOVING_GRID, MOVING_GRID.centre, 12))
    assert PAIRS["both"].warp_segmentation(source, FIXED_GRID).grid.matches(FIXED_GRID)


@pytest.mark.parametrize("background", [0, 99])
def test_warp_segmentation_conserves_volume_of_thin_lesions(background):
    warped = warp_onto_thick_slices(make_lesions(range(1, 21), background))
    volumes_ml = [warped.compute_volume_ml(segment) for segment in warped.segments[:20]]
    assert volumes_ml == pytest.approx([0.075] * 20, rel=0.05)


def test_warp_segmentation_keeps_every_component_of_one_label():
    assert ndimage.label(warp_onto_thick_slices(make_lesions([1] * 20)).layers[0].voxels, np.ones((3, 3, 3)))[1] == 20


def test_warp_segmentation_leaves_no_hole_around_lesions():
    voxels = warp_onto_thick_slices(make_lesions(range(1, 21), 99)).layers[0].voxels
    assert np.array_equal(voxels > 0, ndimage.binary_fill_holes(voxels > 0))


def test_warp_segmentation_copies_labels_under_identity():
    voxels = make_lesions(range(1, 21))
    warped = TransformPair(np.eye(4)).warp_segmentation(
        Segmentation.from_label_map(Volume(voxels, FINE_GRID)), FINE_GRID
    )
    assert np.array_equal(warped.layers[0].voxels, voxels)


def test_warp_segmentation_names_segment_that_has_no_voxel_left():
    labels = Volume(
        np.array([[[1, 2]]], np.uint8), Grid.from_parts((1, 1, 2), 0.5, THICK_GRID.origin, THICK_GRID.direction)
    )
    warped = TransformPair(np.eye(4)).warp_segmentation(Segmentation.from_label_map(labels), THICK_GRID.with_spacing(9))
    assert [loss.structure for loss in warped.losses] == ["2"]
