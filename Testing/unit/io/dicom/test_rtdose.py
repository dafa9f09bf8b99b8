import numpy as np
import pydicom
import pytest
from pydicom import uid

from dualstream import Grid, InputError, Volume
from dualstream.io.dicom.rtdose import write_rtdose
from dualstream.io.images import read_dose
from support.dicom_factories import find_dciodvfy_errors, make_dataset, make_rtdose_dataset, save_dataset
from support.factories import evaluate_texture, make_oblique_grid


def make_dose(handedness=1):
    grid = Grid((14, 20, 24), make_oblique_grid().index_to_world * (1, 1, handedness, 1))
    return Volume((evaluate_texture(grid.points()) / 12).astype(np.float32), grid)


def test_rtdose_passes_dciodvfy(tmp_path, dicom_ct):
    write_rtdose(make_dose(), dicom_ct.series, tmp_path / "a.dcm")
    assert find_dciodvfy_errors(tmp_path / "a.dcm") == []


@pytest.mark.parametrize("handedness", [1, -1])
def test_rtdose_has_each_value_at_its_position(tmp_path, dicom_ct, handedness):
    write_rtdose(make_dose(handedness), dicom_ct.series, tmp_path / "a.dcm")
    dose = read_dose(tmp_path / "a.dcm")
    assert np.allclose(dose.voxels, evaluate_texture(dose.grid.points()) / 12, 0, 2e-3)


def test_pydicom_reads_rtdose_in_gray(tmp_path, dicom_ct):
    write_rtdose(make_dose(), dicom_ct.series, tmp_path / "a.dcm")
    dataset = pydicom.dcmread(tmp_path / "a.dcm")
    assert np.allclose(dataset.pixel_array * dataset.DoseGridScaling, make_dose().voxels, 0, 2e-3)


def test_write_rtdose_copies_units_and_plan_of_source(tmp_path, dicom_ct):
    plan = make_dataset(ReferencedSOPClassUID=uid.RTPlanStorage, ReferencedSOPInstanceUID="1.2.3")
    original = make_rtdose_dataset(
        make_dose(), DoseUnits="RELATIVE", DoseType="EFFECTIVE", ReferencedRTPlanSequence=[plan]
    )
    dose = read_dose(save_dataset(original, tmp_path / "source.dcm"))
    write_rtdose(dose, dicom_ct.series, tmp_path / "a.dcm", dose.series)
    actual = pydicom.dcmread(tmp_path / "a.dcm")
    assert (actual.DoseUnits, actual.DoseType, actual.ReferencedRTPlanSequence[0]) == ("RELATIVE", "EFFECTIVE", plan)


def test_write_rtdose_refuses_negative_dose(tmp_path, dicom_ct):
    with pytest.raises(InputError, match="negative"):
        write_rtdose(Volume(make_dose().voxels - 30, make_dose().grid), dicom_ct.series, tmp_path / "a.dcm")
