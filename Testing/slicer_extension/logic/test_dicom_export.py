"""Nodes that were loaded in the DICOM module: the identity checks and the export."""

import numpy as np
import pydicom
import pytest
import slicer

from dualstream.core.affine import apply_matrix
from dualstream.core.grid import Grid
from dualstream.core.volume import Volume
from dualstream.errors import InputError
from DualStreamRegistrationLib import export_dicom, register
from DualStreamRegistrationLib.scene import mrml
from slicer_extension import dicom_readers, factories
from slicer_extension.factories import CENTER, FIXED_GRID, MOVING_GRID, POINTS, make_ramp, put_under, transform_between
from slicer_extension.harness import qt
from slicer_extension.harness.application import click_and_wait
from slicer_extension.harness.workers import fixed_to_moving, moving_to_fixed
from support.factories import make_field

TUMOR = {"tumor": factories.BALLS["tumor"]}
DOSE = make_ramp(FIXED_GRID.with_spacing(6), 200)
DOSE = Volume(DOSE.voxels / 5, DOSE.grid)


@pytest.fixture
def scans(database):
    return database.load_series(make_ramp(FIXED_GRID, 500), "MR"), database.load_series(make_ramp(MOVING_GRID), "CT")


@pytest.fixture
def other_patient_ct(database):
    return database.load_series(make_ramp(MOVING_GRID), "CT", PatientID="SECRET-2")


@pytest.fixture
def export_from_panel(panel, tmp_path, monkeypatch):
    def click_export():
        click_and_wait(panel, panel.ui.exportButton)
        return tmp_path / "registration"

    monkeypatch.setattr(qt.QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path))
    return click_export


def get_frame_uid(database, scan):
    return database.get_header(scan).FrameOfReferenceUID


def test_register_rejects_different_patients_without_naming_them(scans, other_patient_ct):
    with pytest.raises(InputError, match="different patient IDs") as raised:
        register(scans[0], other_patient_ct)
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize("agree", [False, True])
def test_panel_registers_different_patients_only_after_confirmation(panel, other_patient_ct, dialogs, agree):
    panel.binding["moving"], dialogs.agree = other_patient_ct, agree
    click_and_wait(panel, panel.ui.registerButton)
    assert (len(dialogs.questions), panel.result is not None) == (1, agree)


def test_panel_asks_about_different_patients_once(panel, other_patient_ct, dialogs):
    panel.binding["moving"], dialogs.agree = other_patient_ct, True
    for button in (panel.ui.registerButton, panel.ui.correctButton):
        click_and_wait(panel, button)
    assert dialogs.questions == ["The two DICOM inputs have different patient IDs. Register anyway?"]


def test_panel_stops_at_dose_of_another_patient(panel, database):
    panel.binding["carry"] = [database.load_dose(DOSE, PatientID="SECRET-2")]
    click_and_wait(panel, panel.ui.registerButton)
    assert panel.result is None and "patient ID differs" in panel.ui.statusLabel.text


def test_register_rejects_contours_of_another_patient(scans, other_patient_ct):
    with pytest.raises(InputError, match="patient ID"):
        register(*scans, carry=[factories.add_segmentation(scan, TUMOR) for scan in (scans[1], other_patient_ct)])


@pytest.mark.parametrize(
    ("attributes", "cause"), [({"PatientID": "SECRET-2"}, "patient ID"), ({}, "frame of reference")]
)
def test_register_rejects_dose_of_another_study(scans, database, attributes, cause):
    with pytest.raises(InputError, match=cause):
        register(*scans, carry=[database.load_dose(DOSE, **attributes)])


def test_dose_of_another_frame_is_accepted_once_aligned_by_transform(scans, database):
    dose = database.load_dose(DOSE)
    put_under(factories.add_linear_transform(), dose)
    assert register(*scans, carry=[dose]).carried


def test_dose_in_frame_of_fixed_scan_is_carried_onto_moving(scans, database):
    dose = database.load_dose(DOSE, FrameOfReferenceUID=get_frame_uid(database, scans[0]))
    assert register(*scans, carry=[dose]).carried[0].GetName() == "dose on CT"


