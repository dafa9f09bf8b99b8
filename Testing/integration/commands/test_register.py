import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from dualstream import Volume, read_volume
from dualstream.io.points import read_points
from dualstream.io.segmentations import read_segmentation
from dualstream.workflows import computed_result
from support.factories import evaluate_texture, load_voxels, save_volume
from support.fake_pipeline import ESTIMATED_ERROR_MM
from support.known_pair import (
    FIXED_GRID,
    FIXED_POINTS,
    MOVING_GRID,
    make_ball_labels,
    map_fixed_to_moving,
    map_moving_to_fixed,
)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_register_writes_documented_files(register, files, output_directory):
    register("--moving-labels", files.labels, "--moving-points", files.moving_points)
    assert sorted(read_directory(output_directory)) == [
        *("confidence.nii.gz", "estimated_error.nii.gz", "inverse.h5", "report.html", "report.json"),
        *("result_files.json", "rigid.h5", "transform.h5", "translated.nii.gz", "warped.nii.gz"),
        *("warped_labels.nii.gz", "warped_labels_cropped.nii.gz", "warped_points.fcsv"),
    ]


def test_register_writes_no_input_path(real_page, register, files, output_directory):
    register("--moving-labels", files.labels, "--moving-points", files.moving_points)
    assert not any(b"Doe_Jane" in content for content in read_directory(output_directory).values())


def test_register_prints_device(register):
    assert "Device: cpu (there is no CUDA device)" in register()


def test_register_warps_points(register, files, output_directory):
    register("--moving-points", files.moving_points)
    assert read_points(output_directory / "warped_points.fcsv").positions == pytest.approx(FIXED_POINTS[::-1], abs=0.05)


def test_register_saves_estimated_error(register, output_directory):
    register()
    assert (load_voxels(output_directory / "estimated_error.nii.gz") == ESTIMATED_ERROR_MM).all()


@pytest.mark.parametrize("name", ["transform.h5", "transform.nrrd"])
def test_register_saves_transform_with_which_itk_gives_warped_image(register, files, output_directory, name):
    register("--nrrd-fields")
    path = output_directory / name
    is_image = name.endswith(".nrrd")
    transform = (
        sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64))
        if is_image
        else sitk.ReadTransform(path)
    )
    moving = sitk.ReadImage(files.moving, sitk.sitkFloat32)
    fill_value = float(load_voxels(files.moving).min())
    expected = sitk.Resample(moving, sitk.ReadImage(files.fixed), transform, sitk.sitkLinear, fill_value)
    assert np.abs(load_voxels(output_directory / "warped.nii.gz") - sitk.GetArrayFromImage(expected)).max() < 0.55


def test_register_keeps_label_beyond_fixed_scan_whole(register, files, output_directory):
    register("--moving-labels", files.labels)
    voxel_count = np.count_nonzero(load_voxels(output_directory / "warped_labels.nii.gz") == 1000)
    assert voxel_count * FIXED_GRID.voxel_volume == pytest.approx(4 / 3 * np.pi * 20**3, rel=0.03)


def test_register_crops_labels_to_fixed_grid(register, files, output_directory):
    register("--moving-labels", files.labels)
    assert read_volume(output_directory / "warped_labels_cropped.nii.gz").grid.matches(FIXED_GRID)


def test_register_warps_fixed_dose_onto_moving_scan(register, files, output_directory):
    register("--fixed-doses", files.fixed)
    dose = read_volume(output_directory / "inverse_warped_dose_1.nii.gz")
    expected = evaluate_texture(map_moving_to_fixed(MOVING_GRID.to_world((20, 20, 22))))
    assert dose.voxels[22, 20, 20] == pytest.approx(expected, abs=4)


def test_register_warps_further_image_like_its_scan(register, files, output_directory):
    register("--moving-images", files.moving)
    assert np.array_equal(
        *(load_voxels(output_directory / name) for name in ("warped.nii.gz", "warped_image_1.nii.gz"))
    )


