import pytest

from dualstream.quality.table import Measure, create_distance_row, create_row, format_cells, format_summary, select_rows

STORED_ROW = {
    "measure": "TRE, mean",
    "structure": "3 landmarks",
    "value": 1.234,
    "unit": "mm",
    "tolerance": "at most 2.0 mm",
    "within": True,
    "independent": False,
    "note": "",
}
"""A row as release 0.2 stores it."""


def test_select_rows_finds_a_stored_row():
    assert select_rows([STORED_ROW, create_row(Measure.DICE, 0.9)], Measure.MEAN_TRE) == [STORED_ROW]


def test_select_rows_skips_guided_and_unmeasured_rows():
    assert select_rows([STORED_ROW, create_row(Measure.MEAN_TRE, None)], Measure.MEAN_TRE, independent_only=True) == []


def test_format_summary_marks_guidance():
    assert format_summary([STORED_ROW]) == ["TRE, mean, 3 landmarks: 1.23 mm (used as guidance, not independent)"]


def test_create_distance_row_compares_the_displayed_value():
    assert format_cells(create_distance_row(Measure.HD95, 2.004, 2.0))[1:4] == ("2.00 mm", "at most 2 mm", "yes")


@pytest.mark.parametrize("name", ["=1+1", "@SUM(A1)", "a\t=1+1", "a\n=1+1"])
def test_format_cells_starts_no_cell_with_the_structure_name(name):
    cells = "\t".join(format_cells(STORED_ROW | {"structure": name})).replace("\n", "\t").split("\t")
    assert not any(cell.startswith(("=", "@")) for cell in cells)
