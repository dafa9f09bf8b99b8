import numpy as np
import pytest

from dualstream import Volume
from dualstream.core.points import Points
from dualstream.io.points import write_points
from support.factories import make_scan, save_volume
from support.known_pair import FIXED_GRID, FIXED_POINTS, MOVING_GRID, make_ball_labels, map_fixed_to_moving

EXPECTED_COUNTS = {"landmarks": 4, "contours": 1, "rigid": 1, "focus": 1, "ignore": 2}


@pytest.fixture
def guidance_options(files):
    return (
        *("--landmarks", files.fixed_points, files.moving_points),
        *("--guide-contours", files.fixed_tumor, files.moving_tumor),
        *("--rigid", "moving", files.labels, 1, "--focus", "fixed", files.fixed_tumor),
        *("--ignore", "moving", files.labels),
    )


@pytest.fixture
def correct(register, output_directory):
    return lambda *arguments, **options: register("--previous", output_directory, "--overwrite", *arguments, **options)


def count_constraints(guidance):
    return {kind: count for kind, count in guidance.count_by_kind().items() if kind in EXPECTED_COUNTS}


def test_guidance_reaches_pipeline(register, pipeline, guidance_options):
    register(*guidance_options)
    assert count_constraints(pipeline.last_call.guidance) == EXPECTED_COUNTS


def test_scoring_data_does_not_reach_pipeline(register, pipeline, files):
    register(
        "--fixed-points", files.fixed_points, "--moving-points", files.moving_points, "--moving-labels", files.labels
    )
    assert pipeline.last_call.guidance.count_by_kind() == {}


def test_landmarks_are_paired_by_label(register, pipeline, files):
    register("--landmarks", files.fixed_points, files.moving_points)
    assert pipeline.last_call.guidance.landmarks[1] == pytest.approx(map_fixed_to_moving(FIXED_POINTS), abs=0.01)


def test_correction_starts_from_previous_transform(register, correct, pipeline):
    register()
    correct()
    previous = pipeline.last_call.guidance.previous
    assert np.abs(previous.grid.points() + previous.vectors - map_fixed_to_moving(previous.grid.points())).max() < 0.01


@pytest.mark.parametrize("is_repeated", [False, True])
def test_correction_keeps_guidance_once(register, correct, pipeline, guidance_options, is_repeated):
    register(*guidance_options)
    correct(*guidance_options * is_repeated)
    assert count_constraints(pipeline.last_call.guidance) == EXPECTED_COUNTS


def test_correction_keeps_mask_geometry_over_two_runs(register, correct, pipeline, files):
    register("--rigid", "moving", files.moving_tumor)
    correct()
    correct()
    ((mask, side),) = ((region.mask, region.side) for region in pipeline.last_call.guidance.rigid)
    assert (side, np.array_equal(mask.voxels, make_ball_labels(mask.grid, MOVING_GRID.centre, 14).voxels)) == (
        "moving",
        True,
    )


def test_correction_keeps_target_organ(register, correct, pipeline):
    register("--target", "Left-Kidney")
    correct()
    assert pipeline.last_call.guidance.target_organ == "left kidney"


def test_new_landmark_replaces_nearby_earlier_one(register, correct, pipeline, files, tmp_path):
    register("--landmarks", files.fixed_points, files.moving_points)
    write_points(Points(FIXED_POINTS[:1] + 1), tmp_path / "fixed.csv")
    write_points(Points(map_fixed_to_moving(FIXED_POINTS[:1]) + 9), tmp_path / "moving.csv")
    correct("--landmarks", tmp_path / "fixed.csv", tmp_path / "moving.csv")
    expected = np.vstack([FIXED_POINTS[0] + 1, FIXED_POINTS[1:]])
    assert pipeline.last_call.guidance.landmarks[0] == pytest.approx(expected, abs=0.01)


def test_earlier_landmarks_are_not_independent_evidence(register, correct, files, read_report):
    register("--landmarks", files.fixed_points, files.moving_points)
    correct("--fixed-points", files.fixed_points, "--moving-points", files.moving_points)
    assert [row["independent"] for row in read_report()["quality"] if row["measure"] == "TRE, mean"] == [False]


def test_correction_refuses_other_scan_on_same_grid(register, correct, tmp_path):
    register()
    other = save_volume(Volume(make_scan(FIXED_GRID).voxels[::-1].copy(), FIXED_GRID), tmp_path / "other.nii")
    assert "another fixed scan" in correct(fixed=other, status=2)


def test_correction_refuses_exchanged_scans(register, correct, files):
    register()
    assert "exchanged" in correct(fixed=files.moving, moving=files.fixed, status=2)


def test_correction_accepts_scan_in_other_format(register, correct, pipeline, tmp_path):
    register()
    converted = Volume(make_scan(FIXED_GRID).voxels.astype(np.float32), FIXED_GRID)
    correct(fixed=save_volume(converted, tmp_path / "converted.mha"))
    assert len(pipeline.calls) == 2


@pytest.fixture
def ablation_output(register, files, tmp_path):
    """The zone has a radius of 22 mm around a tumour of 14 mm."""
    zone = save_volume(make_ball_labels(FIXED_GRID.with_spacing(1.5), FIXED_GRID.centre, 22), tmp_path / "zone.nii")
    return register("--tumour", "moving", files.moving_tumor, "--ablation-zone", "fixed", zone)


def test_ablation_keeps_tumor_rigid_and_ignores_both_structures(ablation_output, pipeline):
    guidance = pipeline.last_call.guidance
    sides = [[region.side for region in regions] for regions in (guidance.rigid, guidance.ignore)]
    assert sides == [["moving"], ["moving", "fixed"]]


def test_ablation_reports_margin(ablation_output, read_report):
    # The known transform stretches the tumour by up to 12%.
    assert read_report()["ablation_margin"]["minimal_mm"] == pytest.approx(22 - 14 * 1.12, abs=1.5)