@pytest.mark.parametrize(("modality", "cause"), [("PT", "PET"), ("RTDOSE", "a dose")])
def test_register_rejects_scan_that_is_not_ct_or_mr(scans, database, modality, cause):
    with pytest.raises(InputError, match=cause):
        register(scans[0], database.load_series(make_ramp(MOVING_GRID, 500), modality))


@pytest.mark.parametrize("identify", [False, True])
def test_report_identifies_patient_only_on_request(scans, tmp_path, identify):
    register(*scans).save_report(tmp_path / "report.html", identify=identify)
    assert ("SECRET-1" in (tmp_path / "report.html").read_text("utf-8")) == identify


@pytest.mark.parametrize("has_parents", [False, True])
def test_export_holds_everything_carried_in_file_coordinates(scans, database, tmp_path, subtests, has_parents):
    mr, ct = scans
    dose = database.load_dose(DOSE, FrameOfReferenceUID=get_frame_uid(database, mr))
    pet = database.load_series(
        make_ramp(MOVING_GRID.with_spacing(6), 500), "PT", FrameOfReferenceUID=get_frame_uid(database, ct)
    )
    fixed_contours, contours = (factories.add_segmentation(scan, TUMOR) for scan in scans)
    points = factories.add_points(POINTS[:1])
    points.SetNthControlPointLabel(0, "isocenter")
    mr_parent = put_under(factories.add_linear_transform((4, -9, 6)) if has_parents else None, mr, dose, fixed_contours)
    ct_parent = put_under(factories.add_linear_transform() if has_parents else None, ct, contours, pet, points)
    export_dicom(register(mr, ct, carry=[contours, pet, points], carry_from_fixed=[dose, fixed_contours]), tmp_path)

    def mr_to_ct(points):
        return transform_between(None, ct_parent, fixed_to_moving(transform_between(mr_parent, None, points)))

    def ct_to_mr(points):
        return transform_between(None, mr_parent, moving_to_fixed(transform_between(ct_parent, None, points)))

    structures = dicom_readers.read_contours(tmp_path / "rtstruct.dcm")
    with subtests.test("registration"):
        actual = dicom_readers.apply_deformable_registration(tmp_path / "registration.dcm", POINTS)
        assert actual == pytest.approx(mr_to_ct(POINTS), abs=0.1)
    with subtests.test("contours"):
        assert dicom_readers.compute_contour_center(structures["tumor"]) == pytest.approx(ct_to_mr(CENTER), abs=2)
    with subtests.test("points"):
        assert structures["isocenter"][0] == pytest.approx(ct_to_mr(POINTS[:1]), abs=0.1)
    with subtests.test("contours on moving"):
        contours = dicom_readers.read_contours(tmp_path / "on_moving" / "rtstruct.dcm")["tumor"]
        assert dicom_readers.compute_contour_center(contours) == pytest.approx(mr_to_ct(CENTER), abs=2)
    with subtests.test("dose on moving"):
        actual = dicom_readers.sample_dose(tmp_path / "on_moving" / "rtdose_1.dcm", mr_to_ct(POINTS))
        assert actual == pytest.approx((factories.compute_ramp(POINTS) + 200) / 5, abs=0.05)
    with subtests.test("series"):
        modalities = [
            pydicom.dcmread(next((tmp_path / name).iterdir())).Modality for name in ("warped_series", "image_1")
        ]
        assert modalities == ["CT", "PT"]


def test_rigid_result_is_exported_as_spatial_registration(scans, database, tmp_path):
    put_under(factories.add_linear_transform(), scans[1])
    result = register(*scans, preset="rigid")
    export_dicom(result, tmp_path)
    moving_to_fixed = dicom_readers.read_rigid_matrices(tmp_path / "registration.dcm")[
        get_frame_uid(database, scans[1])
    ]
    expected = transform_between(result.transform, None, POINTS)
    assert apply_matrix(moving_to_fixed, POINTS) == pytest.approx(expected, abs=0.01)


