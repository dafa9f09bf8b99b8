import numpy as np
import pytest

from dualstream import InputError, Volume, read_volume
from support.dicom_factories import make_slice_datasets, save_datasets, save_series
from support.factories import make_oblique_grid, make_scan

SCAN = make_scan(make_oblique_grid((8, 6, 6)))


def save_acquisitions(directory, modality, *positions_mm, **attributes):
    """One series with an acquisition for each list of slice positions. The slices are 4 mm thick."""
    for number, positions in enumerate(positions_mm, 1):
        origins = SCAN.grid.origin + np.outer(positions, SCAN.grid.direction[:, 2])
        save_series(
            SCAN, directory, modality, origins, **{"SeriesInstanceUID": "1.2", "AcquisitionNumber": number} | attributes
        )
    return directory


def get_positions(volume):
    return ((volume.grid.points()[:, 0, 0] - SCAN.grid.origin) @ SCAN.grid.direction[:, 2]).round(2).tolist()


@pytest.mark.parametrize(
    ("keyword", "values", "title"),
    [
        ("EchoTime", ("2.3", "4.6"), "echo time 4.6"),
        ("TemporalPositionIdentifier", (9, 10), "phase 10"),
        ("AcquisitionNumber", (1, 2), "acquisition 2"),
        ("ImageType", (["DERIVED", "PRIMARY", "F"], ["DERIVED", "PRIMARY", "W"]), "type DERIVED/PRIMARY/W"),
        ("InstanceNumber", (1, 2), "pass 2"),
    ],
)
def test_read_volume_separates_volumes_at_equal_positions(tmp_path, keyword, values, title):
    for offset, value in enumerate(values):
        datasets = make_slice_datasets(
            Volume(SCAN.voxels + offset, SCAN.grid), "MR", SeriesInstanceUID="1.2", **{keyword: value}
        )
        for index, dataset in enumerate(datasets):
            dataset.TriggerTime = 20 * index + offset
        save_datasets(datasets, tmp_path)
    with pytest.raises(InputError, match=rf"\[3.2\] MR, 8 axial slices, {title}"):
        read_volume(tmp_path)
    assert np.array_equal(read_volume(tmp_path, "3.2").voxels, SCAN.voxels + 1)


@pytest.mark.parametrize("modality", ["CT", "MR"])
@pytest.mark.parametrize("second", [range(2, 34, 4), range(8, 24, 4), range(9, 25, 4)])
def test_read_volume_separates_acquisitions_of_same_region(tmp_path, modality, second):
    save_acquisitions(tmp_path, modality, range(0, 32, 4), second)
    assert get_positions(read_volume(tmp_path, "3.2")) == list(second)


@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_read_volume_separates_distant_acquisitions(tmp_path, modality):
    save_acquisitions(tmp_path, modality, range(0, 32, 4), range(200, 216, 4))
    assert get_positions(read_volume(tmp_path, "3.2")) == [200, 204, 208, 212]


@pytest.mark.parametrize(
    "acquisitions",
    [
        (range(0, 28, 4), range(28, 64, 4)),
        (range(0, 28, 4), range(24, 64, 4)),
        (range(24, 64, 4), range(0, 36, 4)),
        (range(0, 20, 4), range(40, 64, 4), range(16, 44, 4)),
        ([0, 4, 8, 12, 32, 36, 40, 44], [16, 20, 24, 28, 48, 52, 56, 60]),
        [[position] for position in range(0, 64, 4)],
        [*([position, position + 4] for position in range(0, 64, 8)), [60]],
    ],
)
def test_read_volume_joins_abutting_acquisitions(tmp_path, acquisitions):
    assert get_positions(read_volume(save_acquisitions(tmp_path, "CT", *acquisitions))) == list(range(0, 64, 4))


def test_read_volume_joins_abutting_blocks_without_acquisition_numbers(tmp_path):
    save_acquisitions(tmp_path, "CT", range(0, 32, 4), range(24, 64, 4), AcquisitionNumber=None)
    assert get_positions(read_volume(tmp_path)) == list(range(0, 64, 4))


def test_read_volume_separates_interleaved_acquisitions_by_time(tmp_path):
    for start, time in ((0, "101500"), (2, "101630")):
        save_acquisitions(tmp_path, "CT", range(start, 32, 4), AcquisitionTime=time)
    assert get_positions(read_volume(tmp_path, "3.2")) == list(range(2, 32, 4))


def test_read_volume_reports_skipped_duplicate_slices(tmp_path):
    volume = read_volume(save_acquisitions(tmp_path, "CT", range(0, 28, 4), range(20, 64, 4)))
    assert [loss.message[:21] for loss in volume.losses] == ["2 of the DICOM slices"]


def test_read_volume_joins_odd_and_even_slices_of_mr(tmp_path):
    save_acquisitions(tmp_path, "MR", range(0, 32, 8), range(4, 32, 8))
    assert get_positions(read_volume(tmp_path)) == list(range(0, 32, 4))
