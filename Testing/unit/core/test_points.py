import numpy as np
import pytest

from dualstream import InputError
from dualstream.core.points import Points, pair_points


def make_points(*labels):
    return Points(np.arange(3.0 * len(labels)).reshape(-1, 3), labels)


def test_pair_points_orders_by_equal_labels():
    assert pair_points(make_points("a", "b"), make_points("b", "a")).positions[:, 0].tolist() == [3, 0]


@pytest.mark.parametrize("labels", [("PORTA_hepatis", "H\u00e9"), ("porta  hepatis", "he\u0301")])
def test_pair_points_ignores_case_spacing_and_unicode_form(labels):
    assert pair_points(make_points("h\u00e9", "porta hepatis"), make_points(*labels)).positions[:, 0].tolist() == [3, 0]


def test_pair_points_distinguishes_labels_that_differ_only_in_case():
    assert pair_points(make_points("a", "A"), make_points("A", "a")).positions[:, 0].tolist() == [3, 0]


def test_pair_points_keeps_order_for_unrelated_labels():
    assert pair_points(make_points("F-1", "F-2"), make_points("G-2", "G-1")).positions[:, 0].tolist() == [0, 3]


@pytest.mark.parametrize(("labels", "cause"), [("a", "counts must be equal"), ("bc", "only some labels")])
def test_pair_points_refuses_ambiguous_lists(labels, cause):
    with pytest.raises(InputError, match=cause):
        pair_points(make_points("a", "b"), make_points(*labels))
