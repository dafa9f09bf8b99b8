import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

from dualstream import read_volume
from dualstream.core.points import Points
from dualstream.io.points import read_points, write_points
from support.factories import load_voxels, make_oblique_grid, make_scan, save_volume
from support.known_pair import (
    FIXED_GRID,
    FIXED_POINTS,
    MOVING_GRID,
    ROTATION,
    make_ball_labels,
    make_ct,
    map_fixed_to_moving,
)


@pytest.fixture
def result(register, files, output_directory):
    register("--moving-labels", files.labels)
    return output_directory


@pytest.fixture
def failed_result(register, pipeline, output_directory):
    pipeline.verdict_level = "failed"
    register(status=3)
    return output_directory


@pytest.mark.parametrize(
    ("kind", "source", "name"), [("image", "moving", "warped"), ("labels", "labels", "warped_labels")]
)
def test_apply_equals_register(apply, result, files, tmp_path, kind, source, name):
    apply(f"--{kind}", getattr(files, source), "--out", tmp_path / "a.mha")
    difference = load_voxels(tmp_path / "a.mha").astype(int) - load_voxels(result / f"{name}.nii.gz")
    assert np.count_nonzero(difference) < 0.01 * difference.size


@pytest.mark.parametrize(
    ("name", "options"), [("", ["--inverse"]), ("transform.h5", ["--inverse"]), ("inverse.h5", [])]
)
def test_apply_maps_fixed_points_through_inverse(apply, result, files, tmp_path, name, options):
    apply("--points", files.fixed_points, *options, "--out", tmp_path / "a.csv", transform=result / name)
    assert read_points(tmp_path / "a.csv").positions == pytest.approx(map_fixed_to_moving(FIXED_POINTS), abs=0.05)


def test_apply_inverts_field_without_inverse(apply, result, files, tmp_path):
    transform = shutil.copy(result / "transform.h5", tmp_path / "alone.h5")
    apply("--points", files.moving_points, "--out", tmp_path / "a.csv", transform=transform)
    assert read_points(tmp_path / "a.csv").positions == pytest.approx(FIXED_POINTS[::-1], abs=0.1)


def test_apply_needs_reference_for_transform_without_result(apply, result, files, tmp_path):
    transform = shutil.copy(result / "transform.h5", tmp_path / "alone.h5")
    assert "--reference" in apply("--image", files.moving, "--out", tmp_path / "a.nii", transform=transform, status=2)


@pytest.mark.parametrize("inverse", [False, True])
def test_apply_uses_linear_transform_as_itk_does(apply, files, tmp_path, inverse):
    translation = (MOVING_GRID.centre - FIXED_GRID.centre).tolist()
    transform = sitk.AffineTransform((0.9 * ROTATION).ravel().tolist(), translation, FIXED_GRID.centre.tolist())
    sitk.WriteTransform(transform.GetInverse() if inverse else transform, tmp_path / "a.tfm")
    options = ("--reference", files.fixed, "--out", tmp_path / "a.nrrd", *["--inverse"] * inverse)
    apply("--labels", files.moving_tumor, *options, transform=tmp_path / "a.tfm")
    images = sitk.ReadImage(files.moving_tumor), sitk.ReadImage(files.fixed)
    expected = sitk.GetArrayFromImage(sitk.Resample(*images, transform, sitk.sitkNearestNeighbor))
    assert np.array_equal(load_voxels(tmp_path / "a.nrrd"), expected)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--image {fixed}", "voxel values of the fixed scan"),
        ("--image {moving} --inverse", "voxel values of the moving scan"),
        ("--image {moving} --reference {moving}", "must belong to the fixed scan; check --inverse"),
        ("--labels {fixed_tumor}", "voxel grid of the fixed scan"),
        ("--dose {result}/warped.nii.gz", "voxel grid of the fixed scan"),
        ("--labels {labels} --drawn-on {fixed}", "voxel values of the fixed scan"),
        ("--image {labels}", "give it to --labels"),
        ("--dose {ct}", "this is a CT, not a dose"),
        ("--image {distant}", "outside the moving scan"),
        ("--image {moving} --image {ct}", "--image is given twice"),
    ],
)
def test_apply_refuses_wrong_data(apply, result, files, tmp_path, arguments, expected_message):
    ct = save_volume(make_ct(MOVING_GRID), tmp_path / "ct.nii")
    distant = save_volume(make_scan(make_oblique_grid((9, 9, 9), 4.0, center=(900, 0, 0))), tmp_path / "far.nii")
    parts = (part.format(**vars(files), ct=ct, distant=distant, result=result) for part in arguments.split())
    assert expected_message in apply(*parts, "--out", tmp_path / "out" / "a.nii", status=2)
    assert not (tmp_path / "out").exists()


