from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from dualstream import Grid, InputError, Volume, read_volume
from dualstream.io.dicom.derived_series import write_derived_series
from support.dicom_factories import find_dciodvfy_errors, save_series
from support.factories import evaluate_texture, make_scan

PET_ATTRIBUTES = {
    "Units": "BQML",
    "CountsSource": "EMISSION",
    "DecayCorrection": "START",
    "DecayFactor": "1.1",
    "FrameReferenceTime": "9",
}


@pytest.mark.parametrize(
    ("modality", "scale", "offset"), [("ct", 1, -900), ("mr", 1, 0), ("mr", 0.001, 0), (None, 0.01, -4)]
)
def test_derived_series_is_valid_with_original_values(tmp_path, dicom_ct, modality, scale, offset):
    image = Volume(dicom_ct.voxels * scale + offset, dicom_ct.grid, modality)
    write_derived_series(image, dicom_ct.series, tmp_path / "a")
    assert find_dciodvfy_errors(tmp_path / "a" / "0002.dcm") == []
    assert np.allclose(read_volume(tmp_path / "a").voxels, image.voxels, 0, 0.05 * scale)


def test_derived_pet_is_valid_with_attributes_for_suv(tmp_path, dicom_ct):
    pet = read_volume(
        save_series(dicom_ct, tmp_path / "pet", "PT", **PET_ATTRIBUTES, SeriesTime="101500", PatientWeight=70)
    )
    write_derived_series(pet, dicom_ct.series, tmp_path / "a", pet.series)
    actual = pydicom.dcmread(tmp_path / "a" / "0002.dcm")
    assert find_dciodvfy_errors(tmp_path / "a" / "0002.dcm") == []
    assert (actual.Modality, actual.Units, actual.SeriesTime, actual.PatientWeight) == ("PT", "BQML", "101500", 70)


def test_simpleitk_reads_derived_series_in_position(tmp_path, dicom_ct):
    write_derived_series(dicom_ct, dicom_ct.series, tmp_path / "a")
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "a")))
    assert np.array_equal(sitk.GetArrayViewFromImage(image), dicom_ct.voxels)
    assert image.TransformIndexToPhysicalPoint((30, 20, 15)) == pytest.approx(
        dicom_ct.grid.to_world((30, 20, 15)), abs=0.01
    )


def test_derived_series_is_new_series_of_reference_study(tmp_path, dicom_ct, dicom_mr):
    write_derived_series(
        replace(dicom_ct, modality="mr", synthetic=True), dicom_ct.series, tmp_path / "a", dicom_mr.series
    )
    actual, reference = pydicom.dcmread(tmp_path / "a" / "0001.dcm"), dicom_ct.series.header
    keywords = ("FrameOfReferenceUID", "StudyInstanceUID", "PatientID", "PatientName", "SeriesInstanceUID")
    assert [actual.get(keyword) == reference.get(keyword) for keyword in keywords] == [True] * 4 + [False]
    assert (actual.ImageType[0], actual.SeriesDescription) == ("DERIVED", "Warped SYNTHETIC MR (research use)")


def test_write_derived_series_resamples_onto_tilted_uneven_slices(tmp_path, dicom_ct):
    origins = dicom_ct.grid.origin + np.outer(np.cumsum([0, 2, 2, 2, 5, 5, 5]), dicom_ct.grid.direction @ (0, 0.3, 1))
    reference = read_volume(save_series(dicom_ct, tmp_path / "ct", origins=origins))
    write_derived_series(
        make_scan(Grid.from_bounding_points(reference.grid.get_corners(), 2.0, 5.0)), reference.series, tmp_path / "a"
    )
    actual = read_volume(tmp_path / "a")
    assert np.abs(actual.voxels - evaluate_texture(reference.grid.points())).max() < 6


def test_write_derived_series_reports_values_that_are_not_finite(tmp_path, dicom_ct):
    image = Volume(np.where(dicom_ct.voxels > 700, np.nan, dicom_ct.voxels), dicom_ct.grid, "mr")
    assert "not finite" in write_derived_series(image, dicom_ct.series, tmp_path / "a")[0].message


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_derived_series_omits_invalid_values_of_reference(tmp_path):
    attributes = {"StudyID": "longer than sixteen", "PatientSex": "UNKNOWN", "PatientBirthDate": "1931-02-03"}
    scan = read_volume(save_series(make_scan(), tmp_path / "ct", **attributes))
    write_derived_series(scan, scan.series, tmp_path / "a")
    assert find_dciodvfy_errors(tmp_path / "a" / "0001.dcm") == []


def test_write_derived_series_refuses_reference_without_frame(tmp_path):
    scan = read_volume(save_series(make_scan(), tmp_path / "ct", FrameOfReferenceUID=""))
    with pytest.raises(InputError, match="UIDs"):
        write_derived_series(scan, scan.series, tmp_path / "a")
