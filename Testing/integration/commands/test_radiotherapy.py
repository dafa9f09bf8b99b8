"""Radiotherapy fusion from DICOM to DICOM, through the command line and the real pipeline.

A CT has an RTSTRUCT and an RTDOSE, and an MR has a SEG. highdicom, pydicom and plastimatch write the inputs and read
the outputs.
"""

from types import SimpleNamespace

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.sr.codedict import codes
from scipy import ndimage

from dualstream import Grid, Volume
from dualstream.cli import main
from dualstream.phantom import make_phantom
from support.dicom_factories import (
    find_dciodvfy_errors,
    make_circle,
    make_rtdose_dataset,
    make_rtstruct_dataset,
    make_slice_datasets,
    save_dataset,
    save_datasets,
)
from support.factories import make_ball, run_tool

TUMOR_RADIUS_MM, PTV_RADIUS_MM, DOSE_SIGMA_MM = 22, 30, 45
STUDY_ATTRIBUTES = dict.fromkeys(
    ("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime"), ""
)


def run_command(*arguments):
    assert main(list(map(str, arguments))) == 0


def save_seg(mask, source_images, path):
    description = highdicom.seg.SegmentDescription(
        1, "GTV", codes.SCT.MorphologicallyAbnormalStructure, codes.SCT.Neoplasm, "MANUAL"
    )
    identifiers = (uid.generate_uid(), 9, uid.generate_uid(), 1, "Test", "Test", "1", "1")
    highdicom.seg.Segmentation(source_images, mask, "BINARY", [description], *identifiers).save_as(path)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    directory, phantom = tmp_path_factory.mktemp("radiotherapy"), make_phantom(4.0)
    mr_grid, ct_grid = phantom.mr.grid, phantom.ct.grid
    liver_depth = ndimage.distance_transform_edt(phantom.mr_labels.voxels == 1, mr_grid.spacing[::-1])
    mr_center = mr_grid.to_world(np.unravel_index(liver_depth.argmax(), mr_grid.shape)[::-1])
    ct_center = phantom.mr_to_ct(mr_center)

    def compute_dose(ct_points):
        return 60 * np.exp(-np.sum((ct_points - ct_center) ** 2, -1) / (2 * DOSE_SIGMA_MM**2))

    ct_images = make_slice_datasets(phantom.ct, "CT", **STUDY_ATTRIBUTES)
    mr_images = make_slice_datasets(phantom.mr, "MR", **STUDY_ATTRIBUTES)
    ct, mr = save_datasets(ct_images, directory / "ct"), save_datasets(mr_images, directory / "mr")
    frame = ct_images[0].FrameOfReferenceUID
    i, j, k = ct_grid.to_index(ct_center)
    contours = [make_circle(ct_grid, (i, j, index), PTV_RADIUS_MM) for index in range(round(k) - 4, round(k) + 5)]
    save_dataset(make_rtstruct_dataset({"PTV": contours}, frame, ct_images[0].SeriesInstanceUID), directory / "rs.dcm")
    dose_grid = Grid.from_bounding_points([ct_center], 3.0, 90)
    dose = Volume(compute_dose(dose_grid.points()), dose_grid)
    save_dataset(make_rtdose_dataset(dose, FrameOfReferenceUID=frame), directory / "dose.dcm")
    tumor = make_ball(mr_grid, mr_center, TUMOR_RADIUS_MM)
    save_seg(tumor, mr_images, directory / "gtv.dcm")

    result = directory / "result"
    inputs = ("--fixed", ct, "--moving", mr, "--moving-labels", directory / "gtv.dcm")
    # The phantom's liver has no features, so the images alone leave the tumour's volume uncertain by about 5%.
    inputs += ("--rigid", "moving", directory / "gtv.dcm")
    run_command("register", *inputs, "--fixed-doses", directory / "dose.dcm", "--device", "cpu", "--out", result)
    onto_mr = ("apply", "--transform", result, "--inverse", "--reference", mr)
    run_command(*onto_mr, "--dose", directory / "dose.dcm", "--out", directory / "dose_on_mr.dcm")
    run_command(*onto_mr, "--labels", directory / "rs.dcm", "--drawn-on", ct, "--out", directory / "ptv_on_mr.dcm")

    tumor_points = mr_grid.points()[tumor]
    steps = np.eye(3)[:, None]
    jacobians = np.linalg.det(np.stack(phantom.mr_to_ct(tumor_points + steps) - phantom.mr_to_ct(tumor_points), -1))
    return SimpleNamespace(
        directory=directory,
        exported=result / "exported_dicom",
        tumor_points=tumor_points,
        ct_center=ct_center,
        expected_volume_ml=jacobians.sum() * mr_grid.voxel_volume / 1000,
        expected_mean_dose=compute_dose(phantom.mr_to_ct(tumor_points)).mean(),
    )


