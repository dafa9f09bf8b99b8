"""A cohort that release 0.2.0 wrote from a crop of the phantom, with its inputs."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import dualstream
from dualstream.io.points import read_points
from support.factories import load_voxels
from support.fake_pipeline import FakePipeline


@pytest.fixture
def pipeline():
    return FakePipeline()


@pytest.fixture
def cohort(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "data/cohort_0.2.0.tar.xz", tmp_path / "cohort", filter="data")
    return tmp_path / "cohort"


@pytest.fixture
def stored(cohort):
    return cohort / "results" / "kidney"


@pytest.fixture
def correct(register, cohort, stored):
    scans = {"fixed": cohort / "mr.nii.gz", "moving": cohort / "ct.nii.gz"}
    return lambda *arguments, **options: register("--previous", stored, *arguments, **scans, **options)


def test_stored_result_opens(stored):
    result = dualstream.load_result(stored)
    members = result.verdict.level, result.points.labels, result.labels.segments[-1].value, result.estimated_error
    assert members == ("check", ("a", "b", "c"), 2, None)


def test_stored_result_reproduces_warped_image(apply, cohort, stored, tmp_path):
    apply("--image", cohort / "ct.nii.gz", "--out", tmp_path / "a.nii", transform=stored)
    assert np.abs(load_voxels(tmp_path / "a.nii") - load_voxels(stored / "warped.nii.gz")).max() <= 1


def test_stored_result_reproduces_warped_points(apply, cohort, stored, tmp_path):
    apply("--points", cohort / "ct_points.csv", "--out", tmp_path / "a.csv", transform=stored)
    expected = read_points(stored / "warped_points.csv").positions
    assert read_points(tmp_path / "a.csv").positions == pytest.approx(expected, abs=0.001)


def test_stored_result_refuses_labels_on_fixed_grid(apply, cohort, stored, tmp_path):
    output = apply("--labels", cohort / "mr_labels.nii.gz", "--out", tmp_path / "a.nii", transform=stored, status=2)
    assert "voxel grid of the fixed scan" in output


def test_stored_result_is_corrected_in_place(correct, stored, pipeline):
    expected = dualstream.load_result(stored).transform.vectors
    correct("--overwrite", out=stored)
    assert np.array_equal(pipeline.last_call.guidance.previous.vectors, expected)
    assert not (stored / "warped_labels.nii.gz").exists()


@pytest.mark.parametrize(("is_repeated", "expected_verdict"), [(False, "check"), (True, "good")])
def test_omitted_guidance_of_stored_result_caps_verdict(
    correct, cohort, stored, read_report, is_repeated, expected_verdict
):
    (stored / "report.json").write_text(json.dumps(read_report(stored) | {"guidance": {"ignore": 1}}))
    correct(*("--ignore", "moving", cohort / "ct_labels.nii.gz") * is_repeated)
    assert read_report()["verdict"] == expected_verdict


def test_stored_cohort_resumes_without_losing_a_file(run_command, cohort):
    def read_contents():
        return {path.read_bytes() for path in (cohort / "results").rglob("*") if path.is_file()}

    old_contents = read_contents()
    run_command("batch", cohort / "cases.csv", "--out", cohort / "results")
    with open(cohort / "results/summary.csv", encoding="utf-8-sig") as file:
        assert [row["status"] for row in csv.DictReader(file)] == ["done"]
    assert old_contents <= read_contents()
