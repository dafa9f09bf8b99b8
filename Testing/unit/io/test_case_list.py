import random

import pytest

from dualstream.errors import InputError
from dualstream.io.case_list import Case, read_cases


@pytest.fixture
def read_text_cases(tmp_path):
    def read(text):
        (tmp_path / "cases.csv").write_bytes(text.encode())
        return read_cases(tmp_path / "cases.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "case,fixed,moving,moving_modality\nMüller 1,a/mr.nii,ct.nii,ct\n",
        "\ufeffCase;FIXED;Moving;Moving Modality\r\n;;;\r\n\r\nMüller 1;a/mr.nii;ct.nii;CT\r\n;;;\r\n",
        "Liver study, 2026\n\nCase ID\tfixed image\tmoving-image\tmovingModality\nMüller 1\ta\\mr.nii\tct.nii\tct",
        'sep=;\nmoving;case;fixed;moving_modality;fixed_labels;;\n"ct.nii"; Müller\xa01 ;a/mr.nii;ct;N/A\n',
        "case,fixed,moving,moving_modality\n# first\ncase,fixed,moving,moving_modality\nMüller 1,a/mr.nii,ct.nii,ct,,",
    ],
)
def test_read_cases_accepts_spreadsheet_forms(tmp_path, read_text_cases, text):
    inputs = {"fixed": tmp_path / "a" / "mr.nii", "moving": tmp_path / "ct.nii", "moving_modality": "ct"}
    assert read_text_cases(text) == ([Case("Müller 1", inputs)], [])


def test_read_cases_numbers_unnamed_cases(read_text_cases):
    assert [case.name for case in read_text_cases("fixed,moving\na,b\nd,e\n")[0]] == ["case_001", "case_002"]


def test_read_cases_lists_unused_columns(read_text_cases):
    assert read_text_cases("fixed,moving,Notes,fixed_date\na,b,c\n")[1] == ["Notes", "fixed_date"]


@pytest.mark.parametrize(
    ("headings", "cells", "key", "make_expected"),
    [
        ("fixed_series", "12.0", "fixed_series", lambda root: "12"),
        ("fixed_series", '"7,1"', "fixed_series", lambda root: "7.1"),
        ("fixed_series", "1.2.840.0", "fixed_series", lambda root: "1.2.840.0"),
        ("moving_dose", "d.dcm", "moving_doses", lambda root: (root / "d.dcm",)),
        ("fixed_images", "pet | adc.nii", "fixed_images", lambda root: (root / "pet", root / "adc.nii")),
        ("moving_landmarks,fixed_landmarks", "m,f", "landmarks", lambda root: (root / "f", root / "m")),
        ("fixed_guide_contours,moving_guide_contours", "f,m", "guide_contours", lambda root: (root / "f", root / "m")),
        (
            "fixed_rigid,moving_rigid",
            "f,m|L1|L2",
            "rigid",
            lambda r: (("fixed", r / "f"), ("moving", r / "m", "L1", "L2")),
        ),
        ("moving_tumour", "m|GTV", "tumor", lambda root: ("moving", root / "m", "GTV")),
        ("target", "Left_Kidney", "target", lambda root: "left kidney"),
        ("target", "right-kidney", "target", lambda root: "right kidney"),
        ("initial_transform", "w|a", "initial_transform", lambda root: (root / "w", root / "a")),
    ],
)
def test_read_cases_converts_column_to_request_keyword(tmp_path, read_text_cases, headings, cells, key, make_expected):
    (case,), _ = read_text_cases(f"fixed,moving,{headings}\na,b,{cells}")
    assert case.inputs == {"fixed": tmp_path / "a", "moving": tmp_path / "b", key: make_expected(tmp_path)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "'fixed' and 'moving'"),
        ("case,mr,ct\na,b,c", "'fixed' and 'moving'"),
        ("case,fixed,moving\n", "not 0"),
        ("case,fixed,moving\n\na,b,", "line 3: the column 'moving' is empty"),
        ("case,fixed,moving\n,b,c", "the column 'case' is empty"),
        ("case,fixed,moving\nDoe, J,b,c", "more cells than headings"),
        ("title\ncase,fixed,moving,Fixed\na,b,c,d", "line 2: two columns are named 'fixed'"),
        ("case,fixed,moving,moving_lables\na,b,c,d", "did you mean 'moving_labels'"),
        ("case,fixed,moving,fixed_modality\na,b,c,PET", "choose from ct, mr"),
        ("fixed,moving,target\na,b,heart", "line 2: there is no organ 'heart'"),
        ("case,fixed,moving\nA,b,c\na,d,e", "line 3: this case would share its directory with that of line 2"),
        ("case,fixed,moving\na/b,b,c\na:b,d,e", "share its directory"),
        ("case,fixed,moving\n\u00e9,b,c\ne\u0301,d,e", "share its directory"),
        ("fixed,moving,fixed_landmarks\na,b,c", "moving_landmarks is needed"),
        ("fixed,moving,focus\na,b,c", "'fixed_focus' or 'moving_focus'"),
        ("fixed,moving,fixed_tumour,moving_tumour\na,b,c,d", "give only one"),
    ],
)
def test_read_cases_refuses_invalid_list(read_text_cases, text, cause):
    with pytest.raises(InputError, match=cause):
        read_text_cases(text)


def test_directory_name_is_one_portable_component():
    rng = random.Random(0)
    parts = ["..", ".", "/", "\\", "C:", " ", "\0", "~", "nul", "summary.csv", "肝" * 50, "a", "*"]
    for name in parts + ["".join(rng.choices(parts, k=rng.randint(2, 4))) for _ in range(300)]:
        actual = Case(name, {}).directory_name
        assert actual == actual.strip(". ") and not set(actual) & set('/\\:*"\0') and 0 < len(actual.encode()) <= 121
        assert actual.partition(".")[0].strip() != "nul" and actual != "summary.csv"


def test_swap_sides_exchanges_every_input():
    inputs = {"fixed": 1, "moving": 2, "fixed_points": 3, "landmarks": (4, 5), "rigid": (("fixed", 6, "x"),)}
    expected = {"fixed": 2, "moving": 1, "moving_points": 3, "landmarks": (5, 4), "rigid": (("moving", 6, "x"),)}
    assert Case("a", inputs).swap_sides().inputs == expected


def test_read_cases_lists_paired_scans_of_learn2reg(tmp_path):
    (tmp_path / "imagesTr").mkdir()
    for name in ("0006_0000", "0006_0001", "1012_0001", "1060_0000"):
        (tmp_path / "imagesTr" / f"AbdomenMRCT_{name}.nii.gz").touch()
    inputs = {"fixed_modality": "mr", "moving_modality": "ct"}
    for side, name in (("fixed", "AbdomenMRCT_0006_0000.nii.gz"), ("moving", "AbdomenMRCT_0006_0001.nii.gz")):
        inputs |= {side: tmp_path / "imagesTr" / name, f"{side}_labels": tmp_path / "labelsTr" / name}
    assert read_cases(tmp_path) == ([Case("AbdomenMRCT_0006", inputs, "validation")], [])


def test_read_cases_refuses_other_directory(tmp_path):
    with pytest.raises(InputError, match="AbdomenMRCT"):
        read_cases(tmp_path)
