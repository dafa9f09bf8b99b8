"""The benchmarks' own logic. The other registration programs are not installed for the tests."""

import os
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks import accuracy, gpu_check, speed
from benchmarks.baselines import Baseline
from benchmarks.cases import read_pair, select_cases, write_phantom
from benchmarks.measure_commands import measure_commands
from benchmarks.pairs import Pair
from benchmarks.timing import OperatorCounter
from dualstream.core.field import Field
from dualstream.phantom import make_phantom
from dualstream.quality.metrics import compute_dice, compute_tre
from dualstream.resampling.volumes import resample_volume

REPOSITORY = Path(__file__).resolve().parents[2]
TRANSLATION_MM = np.array([21.0, -3.5, 48.0])
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="peak memory is measured only on Linux")


@pytest.fixture(scope="module")
def pair():
    return Pair.from_phantom("tiny")


@pytest.fixture(scope="module")
def true_field(pair):
    points = pair.fixed.grid.points()
    return Field(make_phantom(12.0).mr_to_ct(points) - points, pair.fixed.grid)


class IdentityBaseline(Baseline):
    def convert_volume(self, volume):
        return volume

    def register(self):
        pass

    def convert_result(self):
        return Field(np.zeros((*self.fixed_grid.shape, 3)), self.fixed_grid)


def test_baseline_receives_moving_scan_after_initial_translation(pair, tmp_path):
    baseline = IdentityBaseline(pair.fixed, pair.moving, TRANSLATION_MM, "cpu", tmp_path)
    assert baseline.moving.grid.origin == pytest.approx(pair.moving.grid.origin - TRANSLATION_MM)


def test_baseline_field_includes_initial_translation(pair, tmp_path):
    baseline = IdentityBaseline(pair.fixed, pair.moving, TRANSLATION_MM, "cpu", tmp_path)
    assert np.allclose(baseline.compute_fixed_to_moving().vectors, TRANSLATION_MM)


def test_accuracy_reports_tre_of_true_translation(pair, monkeypatch, capsys):
    monkeypatch.setattr(accuracy, "load_baseline", lambda name: IdentityBaseline)
    accuracy.main(["--phantoms", "tiny", "--methods", "elastix", "--initialization", "truth"])
    header, _, row = (line.split(" | ") for line in capsys.readouterr().out.strip().splitlines())
    offsets = pair.moving_points - pair.fixed_points
    expected = np.linalg.norm(offsets - offsets.mean(0), axis=1).mean()
    assert float(row[header.index("TRE mm")]) == pytest.approx(expected, abs=0.01)


def test_select_cases_keeps_modality_column(tmp_path):
    write_phantom("tiny", tmp_path)
    (tmp_path / "cases.csv").write_text("case,fixed,moving,moving_modality\na,tiny_fixed.nii.gz,tiny_fixed.nii.gz,CT\n")
    (case,) = select_cases(Namespace(cases=[tmp_path / "cases.csv"], select=["a"], phantoms=[]), tmp_path)
    assert "--moving-modality=ct" in speed.make_command("fast", case, "cpu", tmp_path / "result")


def test_select_cases_rejects_unknown_name(tmp_path):
    with pytest.raises(SystemExit, match="no case or suite named liver"):
        select_cases(Namespace(cases=[], select=["liver"], phantoms=["tiny"]), tmp_path)


def test_score_field_after_round_trip_equals_quality_metrics(pair, true_field, tmp_path):
    read_pair(write_phantom("tiny", tmp_path)).save(tmp_path / "pair.npz")
    warped = resample_volume(pair.moving_labels, pair.fixed.grid, true_field, nearest=True).voxels
    expected = {
        "Dice": np.mean([compute_dice(pair.fixed_labels.voxels == value, warped == value) for value in range(1, 5)]),
        "TRE mm": compute_tre(true_field, pair.fixed_points, pair.moving_points).mean(),
    }
    assert gpu_check.score_field(true_field, Pair.load(tmp_path / "pair.npz")) == pytest.approx(expected, abs=2e-3)


def test_operator_counter_excludes_views():
    tensor = torch.ones(4)
    with OperatorCounter() as counter:
        (tensor.view(2, 2).T + 1).sum()
    assert counter.count == 2


def test_make_row_marks_timeout_as_lower_bound():
    timings = [speed.Timing("a", "warm", "accurate", 2.0), speed.Timing("a", "warm", "elastix", 30.0, TimeoutError())]
    assert speed.make_row(timings[1], timings)["Relative time"] == "> 15.00"


@linux_only
def test_measure_commands_reports_only_peak_memory_of_command():
    _, peak_bytes = measure_commands([[sys.executable, "-c", "data = b'x' * 100_000_000"]], timeout=60)
    assert 100e6 < peak_bytes < 130e6


@linux_only
def test_measure_commands_raises_for_failed_command():
    with pytest.raises(RuntimeError, match="exit status 1: no memory"):
        measure_commands([[sys.executable, "-c", "raise SystemExit('no memory')"]], timeout=60)


@linux_only
def test_measure_commands_raises_after_timeout():
    with pytest.raises(TimeoutError):
        measure_commands([["sleep", "60"]], timeout=0.1)


@pytest.fixture(scope="module")
def gpu_check_rows(tmp_path_factory):
    """The table rows of the job on the CPU, without the file libraries, and with a method that cannot be imported."""
    directory = tmp_path_factory.mktemp("gpu_check")
    for name in ("SimpleITK", "scipy", "pydicom", "highdicom", "PIL", "convexAdam"):
        (directory / f"{name}.py").write_text(f"raise ModuleNotFoundError('No module named {name}', name='{name}')")
    paths = os.pathsep.join(map(str, [directory, REPOSITORY / "DualStreamRegistration", REPOSITORY / "Testing"]))
    options = ["--device=cpu", "--phantoms=tiny", "--presets=rigid", "--parts=timing"]
    command = [sys.executable, "-m", "benchmarks.gpu_check", directory, *options]
    process = subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True)
    assert "## Timing" in process.stdout, process.stderr
    return process.stdout


def test_gpu_check_runs_without_file_libraries(gpu_check_rows):
    assert "| tiny phantom 0 | rigid | passed |" in gpu_check_rows


def test_gpu_check_reports_failure_of_one_method(gpu_check_rows):
    assert "| convexadam | failed: ModuleNotFoundError" in gpu_check_rows
