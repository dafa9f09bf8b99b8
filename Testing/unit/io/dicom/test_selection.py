import os
import shutil

import numpy as np
import pytest
from pydicom import uid

from dualstream import InputError, Volume, read_volume
from dualstream.io.dicom.selection import read_series_headers
from dualstream.io.images import read_dose
from support.dicom_factories import make_rtdose_dataset, make_slice_datasets, save_dataset, save_datasets, save_series
from support.factories import make_oblique_grid, make_scan

SCAN = make_scan()
SMALL_SCAN = make_scan(make_oblique_grid((3, 8, 8), degrees=(90, 0, 0)))
DOSE = Volume(SMALL_SCAN.voxels / 20, SMALL_SCAN.grid)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")


def is_scan(volume):
    return volume.grid.matches(SCAN.grid) and np.array_equal(volume.voxels, SCAN.voxels)


def save_without_position(directory, **attributes):
    dataset = make_slice_datasets(SMALL_SCAN, **attributes)[0]
    dataset.ImagePositionPatient = None
    save_dataset(dataset, directory / "other.dcm")


@pytest.mark.parametrize(
    "add_files",
    [
        lambda root: save_series(SMALL_SCAN, root, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
        lambda root: save_series(SMALL_SCAN, root, "OT", SamplesPerPixel=3, PhotometricInterpretation="RGB"),
        lambda root: save_dataset(make_rtdose_dataset(DOSE), root / "dose"),
        lambda root: save_without_position(root, SOPClassUID=uid.SecondaryCaptureImageStorage),
        lambda root: save_without_position(root),
        lambda root: shutil.copytree(root / "Müller 腹部", root / "copy"),
        lambda root: (root / "notes.txt").write_text("not an image"),
        lambda root: (root / "._1.dcm").write_bytes(b"\0\5\26\7"),
        lambda root: (root / "empty.dcm").touch(),
    ],
    ids=["scout", "colour", "dose", "capture", "defective", "copy", "text", "macOS", "empty"],
)
def test_read_volume_finds_only_scan_among_other_files(tmp_path, add_files):
    save_series(SCAN, tmp_path / "Müller 腹部" / "a")
    add_files(tmp_path)
    assert is_scan(read_volume(tmp_path))


def test_read_volume_ignores_malformed_optional_numbers(tmp_path):
    for path in save_series(SCAN, tmp_path, SliceThickness="4.25", InstanceNumber="7777").iterdir():
        path.write_bytes(
            path.read_bytes().replace(b"\x04\x004.25", b"\x04\x004,25").replace(b"\x04\x007777", b"\x04\x00none")
        )
    assert is_scan(read_volume(tmp_path))


def test_read_dose_recognizes_dicom_under_other_suffix(tmp_path):
    assert read_dose(save_dataset(make_rtdose_dataset(DOSE), tmp_path / "dose.img")).grid.matches(DOSE.grid)


def test_read_volume_reports_skipped_corrupt_file(tmp_path):
    (save_series(SCAN, tmp_path) / "empty.dcm").touch()
    assert "1 of the DICOM files" in read_volume(tmp_path).losses[0].message


def test_read_volume_gives_identity_without_printing_it(tmp_path):
    volume = read_volume(save_series(SCAN, tmp_path, "MR", FrameOfReferenceUID="1.2.3"))
    assert (volume.identity.patient_id, volume.identity.frame_of_reference_uid, volume.modality) == (
        "SECRET-1",
        "1.2.3",
        "mr",
    )
    assert "secret" not in (repr(volume) + repr(volume.series) + repr(volume.series.slices)).lower().replace(
        str(tmp_path).lower(), ""
    )


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    save_series(SCAN, directory, SeriesNumber=12, SeriesDescription="venous", SeriesInstanceUID="1.2.12")
    save_series(SMALL_SCAN, directory, "MR", SeriesNumber=4, SeriesInstanceUID="1.2.4")
    save_without_position(directory, SeriesInstanceUID="1.2.4")
    save_dataset(make_rtdose_dataset(DOSE), directory / "dose")
    return directory


@pytest.mark.parametrize("choice", [None, 1])
def test_read_volume_lists_candidate_scans(study, choice):
    with pytest.raises(InputError, match=r"`series`: \[4\] MR, 3 coronal slices; \[12\] CT venous, 14 axial slices$"):
        read_volume(study, choice)


@pytest.mark.parametrize("choice", [12, "12", "1.2.12"])
def test_read_volume_selects_series_beside_defective_one(study, choice):
    assert is_scan(read_volume(study, choice))


def test_read_volume_refuses_series_with_defective_file(study):
    with pytest.raises(InputError, match=r"other\.dcm: .*position"):
        read_volume(study, 4)


def test_read_dose_selects_rtdose_among_scans(study):
    assert np.allclose(read_dose(study).voxels, DOSE.voxels, atol=1e-3)


def test_read_dose_refuses_chosen_scan(study):
    with pytest.raises(InputError, match="series 12 is CT, not a dose"):
        read_dose(study, 12)


def test_read_dose_refuses_directory_without_rtdose(tmp_path):
    with pytest.raises(InputError, match="is CT, not a dose"):
        read_dose(save_series(SCAN, tmp_path))


def test_read_dose_separates_doses_of_one_series(tmp_path):
    save_datasets(
        [make_rtdose_dataset(DOSE, SeriesInstanceUID="1.2", DoseSummationType=x) for x in ("BEAM", "PLAN")], tmp_path
    )
    with pytest.raises(InputError, match=r"2 volumes.*RTDOSE PLAN"):
        read_dose(tmp_path)


def test_read_series_headers_refuses_several_volumes(study):
    with pytest.raises(InputError, match="3 volumes"):
        read_series_headers(study.iterdir())


@pytest.mark.parametrize("byte_count", [0, 100, 140, 400, 700, -300])
@pytest.mark.parametrize("suffix", [".dcm", ""])
def test_read_volume_refuses_series_with_truncated_slice(tmp_path, byte_count, suffix):
    paths = [
        save_dataset(item, tmp_path / f"IM{index}{suffix}") for index, item in enumerate(make_slice_datasets(SCAN))
    ]
    os.truncate(paths[5], byte_count % paths[5].stat().st_size)
    with pytest.raises(InputError, match=r"IM5.*truncated"):
        read_volume(tmp_path)


def test_read_volume_names_siemens_mosaic(tmp_path):
    dataset = make_slice_datasets(SCAN, "MR", ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"])[0]
    with pytest.raises(InputError, match="Siemens mosaic"):
        read_volume(save_dataset(dataset, tmp_path / "a"))
