import os

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from dualstream import InputError, Volume, read_volume
from dualstream.io.images import read_dose
from support.dicom_factories import (
    make_dataset,
    make_enhanced_dataset,
    make_rtdose_dataset,
    make_slice_datasets,
    save_dataset,
    save_datasets,
)
from support.factories import make_oblique_grid, make_scan

SCAN = make_scan(make_oblique_grid((3, 20, 24)))
SYNTAXES = [
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLSLossless,
]
parametrize_syntax = pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)


@parametrize_syntax
@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(("dtype", "bit_count"), [("u1", 8), ("<u2", 12), ("<i2", 12), ("<u2", 16), ("<i2", 16)])
def test_read_volume_scales_each_frame_once(tmp_path, syntax, photometric, dtype, bit_count):
    rng, is_signed = np.random.default_rng(bit_count), "i" in dtype
    stored = (rng.integers(0, 2**bit_count, SCAN.grid.shape) - is_signed * 2 ** (bit_count - 1)).astype(dtype)
    stored[:, 5:] = stored[:, 4:5]
    slopes, intercepts = rng.choice([1, 0.25, 3.5], (2, 3), replace=True) * [[1], [-1000]]
    bits = {"BitsAllocated": 8 * stored.itemsize, "BitsStored": bit_count, "HighBit": bit_count - 1}
    attributes = {"PhotometricInterpretation": photometric, "PixelRepresentation": int(is_signed), **bits}
    path = save_dataset(make_enhanced_dataset(SCAN, stored, slopes, intercepts, **attributes), tmp_path / "a", syntax)
    assert np.array_equal(read_volume(path).voxels, stored * slopes[:, None, None] + intercepts[:, None, None])


@parametrize_syntax
def test_read_volume_scales_each_file_once(tmp_path, syntax):
    datasets = make_slice_datasets(SCAN)
    datasets[2].RescaleSlope = "1.5"
    expected = (SCAN.voxels + 1024) * np.array([1, 1, 1.5])[:, None, None] - 1024
    assert np.array_equal(read_volume(save_datasets(datasets, tmp_path, syntax)).voxels, expected)


@parametrize_syntax
def test_read_dose_applies_dose_grid_scaling_once(tmp_path, syntax):
    dose = Volume(SCAN.voxels * 0.07, SCAN.grid)
    dataset = make_rtdose_dataset(dose)
    dataset.RescaleSlope, dataset.RescaleIntercept = "0.002", "0"
    assert np.allclose(read_dose(save_dataset(dataset, tmp_path / "a", syntax)).voxels, dose.voxels, atol=1e-3)


def test_read_dose_refuses_missing_dose_grid_scaling(tmp_path):
    with pytest.raises(InputError, match="DoseGridScaling"):
        read_dose(save_dataset(make_rtdose_dataset(SCAN, DoseGridScaling=None), tmp_path / "a"))


def test_read_volume_applies_modality_lut(tmp_path):
    table = make_dataset(LUTDescriptor=[4096, 0, 16])
    table.add_new("LUTData", "US", list(range(0, 8192, 2)))
    datasets = make_slice_datasets(SCAN, RescaleSlope=None, RescaleIntercept=None, ModalityLUTSequence=[table])
    assert np.array_equal(read_volume(save_datasets(datasets, tmp_path)).voxels, 2 * (SCAN.voxels + 1024))


def test_read_volume_accepts_files_without_meta_information(tmp_path):
    for index, dataset in enumerate(make_slice_datasets(SCAN)):
        pydicom.dcmwrite(tmp_path / str(index), dataset, implicit_vr=True, little_endian=True)
    assert np.array_equal(read_volume(tmp_path).voxels, SCAN.voxels)


def test_read_volume_names_unsupported_transfer_syntax(tmp_path):
    dataset = pydicom.dcmread(save_dataset(make_rtdose_dataset(SCAN), tmp_path / "a"))
    dataset.file_meta.TransferSyntaxUID, dataset.PixelData = uid.MPEG2MPML, encapsulate([bytes(8)])
    dataset.save_as(tmp_path / "a")
    with pytest.raises(InputError, match=r"MPEG2.*not supported"):
        read_volume(tmp_path / "a")


@pytest.mark.filterwarnings("ignore:End of file")
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_read_volume_refuses_truncated_pixel_data(tmp_path, syntax):
    path = save_dataset(make_rtdose_dataset(SCAN), tmp_path / "a", syntax)
    os.truncate(path, path.stat().st_size - 100)
    with pytest.raises(InputError, match="truncated"):
        read_volume(path)
