import pytest

from dualstream.errors import InputError
from dualstream.quality.tolerances import Tolerances, load_tolerances


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_tolerances_keeps_omitted_defaults(tmp_path, encoding):
    (tmp_path / "site.json").write_text('{\r\n"min_dice": 0.9, "max_distance_mm": 3\r\n}', encoding=encoding)
    assert load_tolerances(tmp_path / "site.json") == Tolerances(min_dice=0.9, max_distance_mm=3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"dice": 0.9}', "unknown tolerance 'dice'"),
        ('{"min_dice": 0.9, "min_dice": 0.7}', "given 2 times"),
        ('{"min_dice": 80}', "at most 1"),
        ('{"min_dice": "0.8"}', "positive number"),
        ('{"min_dice": null}', "positive number"),
        ('{"max_distance_mm": NaN}', "positive number"),
        ('{"min_dice": 0,8}', "not valid JSON"),
        ("[0.8]", "expected a JSON object"),
    ],
)
def test_load_tolerances_names_the_fault(tmp_path, text, message):
    (tmp_path / "site.json").write_text(text)
    with pytest.raises(InputError, match=f"site.json: .*{message}"):
        load_tolerances(tmp_path / "site.json")


def test_load_tolerances_of_a_missing_file_raises(tmp_path):
    with pytest.raises(InputError, match="cannot read the tolerances"):
        load_tolerances(tmp_path / "site.json")


@pytest.mark.parametrize(("voxel_size_mm", "expected"), [(0.7, (2, 2)), (3, (3, 3)), (9, (5, 9))])
def test_resolve_distances_follows_the_voxel_size(voxel_size_mm, expected):
    tolerances = Tolerances().resolve_distances(voxel_size_mm)
    assert (tolerances.max_mean_distance_mm, tolerances.max_distance_mm) == expected