def test_register_saves_organs_as_automatic(register, output_directory):
    register("--save-organs")
    organs = read_segmentation(output_directory / "moving_organs.seg.nrrd")
    assert ([segment.name for segment in organs.segments], organs.is_automatic) == (["liver"], True)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--moving-labels {directory}/none.nii", "none.nii: no such file"),
        ("--moving-points {far_points}", "far.csv: it lies outside the moving scan"),
        ("--moving-labels {empty}", "empty.nii: these labels are empty"),
        ("--fixed-points {fixed_points}", "need --moving-points"),
        ("--initial-transform {labels}", "not a displacement field"),
        ("--previous {directory}", "no report.json"),
        ("--rigid {labels}", "'fixed' or 'moving'"),
        ("--rigid moving {labels} liver", "choose from 1, 1000"),
        ("--moving-doses {fixed}", "voxel values of the fixed scan"),
        ("--moving-images {labels}", "label map"),
        ("--preset best", "invalid choice"),
        ("--preset fast --preset rigid", "--preset is given twice"),
        ("--moving-labels {labels} --moving-labels {empty}", "--moving-labels is given twice"),
        ("--target brain", "choose from liver"),
        ("--tumor moving {labels}", "2 segments; name one"),
        ("--ablation-zone fixed {fixed_tumor}", "also needs --tumor"),
    ],
)
def test_register_refuses_bad_input(register, files, pipeline, tmp_path, arguments, expected_message):
    paths = vars(files) | {"far_points": tmp_path / "far.csv", "empty": tmp_path / "empty.nii"}
    paths["far_points"].write_text("l,p,s\n900,900,900\n")
    save_volume(Volume(np.zeros(MOVING_GRID.shape, np.uint8), MOVING_GRID), paths["empty"])
    assert expected_message in register(*(part.format(**paths) for part in arguments.split()), status=2)
    assert (pipeline.calls, (tmp_path / "new").exists()) == ([], False)


def test_register_refuses_label_map_as_scan(register, files):
    assert "label map" in register(moving=files.labels, status=2)


def test_register_refuses_output_inside_file(register, files):
    assert "this is a file" in register(out=files.fixed / "result", status=2)


def test_register_refuses_existing_result_before_registering(register, pipeline):
    register()
    assert "--overwrite" in register(status=2)
    assert len(pipeline.calls) == 1


def test_overwrite_refuses_to_replace_input(register, output_directory):
    register()
    assert "would be replaced" in register("--overwrite", moving=output_directory / "warped.nii.gz", status=2)


def test_overwrite_removes_outdated_result_files(register, files, output_directory):
    register("--moving-labels", files.labels)
    register("--overwrite")
    assert not list(output_directory.glob("warped_labels*"))


@pytest.mark.parametrize("name", ["notes.txt", "warped_labels.seg.nrrd", "exported_dicom/rtstruct_edited.dcm"])
def test_overwrite_keeps_user_file(register, output_directory, name):
    register()
    (output_directory / name).parent.mkdir(exist_ok=True)
    (output_directory / name).write_text("edited")
    register("--overwrite")
    assert (output_directory / name).read_text() == "edited"


