import json
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

from dualstream import Field, Grid
from support.factories import save_volume
from support.known_pair import FIXED_GRID, FIXED_POINTS, MOVING_GRID, make_ct, map_fixed_to_moving


@pytest.fixture
def evaluate(run_command, files, tmp_path, output_directory):
    """Run the command on one case, and return the suites of its JSON file."""
    columns = {"case": "known", "fixed": files.fixed, "moving": files.moving}
    columns |= {"fixed_labels": files.fixed_tumor, "moving_labels": files.moving_tumor}
    columns |= {"fixed_points": files.fixed_points, "moving_points": files.moving_points}
    (tmp_path / "cases.csv").write_text(f"{','.join(columns)}\n{','.join(map(str, columns.values()))}\n")

    def run(*options, cases=tmp_path / "cases.csv", status=0):
        path = tmp_path / "scores.json"
        path.unlink(missing_ok=True)
        run_command("evaluate", cases, "--out", output_directory, "--json", path, *options, status=status)
        return json.loads(path.read_text())["suites"] if path.exists() else None

    return run


def test_evaluate_scores_true_transform_despite_failed_verdict(evaluate, pipeline):
    pipeline.verdict_level = "failed"
    scores = evaluate()["all"]["cases"]["known"]
    assert (scores["tre_mm"], scores["dice"]) == (pytest.approx(0, abs=0.05), pytest.approx(0.92, abs=0.04))


def test_evaluate_hides_truth_from_pipeline(evaluate, pipeline):
    evaluate()
    assert pipeline.last_call.guidance.count_by_kind() == {}


def test_score_only_reproduces_scores(evaluate):
    expected = evaluate()["all"]["mean"]
    assert evaluate("--score-only")["all"]["mean"] == pytest.approx(expected, abs=0.005)


def test_evaluate_refuses_existing_results(evaluate):
    evaluate()
    assert evaluate(status=2) is None


def test_score_only_refuses_swapped_result(evaluate):
    evaluate()
    assert "exchanged" in evaluate("--score-only", "--swap", status=2)["all"]["cases"]["known"]["error"]


def test_swap_exchanges_scans(evaluate, pipeline):
    evaluate("--swap")
    assert pipeline.last_call.moving.grid.matches(FIXED_GRID)


def test_case_without_transform_counts_against_mean(evaluate):
    mean = evaluate("--score-only", status=2)["all"]["mean"]
    assert (mean["missing"], mean["dice"], mean["tre_mm"]) == (1, 0, 100)


@pytest.mark.parametrize("is_linear", [False, True])
def test_score_only_applies_other_transform_as_itk_does(evaluate, output_directory, is_linear):
    nodes = Grid.from_bounding_points(FIXED_POINTS[:1], 1.0, 12)
    small_field = Field(np.full((*nodes.shape, 3), -9, np.float32), nodes).to_sitk()
    transform = sitk.Euler3DTransform((0, 0, 0), 0.1, 0, 0.05) if is_linear else small_field
    output_directory.mkdir(parents=True)
    sitk.WriteTransform(transform, output_directory / "known.h5")
    errors = [transform.TransformPoint(point) - map_fixed_to_moving(point) for point in FIXED_POINTS]
    actual = evaluate("--score-only")["all"]["mean"]["tre_mm"]
    assert actual == pytest.approx(np.linalg.norm(errors, axis=1).mean(), abs=0.01)


def test_evaluate_reads_learn2reg_directory(evaluate, files, tmp_path):
    ct = save_volume(make_ct(MOVING_GRID), tmp_path / "ct.nii")
    sources = {"imagesTr": (files.fixed, ct), "labelsTr": (files.fixed_tumor, files.moving_tumor)}
    for name, paths in sources.items():
        (tmp_path / "l2r" / name).mkdir(parents=True)
        for channel, path in enumerate(paths):
            sitk.WriteImage(sitk.ReadImage(path), tmp_path / "l2r" / name / f"AbdomenMRCT_0007_000{channel}.nii.gz")
    assert evaluate("--labels", "1", cases=tmp_path / "l2r")["validation"]["mean"]["dice"] > 0.88


def test_evaluate_agrees_with_independent_scorer(evaluate, data, tmp_path, output_directory):
    """On real scans, under a field that folds, so that no score is trivially right."""
    header, *lines = (data / "dev/cases.csv").read_text().replace("volumes/", f"{data}/dev/volumes/").splitlines()
    line = next(line for line in lines if line.startswith("warp"))
    (tmp_path / "cases.csv").write_text(f"{header}\n{line}")
    _, name, _, fixed_path, *_ = line.split(",")
    image = sitk.ReadImage(fixed_path)
    nodes = Grid.from_bounding_points(
        list(map(image.TransformIndexToPhysicalPoint, ((0, 0, 0), image.GetSize()))), 8, 30
    )
    (output_directory / name).mkdir(parents=True)
    sitk.WriteTransform(
        Field(12 * np.sin(nodes.points() / 10), nodes).to_sitk(), output_directory / name / "transform.h5"
    )
    scorer = [sys.executable, data.parent / "tools/score.py", tmp_path / "cases.csv", output_directory, "--json"]
    expected = json.loads(subprocess.check_output(scorer))["warp"]["ALL"]
    actual = evaluate("--score-only")["warp"]["mean"]
    assert {key: actual[key] for key in expected} == pytest.approx(expected, rel=1e-3)
