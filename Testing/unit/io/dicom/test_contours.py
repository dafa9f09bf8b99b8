import numpy as np
import pytest
from scipy import ndimage

from dualstream.io.dicom.contours import Patch, compute_polygon_area, fill_polygons, trace_polygons

SHAPE = (17, 23)


def make_square(left, top, size):
    return np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * size + np.array([left, top]) - 0.5


def make_square_mask(left, top, size):
    mask = np.zeros(SHAPE, bool)
    mask[top : top + size, left : left + size] = True
    return mask


def fill_mask(polygons, use_xor=False):
    patch, _ = fill_polygons(polygons, use_xor)
    canvas = Patch(np.array([-2, -2]), np.zeros(np.add(SHAPE, 4), bool))
    canvas.get_window(patch)[:] = patch.mask
    return canvas.mask[2:-2, 2:-2]


def make_random_mask(seed):
    rng = np.random.default_rng(seed)
    return rng.random(SHAPE) < rng.uniform(0.1, 0.95)


@pytest.mark.parametrize("seed", range(20))
def test_fill_polygons_restores_traced_mask(seed):
    assert np.array_equal(fill_mask(trace_polygons(make_random_mask(seed))), make_random_mask(seed))


@pytest.mark.parametrize("seed", range(5))
def test_trace_polygons_gives_area_of_each_component(seed):
    sizes = np.bincount(ndimage.label(make_random_mask(seed))[0].ravel())[1:]
    areas = [compute_polygon_area(polygon) for polygon in trace_polygons(make_random_mask(seed))]
    assert sorted(areas) == pytest.approx(sorted(sizes), rel=0.03)


def test_trace_polygons_follows_circle_without_steps():
    (polygon,) = trace_polygons(np.hypot(*(np.indices((60, 60)) - np.array([30.3, 29.6])[:, None, None])) < 20)
    perimeter = np.linalg.norm(polygon - np.roll(polygon, 1, 0), axis=1).sum()
    assert perimeter == pytest.approx(2 * np.pi * 20, rel=0.005)


@pytest.mark.parametrize(
    ("squares", "combine"),
    [
        ([(2, 2, 10), (4, 4, 3)], lambda a, b: a & ~b),
        ([(2, 2, 10), (2, 4, 3)], lambda a, b: a & ~b),
        ([(1, 1, 14), (3, 3, 9), (5, 5, 3)], lambda a, b, c: a & ~b | c),
        ([(2, 2, 10), (8, 4, 10)], lambda a, b: a | b),
        ([(2, 2, 10), (2, 2, 10)], lambda a, b: a),
        ([(2, 2, 10), (4, 4, 3), (4, 4, 3), (2, 2, 10)], lambda a, b, *_: a & ~b),
    ],
    ids=["hole", "touching hole", "island", "crossing", "repeated", "repeated ring"],
)
def test_fill_polygons_combines_overlapping_polygons(squares, combine):
    expected = combine(*(make_square_mask(*square) for square in squares))
    assert np.array_equal(fill_mask([make_square(*square) for square in squares]), expected)


def test_fill_polygons_ignores_start_and_direction_of_repeated_polygon():
    square = make_square(2, 2, 10)
    assert fill_mask([square, np.roll(square, 1, 0)[::-1] + 0.001]).sum() == 100


def test_fill_polygons_makes_hole_of_xor_intersection():
    assert fill_mask([make_square(2, 2, 10), make_square(8, 4, 10)], use_xor=True).sum() == 200 - 2 * 32


def test_fill_polygons_keeps_polygon_smaller_than_pixel():
    assert np.array_equal(fill_mask([make_square(5.6, 7.6, 0.3)]), make_square_mask(5, 7, 1))