def test_write_error_leaves_earlier_result_unchanged(register, output_directory, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    register()
    expected = read_directory(output_directory)
    monkeypatch.setattr(computed_result, "write_transform", raise_disk_full)
    register("--overwrite", status=1)
    assert read_directory(output_directory) == expected


@pytest.mark.parametrize(("options", "expected_count"), [((), 0), (("--export-failed",), 4)])
def test_failed_verdict_exports_only_on_request(register, pipeline, files, output_directory, options, expected_count):
    pipeline.verdict_level = "failed"
    data = ("--moving-labels", files.labels, "--moving-points", files.moving_points, "--moving-doses", files.moving)
    register(*data, *options, status=3)
    assert len(list(output_directory.glob("warped_*"))) == expected_count


def test_verdict_is_good_if_user_contours_agree(register, files):
    assert "Verdict: good" in register("--fixed-labels", files.fixed_tumor, "--moving-labels", files.moving_tumor)


def test_verdict_is_capped_if_user_contours_disagree(register, files, tmp_path):
    displaced = save_volume(make_ball_labels(FIXED_GRID, FIXED_GRID.centre + 12, 14), tmp_path / "displaced.nii")
    assert "Verdict: check" in register("--fixed-labels", displaced, "--moving-labels", files.moving_tumor)


def test_verdict_names_labels_on_grid_of_other_scan(register, files, read_report):
    register("--moving-labels", files.fixed_tumor)
    assert "moving_labels has the voxel grid of the fixed scan" in " ".join(read_report()["reasons"])


def test_tolerances_decide_verdict(register, files, tmp_path):
    (tmp_path / "site.json").write_text('{"min_dice": 0.99}')
    labels = ("--fixed-labels", files.fixed_tumor, "--moving-labels", files.moving_tumor)
    assert "Verdict: check" in register(*labels, "--tolerances", tmp_path / "site.json")


def test_reviewer_stays_text(real_page, register, output_directory):
    register("--reviewer", "<script>")
    assert "<td>&lt;script&gt;</td>" in (output_directory / "report.html").read_text("utf-8")


def test_review_command_replaces_review(real_page, register, run_command, output_directory):
    register("--comment", "First opinion")
    run_command("review", output_directory, "--comment", "Second opinion", "--accuracy-level", 1)
    page = (output_directory / "report.html").read_text("utf-8")
    assert ("First opinion" in page, "Second opinion" in page) == (False, True)


@pytest.fixture
def rigid_transform(pipeline):
    """ITK's Euler transform about the fixed scan's centre, which the pipeline returns."""
    transform = sitk.Euler3DTransform(FIXED_GRID.centre.tolist(), *np.radians([4, -7, 10]), (12, -8, -15))
    rotation = np.reshape(transform.GetMatrix(), (3, 3))
    pipeline.fixed_to_moving = lambda points: points @ rotation.T + transform.TransformPoint((0, 0, 0))
    return transform


def test_rigid_preset_prints_shifts_and_angles(register, rigid_transform):
    assert register("--preset", "rigid").splitlines()[2:4] == [
        "Shifts, fixed to moving: L 12.00, P -8.00, S -15.00 mm",
        "Angles, fixed to moving: L 4.00, P -7.00, S 10.00 degrees",
    ]


def test_rigid_preset_saves_linear_transform(register, rigid_transform, output_directory):
    register("--preset", "rigid")
    transform = sitk.ReadTransform(output_directory / "transform.h5")
    assert transform.IsLinear()
    assert transform.TransformPoint((900, 0, 0)) == pytest.approx(rigid_transform.TransformPoint((900, 0, 0)))


def test_deformable_result_keeps_rigid_part(register, output_directory):
    register()
    transform = sitk.ReadTransform(output_directory / "rigid.h5")
    assert transform.TransformPoint(FIXED_GRID.centre) == pytest.approx(map_fixed_to_moving(FIXED_GRID.centre), abs=0.1)


def test_initial_transform_is_read_as_itk_applies_it(register, pipeline, tmp_path):
    rotation = Rotation.from_euler("xyz", (5, 10, 15), degrees=True).as_matrix()
    transform = sitk.AffineTransform(rotation.ravel().tolist(), (10, 20, 30), (7, -8, 9))
    sitk.WriteTransform(transform, tmp_path / "start.tfm")
    register("--initial-transform", tmp_path / "start.tfm")
    assert (pipeline.last_call.guidance.initial @ (1, 2, 3, 1))[:3] == pytest.approx(
        transform.TransformPoint((1, 2, 3))
    )