def test_points_alone_are_exported_as_structure_set(scans, tmp_path):
    export_dicom(register(*scans, carry=[factories.add_points(POINTS)]), tmp_path)
    assert len(dicom_readers.read_contours(tmp_path / "rtstruct.dcm")) == len(POINTS)


def test_tilted_series_under_acquisition_transform_is_exported_in_file_coordinates(scans, database, tmp_path):
    sheared_matrix = MOVING_GRID.index_to_world.copy()
    sheared_matrix[:3, 2] += 0.3 * sheared_matrix[:3, 1]
    file_grid = Grid(MOVING_GRID.shape, sheared_matrix)
    ct = database.load_series(make_ramp(file_grid), "CT")
    mrml.write_volume(Volume(slicer.util.arrayFromVolume(ct).copy(), MOVING_GRID), ct)
    field_grid = Grid.from_bounding_points(file_grid.get_corners(), 20, 60)
    transform = put_under(slicer.mrmlScene.AddNewNodeByClass(mrml.GRID_TRANSFORM), ct)
    mrml.write_transform(
        make_field(lambda points: MOVING_GRID.to_world(file_grid.to_index(points)), field_grid), transform
    )
    export_dicom(register(scans[0], ct), tmp_path)
    actual = dicom_readers.apply_deformable_registration(tmp_path / "registration.dcm", POINTS)
    assert actual == pytest.approx(fixed_to_moving(POINTS), abs=0.1)


def test_panel_exports_contours_as_edited(panel, scans, export_from_panel):
    panel.binding["carry"] = [factories.add_segmentation(scans[1])]
    click_and_wait(panel, panel.ui.registerButton)
    panel.result.segmentation.GetSegmentation().RemoveSegment("id8")
    assert list(dicom_readers.read_contours(export_from_panel() / "rtstruct.dcm")) == ["tumor", "node"]


def test_panel_exports_into_new_directory(panel, export_from_panel, tmp_path):
    (tmp_path / "registration").mkdir()
    click_and_wait(panel, panel.ui.registerButton)
    assert not any(export_from_panel().iterdir())
    assert str(tmp_path / "registration-2") in panel.ui.statusLabel.text


def test_panel_names_structure_that_export_truncates(panel, scans, export_from_panel):
    panel.binding["carry"] = [factories.add_segmentation(scans[1], {"edge": (FIXED_GRID.to_world((17, 16, 19)), 12)})]
    click_and_wait(panel, panel.ui.registerButton)
    export_from_panel()
    assert "'edge', which extends beyond the slices" in panel.ui.statusLabel.text


def test_export_rejects_existing_output_without_overwrite(scans, tmp_path):
    result = register(*scans, preset="rigid")
    export_dicom(result, tmp_path)
    with pytest.raises(InputError, match="overwrite"):
        export_dicom(result, tmp_path)
    assert export_dicom(result, tmp_path, overwrite=True)


def test_export_of_failed_result_needs_acceptance(scans, pipeline, tmp_path):
    pipeline.verdict_level = "failed"
    result = register(*scans)
    with pytest.raises(InputError, match="failed its checks"):
        export_dicom(result, tmp_path)
    result.accept()
    assert export_dicom(result, tmp_path)


SCENE_CHANGES = {
    "fixed scan moved": lambda result: put_under(factories.add_linear_transform(), result.fixed),
    "moving scan replaced": lambda result: mrml.write_volume(make_ramp(MOVING_GRID, 3), result.moving),
    "transform inverted": lambda result: result.transform.Inverse(),
}


@pytest.mark.parametrize("preset", ["accurate", "rigid"])
@pytest.mark.parametrize("change", SCENE_CHANGES)
def test_export_rejects_result_that_no_longer_fits_scene(scans, tmp_path, change, preset):
    result = register(*scans, preset=preset)
    SCENE_CHANGES[change](result)
    with pytest.raises(InputError, match="register again"):
        export_dicom(result, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_export_rejects_scan_moved_after_loading(scans, tmp_path):
    scans[1].SetOrigin(np.add(scans[1].GetOrigin(), (2, 0, 0)))
    with pytest.raises(InputError, match="moving scan does not lie where its DICOM files say"):
        export_dicom(register(*scans), tmp_path)