def test_rtstruct_on_ct_has_tumor_volume(case):
    """By the areas of its polygons."""
    (structure,) = pydicom.dcmread(case.exported / "rtstruct.dcm").ROIContourSequence
    polygons = [np.reshape(contour.ContourData, (-1, 3)).astype(float) for contour in structure.ContourSequence]
    area_mm2 = sum(abs(np.cross(polygon, np.roll(polygon, 1, 0))[:, 2].sum()) / 2 for polygon in polygons)
    slice_spacing_mm = np.diff(np.unique([polygon[0, 2] for polygon in polygons])).mean()
    assert area_mm2 * slice_spacing_mm / 1000 == pytest.approx(case.expected_volume_ml, rel=0.03)


def test_plastimatch_finds_tumor_at_true_position(case, tmp_path):
    inputs = ("--input", case.exported / "rtstruct.dcm", "--fixed", case.directory / "result/warped.nii.gz")
    run_tool("plastimatch", "convert", *inputs, "--output-prefix", tmp_path)
    statistics = sitk.LabelShapeStatisticsImageFilter()
    statistics.Execute(sitk.ReadImage(tmp_path / "GTV.mha"))
    assert np.linalg.norm(statistics.GetCentroid(1) - case.ct_center) < 2.5


def test_seg_on_ct_has_tumor_volume(case):
    volume = highdicom.seg.segread(case.exported / "segmentation.seg.dcm").get_volume(combine_segments=True)
    assert np.count_nonzero(volume.array) * volume.voxel_volume / 1000 == pytest.approx(
        case.expected_volume_ml, rel=0.03
    )


@pytest.mark.parametrize("name", ["dose_on_mr.dcm", "result/exported_dicom/on_moving/rtdose_1.dcm"])
def test_rtdose_on_mr_has_mean_dose_in_tumor(case, name):
    dose = pydicom.dcmread(case.directory / name)
    row, column = np.reshape(dose.ImageOrientationPatient, (2, 3)).astype(float)
    spacing = np.array([dose.GridFrameOffsetVector[1] - dose.GridFrameOffsetVector[0], *dose.PixelSpacing], float)
    offsets = case.tumor_points - np.array(dose.ImagePositionPatient, float)
    indices = np.rint(offsets @ np.column_stack([np.cross(row, column), column, row]) / spacing).astype(int)
    mean_dose = dose.pixel_array[*indices.T].mean() * float(dose.DoseGridScaling)
    assert mean_dose == pytest.approx(case.expected_mean_dose, rel=0.01)


@pytest.mark.parametrize(
    "name",
    [
        *("rtstruct.dcm", "segmentation.seg.dcm", "registration.dcm", "rigid_registration.dcm"),
        *("warped_series/0001.dcm", "on_moving/rtdose_1.dcm", "../../ptv_on_mr.dcm"),
    ],
)
def test_exported_object_passes_dciodvfy(case, name):
    assert find_dciodvfy_errors(case.exported / name) == []