def test_apply_recognizes_scan_with_other_axis_order(apply, result, files, tmp_path):
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(files.fixed), "RSA"), tmp_path / "reoriented.nii")
    assert "voxel values" in apply("--image", tmp_path / "reoriented.nii", "--out", tmp_path / "a.nii", status=2)


def test_drawn_on_overrides_voxel_grid_evidence(apply, result, files, tmp_path):
    labels = save_volume(make_ball_labels(FIXED_GRID, MOVING_GRID.centre, 10), tmp_path / "resampled.nii")
    apply("--labels", labels, "--drawn-on", files.moving, "--out", tmp_path / "a.nii")
    warped = read_volume(tmp_path / "a.nii")
    assert warped.grid.points()[warped.voxels > 0].mean(0) == pytest.approx(FIXED_GRID.centre, abs=0.7)


@pytest.mark.parametrize(("scale", "is_named"), [(1.0, False), (1.2, True)])
def test_apply_names_large_volume_change(apply, files, tmp_path, scale, is_named):
    transform = sitk.Similarity3DTransform(scale, (0, 0, 1), 0.3, (0, 0, 0), MOVING_GRID.centre.tolist())
    sitk.WriteTransform(transform, tmp_path / "a.tfm")
    arguments = ("--labels", files.moving_tumor, "--reference", files.moving, "--out", tmp_path / "a.nii")
    assert ("changes the volume of '1'" in apply(*arguments, transform=tmp_path / "a.tfm")) == is_named


def test_apply_refuses_unknown_suffix(apply, result, files, tmp_path):
    assert f"{tmp_path / 'a.png'}: " in apply("--image", files.moving, "--out", tmp_path / "a.png", status=2)


def test_apply_refuses_to_replace_input(apply, result, files, tmp_path):
    image = shutil.copy(files.moving, tmp_path)
    assert "would be replaced" in apply("--image", image, "--out", image, "--overwrite", status=2)


@pytest.mark.parametrize("name", ["", "transform.h5", "rigid.h5"])
def test_failed_result_warps_no_labels(apply, failed_result, files, tmp_path, name):
    apply("--labels", files.labels, "--out", tmp_path / "a.nii", transform=failed_result / name, status=3)
    assert not (tmp_path / "a.nii").exists()


@pytest.mark.parametrize("arguments", ["--labels {labels} --export-failed", "--image {moving}"])
def test_failed_result_warps_images_and_requested_data(apply, failed_result, files, tmp_path, arguments):
    apply(*(part.format(**vars(files)) for part in arguments.split()), "--out", tmp_path / "a.nii", status=3)
    assert (tmp_path / "a.nii").exists()


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mha"])
def test_apply_keeps_synthetic_mark(apply, result, tmp_path, name):
    apply("--image", result / "translated.nii.gz", "--out", tmp_path / name)
    assert b"SYNTHETIC" in (tmp_path / name).read_bytes()[:1000]


def test_apply_does_not_import_torch(result, files, tmp_path):
    code = "import sys; from dualstream.cli import run_process; print(run_process(), 'torch' in sys.modules)"
    arguments = ["apply", "--transform", result, "--labels", files.labels, "--out", tmp_path / "a.nii"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", code, *arguments], env=environment, text=True)
    assert output.splitlines()[-1] == "0 False"


def test_apply_inverts_bspline_for_points_far_from_fixed_scan(apply, tmp_path):
    spline = sitk.BSplineTransformInitializer(make_scan(FIXED_GRID).to_sitk(), (2, 2, 2))
    spline.SetParameters(np.random.default_rng(0).normal(3, 3, spline.GetNumberOfParameters()).tolist())
    chain = sitk.CompositeTransform([sitk.TranslationTransform(3, (0, 100, 500)), spline])
    sitk.WriteTransform(chain, tmp_path / "a.h5")
    write_points(Points(np.array([chain.TransformPoint(point) for point in FIXED_POINTS])), tmp_path / "moving.csv")
    apply("--points", tmp_path / "moving.csv", "--out", tmp_path / "fixed.csv", transform=tmp_path / "a.h5")
    assert read_points(tmp_path / "fixed.csv").positions == pytest.approx(FIXED_POINTS, abs=0.1)
