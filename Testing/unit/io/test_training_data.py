import pytest

from dualstream.errors import InputError
from dualstream.io.training_data import list_training_files, read_pair_list


@pytest.fixture
def directory(tmp_path):
    for name in ("ct/a.nii.gz", "ct/a_labels.nii.gz", "ct/._a.nii.gz", "mr/b_t1.nrrd", "mr/b_t2.nrrd", "other.mha"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def test_list_training_files_assigns_labels_and_styles(directory):
    files = list_training_files(directory, style_patterns=["*t2*", "*t1*"])
    assert [(file.path.name, file.labels_path is not None, file.style) for file in files] == [
        ("a.nii.gz", True, 0),
        ("b_t1.nrrd", False, 1),
        ("b_t2.nrrd", False, 0),
    ]


def test_list_training_files_rejects_mr_without_style(directory):
    with pytest.raises(InputError, match=r"b_t2\.nrrd.*none of the patterns"):
        list_training_files(directory, style_patterns=["*t1*"])


def test_read_pair_list_appends_only_unlisted_scans(directory):
    (directory / "pairs.csv").write_text(
        "Moving;Fixed;Aligned\nct/a.nii.gz;other.mha;\nmr/b_t1.nrrd;mr/b_t2.nrrd;YES\n", "utf-8-sig"
    )
    files, pairs = read_pair_list(directory / "pairs.csv", list_training_files(directory))
    assert (len(files), pairs) == (4, [(3, 0, False), (2, 1, True)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\nother.mha,other.mha", "header row"),
        ("fixed,moving\nother.mha,absent.mha", "line 2: the moving scan does not exist"),
        ("fixed,moving,aligned\nother.mha,other.mha,roughly", "line 2: aligned must be yes or no"),
    ],
)
def test_read_pair_list_names_cause_of_error(directory, text, message):
    (directory / "pairs.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_pair_list(directory / "pairs.csv", [])
