"""The commands around the fake pipeline, on a pair with a known transform."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from dualstream.cli import main
from dualstream.core.points import Points
from dualstream.core.volume import Volume
from dualstream.io.points import write_points
from dualstream.workflows import computed_result
from support.factories import make_scan, save_volume
from support.fake_pipeline import FakePipeline
from support.known_pair import (
    FIXED_GRID,
    FIXED_POINTS,
    MOVING_GRID,
    make_ball_labels,
    map_fixed_to_moving,
    map_moving_to_fixed,
)


@pytest.fixture
def pipeline():
    return FakePipeline(map_fixed_to_moving, map_moving_to_fixed, spacing_mm=5.0)


@pytest.fixture
def real_page():
    """Requested by the tests that read ``report.html``."""


@pytest.fixture(autouse=True)
def stub_page(request, monkeypatch):
    """Rendering the page's figures is most of the time of a run with the fake pipeline."""
    if "real_page" not in request.fixturenames:
        monkeypatch.setattr(computed_result, "render_report", lambda *_: "")


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """Read-only inputs. Label 1 is a ball of 14 mm inside both scans; label 1000 crosses the fixed scan's edge."""
    directory = tmp_path_factory.mktemp("Doe_Jane")
    tumor = make_ball_labels(MOVING_GRID, MOVING_GRID.centre, 14)
    labels = (
        make_ball_labels(MOVING_GRID, MOVING_GRID.to_world((20, 20, 8)), 20).voxels * np.uint16(1000) + tumor.voxels
    )
    write_points(Points(FIXED_POINTS, tuple("abcd")), directory / "fixed.mrk.json")
    write_points(Points(map_fixed_to_moving(FIXED_POINTS)[::-1], tuple("dcba")), directory / "moving.fcsv")
    return SimpleNamespace(
        directory=directory,
        fixed=save_volume(make_scan(FIXED_GRID), directory / "fixed.nii.gz"),
        moving=save_volume(make_scan(MOVING_GRID), directory / "moving.nrrd"),
        labels=save_volume(Volume(labels, MOVING_GRID), directory / "labels.nii.gz"),
        moving_tumor=save_volume(tumor, directory / "moving_tumor.nii.gz"),
        fixed_tumor=save_volume(make_ball_labels(FIXED_GRID, FIXED_GRID.centre, 14), directory / "fixed_tumor.nii.gz"),
        fixed_points=directory / "fixed.mrk.json",
        moving_points=directory / "moving.fcsv",
    )


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "new" / "result"


@pytest.fixture
def read_report(output_directory):
    return lambda directory=output_directory: json.loads((directory / "report.json").read_text())


@pytest.fixture
def run_command(capfd, pipeline):
    """Run a command, check its exit status and return its output. An error must be one line, also from ITK."""

    def run(*arguments, status=0):
        capfd.readouterr()
        actual_status = main(list(map(str, arguments)), pipeline)
        output, error_output = capfd.readouterr()
        assert actual_status == status, output + error_output
        assert error_output.count("\n") <= 1
        return output + error_output

    return run


@pytest.fixture
def register(run_command, files, output_directory):
    def run(*arguments, status=0, fixed=files.fixed, moving=files.moving, out=output_directory):
        return run_command("register", "--fixed", fixed, "--moving", moving, "--out", out, *arguments, status=status)

    return run


@pytest.fixture
def apply(run_command, output_directory):
    def run(*arguments, status=0, transform=output_directory):
        return run_command("apply", "--transform", transform, *arguments, status=status)

    return run
