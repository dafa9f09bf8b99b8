"""DICOM in and out around the fake pipeline. The fixed scan is a CT and the moving scan an MR."""

import re
import shutil
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from pydicom import uid

from dualstream import Volume, read_volume
from dualstream.io.images import read_dose
from dualstream.io.points import read_points
from dualstream.io.segmentations import read_segmentation
from support.dicom_factories import (
    PATIENT_ID,
    find_dciodvfy_errors,
    make_circle,
    make_contour,
    make_rtdose_dataset,
    make_rtstruct_dataset,
    save_dataset,
    save_series,
)
from support.factories import make_oblique_grid, make_scan, save_volume
from support.known_pair import FIXED_GRID, FIXED_POINTS, MOVING_GRID, make_ct, map_fixed_to_moving, map_moving_to_fixed

FIXED_FRAME, MOVING_FRAME, MOVING_SERIES = "1.2.3.1", "1.2.3.2", "1.2.3.3"
DOSE_GRID = make_oblique_grid((12, 14, 16), (5, 5, 5), (0, 0, 0), FIXED_GRID.centre)
DOSE_GRADIENT_GY_PER_MM = np.array([0.3, -0.2, 0.1])


def compute_dose(fixed_points):
    return 40 + (fixed_points - FIXED_GRID.centre) @ DOSE_GRADIENT_GY_PER_MM


def save_dose(path, frame=FIXED_FRAME, patient=PATIENT_ID):
    dose = Volume(compute_dose(DOSE_GRID.points()), DOSE_GRID)
    return save_dataset(make_rtdose_dataset(dose, FrameOfReferenceUID=frame, PatientID=patient), path)


def save_structures(path, slice_indices=range(20, 25)):
    structures = {
        "GTV": [make_circle(MOVING_GRID, (20, 20, index), 12) for index in slice_indices],
        "Isocenter": [make_contour([MOVING_GRID.centre], "POINT")],
    }
    return save_dataset(make_rtstruct_dataset(structures, MOVING_FRAME, MOVING_SERIES), path)


