import datetime

import pytest

from dualstream.errors import InputError
from dualstream.quality.review import Review, insert_review

PAGE = "<h1>Report</h1><p>Body</p>"


def test_insert_review_replaces_an_earlier_review():
    first = Review("A", "</section>\n</h1>", 4)
    assert insert_review(insert_review(PAGE, first), Review("B")) == insert_review(PAGE, Review("B"))


def test_insert_review_keeps_the_identification():
    identified = insert_review(PAGE, Review(identification={"Patient": "Doe"}))
    assert insert_review(identified, Review("B")) == insert_review(PAGE, Review("B", identification={"Patient": "Doe"}))


def test_insert_review_ticks_only_the_chosen_level():
    page = insert_review(PAGE, Review(accuracy_level=0))
    assert (page.count("☒ 0: Whole scan aligned"), page.count("☐")) == (1, 4)


@pytest.mark.parametrize(("reviewer", "is_dated"), [("A", True), ("", False)])
def test_insert_review_is_dated_only_with_a_reviewer(reviewer, is_dated):
    assert ("2020-02-03" in insert_review(PAGE, Review(reviewer, date=datetime.date(2020, 2, 3)))) == is_dated


@pytest.mark.parametrize("level", [-1, 5, "1"])
def test_review_rejects_an_unknown_level(level):
    with pytest.raises(InputError, match="expected 0 to 4"):
        Review(accuracy_level=level)
