import json

import numpy as np
import pytest

from dualstream import InputError
from dualstream.core.points import Points
from dualstream.io.points import read_points, write_points

EXPECTED_POSITIONS = [[1.5, -20.25, 300.0], [-4.0, 5.0, -6.125]]
LABELLED_TABLE = "label,l,p,s\nA,1.5,-20.25,300\nB,-4,5,-6.125\n"
LINE_MARKUP = {
    "type": "Line",
    "name": "SECRET",
    "coordinateSystem": "RAS",
    "controlPoints": [{"label": "a", "position": [1, 2, 3], "description": "SECRET"}, {"position": [4, 5, 6]}],
}


@pytest.fixture
def read_text_points(tmp_path):
    def read(text, name="a.csv", coordinates=None):
        (tmp_path / name).write_bytes(text.encode())
        return read_points(tmp_path / name, coordinates)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "l,p,s\n1.5,-20.25,300\n-4,5,-6.125",
        "label,r,a,s,defined\nA,-1.5,20.25,300,1\nB,4,-5,-6.125,1\n",
        "\ufeffLandmarks, 2026;;\r\n;;\r\nS (mm);L (mm);P (mm)\r\n300;1,5;-20,25\r\n\r\n-6,125;-4;5\r\n;;\r\n",
        'sep=;\nname;L;P;S\n"a;b, c";1.5;\N{MINUS SIGN}20.25;3e2\nB;-4;+5;-6.125\n',
        "l\tp\ts\t\n1.5\t-20.25\t300\t\n-4\t5\t-6.125\t\n",
        "l,p,s\n1.5,-20.25,300\n# second page\nl,p,s\n-4,5,-6.125",
        LABELLED_TABLE + "Total,-2.5,-15.25,293.875\n",
        LABELLED_TABLE + "\nSumme:,,,\nMean,-1.25,-7.6,146.9\n",
    ],
)
def test_read_points_accepts_spreadsheet_forms(read_text_points, text):
    assert read_text_points(text).positions.tolist() == EXPECTED_POSITIONS


def test_read_points_reports_skipped_total_row(read_text_points):
    assert "Line 4" in read_text_points(LABELLED_TABLE + "TOTAL,1,2,3").losses[0].message


@pytest.mark.parametrize("text", ["x,y,z\n-1.5,20.25,300\n4,-5,-6.125\n", "-1,5;20,25;300\n4;-5;-6,125\n"])
def test_read_points_uses_given_coordinates_for_unlabelled_axes(read_text_points, text):
    assert read_text_points(text, coordinates="ras").positions.tolist() == EXPECTED_POSITIONS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y,z\n1,2,3", "LPS or RAS"),
        ("1,2,3", "LPS or RAS"),
        ("l,p,s\n1,2,3\n1,,3", "line 3: p is ''"),
        ("l,p,s\n1,5,2,5,3,5", "6 values for 3 columns"),
        ("l,p,s\n1,2,nan", "'nan'"),
        ("l,p,s,defined\n0,0,0,0", "not been placed"),
        ("l,p,s\n", "no points"),
        ("", "no points"),
        ("a,1,2,3", "names the columns"),
        (LABELLED_TABLE + ",-2.5,-15.25,293.875", "line 4: this row is the sum"),
        (LABELLED_TABLE + "Subtotal,1,2,3\nC,4,5,6", "line 4: 'Subtotal'"),
    ],
)
def test_read_points_refuses_invalid_table(read_text_points, text, cause):
    with pytest.raises(InputError, match=cause):
        read_text_points(text)


@pytest.mark.parametrize(("system", "sign"), [("LPS", 1), ("1", 1), ("RAS", -1), ("0", -1)])
def test_read_points_follows_coordinate_system_of_fcsv(read_text_points, system, sign):
    points = read_text_points(f"# CoordinateSystem = {system}\n1,7,8,9,0,0,0,1,1,1,0,F-1,,,2,0\n", "a.fcsv")
    assert (points.positions.tolist(), points.labels) == ([[7 * sign, 8 * sign, 9]], ("F-1",))


@pytest.mark.parametrize("suffix", [".mrk.json", ".fcsv", ".csv"])
def test_write_points_preserves_positions_and_labels(tmp_path, suffix):
    points = Points(np.random.default_rng(0).normal(0, 300, (2, 3)), ('a,"b"; c', "Läsion 肝"))
    write_points(points, tmp_path / f"a{suffix}")
    actual = read_points(tmp_path / f"a{suffix}")
    assert np.allclose(actual.positions, points.positions, atol=1e-4) and actual.labels == points.labels


@pytest.mark.parametrize("suffix", [".fcsv", ".csv"])
def test_write_points_escapes_formula(tmp_path, suffix):
    write_points(Points(np.ones((1, 3)), ("=1+1",)), tmp_path / f"a{suffix}")
    assert "'=1+1" in (tmp_path / f"a{suffix}").read_text()


def test_write_points_keeps_markup_type_without_descriptions(tmp_path, read_text_points):
    write_points(read_text_points(json.dumps({"markups": [LINE_MARKUP]}), "a.mrk.json"), tmp_path / "b.mrk.json")
    control_points = [{"label": "a", "position": [-1, -2, 3]}, {"position": [-4, -5, 6]}]
    expected = [{"type": "Line", "coordinateSystem": "LPS", "controlPoints": control_points}]
    assert json.loads((tmp_path / "b.mrk.json").read_text())["markups"] == expected