@pytest.fixture(scope="module")
def dicom(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dicom")
    moving_attributes = {"FrameOfReferenceUID": MOVING_FRAME, "SeriesInstanceUID": MOVING_SERIES}
    return SimpleNamespace(
        ct=save_series(make_ct(FIXED_GRID), directory / "ct", "CT", FrameOfReferenceUID=FIXED_FRAME),
        mr=save_series(make_scan(MOVING_GRID), directory / "mr", "MR", **moving_attributes),
        other_patient=save_series(make_ct(FIXED_GRID), directory / "other", "CT", PatientID="OTHER"),
        pet=save_series(make_scan(FIXED_GRID), directory / "pet", "PT", FrameOfReferenceUID=FIXED_FRAME),
        dose=save_dose(directory / "dose.dcm"),
        other_dose=save_dose(directory / "other_dose.dcm", "1.2.3.9", "OTHER"),
        other_frame_dose=save_dose(directory / "other_frame_dose.dcm", "1.2.3.9"),
        structures=save_structures(directory / "rtstruct.dcm"),
    )


@pytest.fixture
def register_dicom(register, dicom):
    return lambda *arguments, **options: register(*arguments, **{"fixed": dicom.ct, "moving": dicom.mr} | options)


@pytest.fixture
def result(register_dicom, output_directory):
    register_dicom("--no-dicom")
    return output_directory


def test_register_exports_everything_that_it_warped(register_dicom, dicom, output_directory):
    register_dicom("--moving-labels", dicom.structures, "--fixed-doses", dicom.dose, "--fixed-images", dicom.pet)
    exported = output_directory / "exported_dicom"
    names = {path.relative_to(exported).as_posix() for path in exported.rglob("*") if not path.stem.isdigit()}
    assert names == {
        *("registration.dcm", "rigid_registration.dcm", "rtstruct.dcm", "warped_series"),
        *("on_moving", "on_moving/rtdose_1.dcm", "on_moving/image_1"),
    }


def test_no_dicom_leaves_no_identifier(real_page, result):
    identifiers = (PATIENT_ID, "Secret", FIXED_FRAME, MOVING_SERIES)
    assert not [path for path in result.iterdir() if any(text.encode() in path.read_bytes() for text in identifiers)]


def test_identify_prints_patient_only_on_page(real_page, register_dicom, output_directory):
    register_dicom("--no-dicom", "--identify")
    assert [path.name for path in output_directory.iterdir() if PATIENT_ID.encode() in path.read_bytes()] == [
        "report.html"
    ]


def test_overwrite_keeps_user_file_among_exported_slices(register_dicom, output_directory):
    register_dicom()
    user_file = output_directory / "exported_dicom/warped_series/9999.dcm"
    user_file.write_text("edited")
    register_dicom("--overwrite", "--no-dicom")
    assert [path for path in (output_directory / "exported_dicom").rglob("*") if path.is_file()] == [user_file]


def test_register_warps_points_of_structure_set(register_dicom, dicom, output_directory):
    register_dicom("--moving-labels", dicom.structures)
    points = read_points(output_directory / "exported_dicom/rtstruct.dcm")
    assert points.positions[0] == pytest.approx(FIXED_GRID.centre, abs=0.1)


def test_truncated_export_caps_verdict(register_dicom, tmp_path, read_report):
    output = register_dicom("--moving-labels", save_structures(tmp_path / "long.dcm", range(4, 25)))
    assert [reason for reason in read_report()["reasons"] if "GTV" in reason and reason in output]
    assert read_report()["verdict"] == "check"


@pytest.mark.parametrize(
    ("scan", "expected_message"), [("other_patient", "--allow-different-patients"), ("pet", "PET"), ("dose", "a dose")]
)
def test_register_refuses_scan(register_dicom, dicom, scan, expected_message):
    assert expected_message in register_dicom(fixed=getattr(dicom, scan), status=2)


def test_register_refuses_dose_of_other_scan(register_dicom, dicom):
    assert "frame of reference of the fixed scan" in register_dicom("--moving-doses", dicom.dose, status=2)


def test_register_names_series_option(register_dicom, dicom, tmp_path):
    for name in ("ct", "mr"):
        shutil.copytree(getattr(dicom, name), tmp_path / "study" / name)
    assert "--moving-series" in register_dicom(moving=tmp_path / "study", status=2)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--dose {dose}", "frame of reference of the fixed scan, but must belong to the moving scan; check --inverse"),
        ("--labels {structures} --drawn-on {mr} --inverse", "of the moving scan"),
        ("--dose {other_dose} --inverse", "patient ID"),
        ("--dose {other_frame_dose} --inverse", "frame of reference differs"),
        ("--labels {structures} --drawn-on {mr} --reference {other_patient}", "patient ID"),
        ("--dose {ct} --inverse", "dose"),
    ],
)
def test_apply_refuses_data_of_other_scan(apply, result, dicom, tmp_path, arguments, expected_message):
    parts = (part.format(**vars(dicom)) for part in arguments.split())
    assert expected_message in apply(*parts, "--out", tmp_path / "a.nrrd", status=2)


def test_apply_without_result_refuses_reference_of_other_patient(apply, result, dicom, tmp_path):
    arguments = ("--labels", dicom.structures, "--drawn-on", dicom.mr, "--reference", dicom.other_patient)
    transform = shutil.copy(result / "transform.h5", tmp_path)
    assert "patient IDs" in apply(*arguments, "--out", tmp_path / "a.dcm", transform=transform, status=2)


def test_allow_different_patients_accepts_unknown_patient(apply, result, dicom, tmp_path):
    apply("--dose", dicom.other_dose, "--inverse", "--allow-different-patients", "--out", tmp_path / "a.nii")
    assert read_volume(tmp_path / "a.nii").voxels.max() > 40


def test_rtdose_given_as_image_is_gated(register_dicom, apply, pipeline, dicom, tmp_path):
    pipeline.verdict_level = "failed"
    register_dicom(status=3)
    apply("--image", dicom.dose, "--inverse", "--out", tmp_path / "a.nii", status=3)
    assert not (tmp_path / "a.nii").exists()


def test_dicom_output_needs_dicom_reference(apply, result, dicom, tmp_path):
    assert "--reference" in apply("--dose", dicom.dose, "--inverse", "--out", tmp_path / "a.dcm", status=2)


