"""The commands of the manual's walk-throughs run as written, and write the files that the pages name."""

import contextlib

import pytest

from dualstream.cli import main
from dualstream.phantom import make_phantom
from support.ablation_phantom import make_ablation_phantom
from support.fake_pipeline import FakePipeline
from support.walkthroughs import read_commands, save_ablation_inputs, save_radiotherapy_inputs

SPACING_MM = 8.0


@pytest.fixture(scope="module")
def ablation_phantom():
    return make_ablation_phantom(3.0, SPACING_MM)


def run_commands(name, phantom, directory):
    """Return the exit statuses. The CT is fixed in both walk-throughs."""

    def map_ct_to_mr(targets):
        points = targets
        for _ in range(6):
            points = points + targets - phantom.mr_to_ct(points)
        return points

    pipeline = FakePipeline(map_ct_to_mr, phantom.mr_to_ct, spacing_mm=12.0)
    with contextlib.chdir(directory):
        return [main(arguments, pipeline) for arguments in read_commands(name)]


@pytest.fixture(scope="module")
def radiotherapy(ablation_phantom, tmp_path_factory):
    directory = tmp_path_factory.mktemp("radiotherapy")
    save_radiotherapy_inputs(make_phantom(SPACING_MM), ablation_phantom, directory)
    return directory, run_commands("radiotherapy", ablation_phantom, directory)


def test_radiotherapy_commands_succeed(radiotherapy):
    assert radiotherapy[1] == [0, 0, 0, 0]


@pytest.mark.parametrize(
    "path",
    [
        "rigid/exported_dicom/registration.dcm",
        "deformable/exported_dicom/rtstruct.dcm",
        "deformable/exported_dicom/segmentation.seg.dcm",
        "deformable/exported_dicom/warped_series",
        "deformable/exported_dicom/on_moving/rtdose_1.dcm",
        "deformable/exported_dicom/rigid_registration.dcm",
        "on_mr.dcm",
    ],
)
def test_radiotherapy_commands_write(radiotherapy, path):
    assert (radiotherapy[0] / path).exists()


def test_radiotherapy_review_reaches_the_page(radiotherapy):
    assert "Accepted for the GTV." in (radiotherapy[0] / "deformable/report.html").read_text(encoding="utf-8")


def test_ablation_command_prints_the_margin(ablation_phantom, tmp_path, capsys):
    save_ablation_inputs(ablation_phantom, tmp_path)
    assert run_commands("ablation", ablation_phantom, tmp_path) == [0]
    assert "Minimal ablation margin: " in capsys.readouterr().out
