import gc
import weakref
from functools import partial

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

import dualstream
from support.factories import load_voxels, make_scan
from support.known_pair import FIXED_GRID, FIXED_POINTS, MOVING_GRID, make_ball_labels, map_fixed_to_moving


@pytest.fixture
def register_pair(pipeline, files):
    return partial(dualstream.register, fixed=files.fixed, moving=files.moving, pipeline=pipeline)


@pytest.fixture(params=["computed", "loaded"])
def result(request, register_pair, files, output_directory):
    computed = register_pair(moving_labels=files.moving_tumor, moving_points=map_fixed_to_moving(FIXED_POINTS))
    if request.param == "computed":
        return computed
    computed.save(output_directory)
    return dualstream.load_result(output_directory)


@pytest.mark.parametrize("load", [str, sitk.ReadImage, nibabel.load, dualstream.read_volume])
def test_register_accepts_image_type(register_pair, pipeline, files, load):
    register_pair(fixed=load(files.fixed))
    fixed = pipeline.last_call.fixed
    assert fixed.grid.matches(FIXED_GRID) and np.array_equal(fixed.voxels, load_voxels(files.fixed))


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("fixed", np.zeros((9, 9, 9))),
        ("moving", None),
        ("moving_labels", 3),
        ("moving_points", {"a": 1}),
        ("initial_transform", np.eye(3)),
        ("initial_transform", object()),
        ("previous", 7),
        ("landmarks", FIXED_POINTS),
        ("rigid", ["moving"]),
        ("tolerances", {"dice": 1}),
        ("moving_doses", [np.zeros((9, 9, 9))]),
    ],
)
def test_register_attributes_bad_value_to_parameter(register_pair, parameter, value):
    with pytest.raises(dualstream.InputError) as raised:
        register_pair(**{parameter: value})
    assert raised.value.parameter == parameter


def test_error_message_has_no_command_line_flag(register_pair, output_directory):
    result = register_pair()
    result.save(output_directory)
    with pytest.raises(dualstream.InputError, match="set `overwrite`"):
        result.save(output_directory)


def test_saved_report_equals_result_report(register_pair, output_directory, read_report):
    result = register_pair()
    result.save(output_directory)
    assert read_report() == result.report


def test_result_releases_scans(register_pair, pipeline):
    scan = weakref.ref(register_pair().inputs.fixed)
    pipeline.calls.clear()
    gc.collect()
    assert scan() is None


def test_result_has_public_type(result):
    assert isinstance(result, dualstream.Result)


def test_result_has_warped_points(result):
    assert result.points.positions == pytest.approx(FIXED_POINTS, abs=0.05)


def test_result_transform_converts_to_sitk(result):
    actual = [result.transform.to_sitk().TransformPoint(point) for point in FIXED_POINTS]
    assert np.array(actual) == pytest.approx(map_fixed_to_moving(FIXED_POINTS), abs=0.05)


def test_transform_points_maps_array_to_array(result):
    actual = result.transform_points(FIXED_POINTS, inverse=True)
    assert actual == pytest.approx(map_fixed_to_moving(FIXED_POINTS), abs=0.05)


def test_warp_image_equals_warped_scan(result, files):
    assert np.abs(result.warp_image(sitk.ReadImage(files.moving)).voxels - result.warped.voxels).max() <= 1


def test_warp_dose_is_zero_beyond_fixed_scan(result):
    dose = result.warp_dose(make_scan(FIXED_GRID), inverse=True)
    assert (dose.grid.matches(MOVING_GRID), dose.voxels[0, 0, 0]) == (True, 0)


@pytest.mark.parametrize(("radius_mm", "loss_count"), [(14, 0), (50, 1)])
def test_warp_dose_reports_high_dose_beyond_output_grid(result, radius_mm, loss_count):
    assert len(result.warp_dose(make_ball_labels(MOVING_GRID, MOVING_GRID.centre, radius_mm)).losses) == loss_count


def test_transform_points_accepts_point_coordinates(result, tmp_path):
    np.savetxt(tmp_path / "ras.csv", map_fixed_to_moving(FIXED_POINTS) * (-1, -1, 1), delimiter=",")
    actual = result.transform_points(tmp_path / "ras.csv", point_coordinates="ras")
    assert actual.positions == pytest.approx(FIXED_POINTS, abs=0.05)


def test_register_names_its_own_parameter_for_label_map_given_as_image(register_pair, files):
    with pytest.raises(dualstream.InputError, match="`moving_labels`"):
        register_pair(moving_images=[files.labels])


def test_warp_labels_moves_center_of_ball(result):
    labels = result.warp_labels(make_ball_labels(FIXED_GRID, FIXED_GRID.centre, 12), inverse=True)
    mask = labels.mask(labels.segments[0])
    assert mask.grid.points()[mask.voxels > 0].mean(0) == pytest.approx(MOVING_GRID.centre, abs=0.5)


def test_warp_rejects_misspelled_keyword(result):
    with pytest.raises(TypeError, match="invert"):
        result.transform_points(FIXED_POINTS, invert=True)


def test_result_can_be_corrected(result, register_pair, pipeline):
    register_pair(previous=result)
    assert pipeline.last_call.guidance.previous is result.transform


def test_failed_result_refuses_dose(register_pair, pipeline, files):
    pipeline.verdict_level = "failed"
    with pytest.raises(dualstream.FailedRegistrationError):
        register_pair().warp_dose(files.moving)


def test_loaded_rigid_result_has_fields(register_pair, output_directory):
    register_pair(preset="rigid").save(output_directory)
    result = dualstream.load_result(output_directory)
    expected = (result.rigid_matrix @ (*FIXED_POINTS[1], 1))[:3]
    assert result.transform.to_sitk().TransformPoint(FIXED_POINTS[1]) == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize(("content", "message"), [("{", "corrupt"), ('{"format_version": 2}', "newer release")])
def test_load_result_refuses_unreadable_report(tmp_path, content, message):
    (tmp_path / "report.json").write_text(content)
    with pytest.raises(dualstream.InputError, match=message):
        dualstream.load_result(tmp_path)