def test_apply_writes_derived_series(apply, result, dicom, tmp_path):
    apply("--image", dicom.mr, "--reference", dicom.ct, "--out", tmp_path / "series")
    expected = read_volume(result / "warped.nii.gz").voxels
    assert np.abs(read_volume(tmp_path / "series").voxels - expected).max() <= 1


def test_apply_writes_seg(apply, result, dicom, tmp_path):
    apply(
        "--labels", dicom.structures, "--drawn-on", dicom.mr, "--reference", dicom.ct, "--out", tmp_path / "a.seg.dcm"
    )
    labels = read_segmentation(tmp_path / "a.seg.dcm")
    assert labels.compute_volume_ml(labels.segments[0]) == pytest.approx(np.pi * 1.2**2 * 5 * 0.31, rel=0.08)


@pytest.mark.parametrize(
    ("preset", "sop_class"),
    [("rigid", uid.SpatialRegistrationStorage), ("accurate", uid.DeformableSpatialRegistrationStorage)],
)
def test_preset_selects_valid_registration_object(register_dicom, output_directory, preset, sop_class):
    register_dicom("--preset", preset)
    path = output_directory / "exported_dicom/registration.dcm"
    assert (pydicom.dcmread(path).SOPClassUID, find_dciodvfy_errors(path)) == (sop_class, [])


@pytest.fixture
def registration_object(register_dicom, output_directory):
    register_dicom()
    return output_directory / "exported_dicom/registration.dcm"


def test_registration_object_reads_back(apply, registration_object, files, tmp_path):
    apply("--points", files.fixed_points, "--inverse", "--out", tmp_path / "a.csv", transform=registration_object)
    assert read_points(tmp_path / "a.csv").positions == pytest.approx(map_fixed_to_moving(FIXED_POINTS), abs=0.05)


@pytest.mark.parametrize("options", [(), ("--inverse",)])
def test_frames_decide_direction_of_registration_object(apply, registration_object, dicom, tmp_path, options):
    arguments = ("--dose", dicom.dose, "--reference", dicom.mr, "--out", tmp_path / "a.dcm", *options)
    apply(*arguments, transform=registration_object)
    dose = read_dose(tmp_path / "a.dcm")
    index = np.rint(dose.grid.to_index(MOVING_GRID.centre + 8)).astype(int)
    expected = compute_dose(map_moving_to_fixed(dose.grid.to_world(index)))
    assert dose.voxels[*index[::-1]] == pytest.approx(expected, abs=0.05)


def test_initial_transform_inverts_registration_object(register, registration_object, pipeline, dicom, tmp_path):
    register(
        "--initial-transform", registration_object, "--no-dicom", fixed=dicom.mr, moving=dicom.ct, out=tmp_path / "b"
    )
    actual = pipeline.last_call.guidance.initial.to_sitk().TransformPoint(map_fixed_to_moving(FIXED_POINTS[1]))
    assert actual == pytest.approx(FIXED_POINTS[1], abs=0.1)


def test_register_exports_offset_ct_in_hounsfield_units(register_dicom, dicom, tmp_path, output_directory):
    hounsfield = make_scan(MOVING_GRID).voxels // 3 - 140
    hounsfield[0] = -1000
    moving = save_volume(Volume(hounsfield + 1024, MOVING_GRID), tmp_path / "ct.nrrd")
    register_dicom(moving=moving)
    expected = read_volume(output_directory / "warped.nii.gz").voxels - 1024
    assert np.abs(read_volume(output_directory / "exported_dicom/warped_series").voxels - expected).max() <= 1


def test_register_names_no_series_option_for_doses(register_dicom, tmp_path):
    (tmp_path / "doses").mkdir()
    for name in ("a.dcm", "b.dcm"):
        save_dose(tmp_path / "doses" / name)
    output = register_dicom("--fixed-doses", tmp_path / "doses", status=2)
    assert "there are 2 volumes; give the file of one" in output


def test_register_reports_dose_beyond_other_scan(register_dicom, tmp_path):
    dose = save_volume(Volume(np.full(MOVING_GRID.shape, 60.0), MOVING_GRID), tmp_path / "dose.nrrd")
    percent = re.search(r"dose lacks (\d+)%", register_dicom("--no-dicom", "--moving-doses", dose))[1]
    assert int(percent) == pytest.approx(100 * (1 - FIXED_GRID.extent.prod() / MOVING_GRID.extent.prod()), abs=2)
