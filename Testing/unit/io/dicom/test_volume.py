import tracemalloc

import numpy as np
import pytest

from dualstream import Grid, InputError, Volume, read_volume
from dualstream.io.dicom.selection import select_series
from dualstream.io.dicom.volume import read_dicom_volume
from support.dicom_factories import make_enhanced_dataset, make_slice_datasets, save_dataset, save_datasets, save_series
from support.factories import evaluate_texture, make_oblique_grid, make_scan

SCAN = make_scan()


def make_origins(gaps_mm, tilt=0.0):
    return SCAN.grid.origin + np.outer(np.cumsum([0, *gaps_mm]), SCAN.grid.direction @ (0, tilt, 1))


@pytest.mark.parametrize("gaps", [[4] * 12, [2, 2, 2, 2, 1, 5, 5, 5, 5, 5]])
def test_read_volume_keeps_geometry_of_tilted_slices(tmp_path, gaps):
    origins = make_origins(gaps, tilt=0.33)
    volume = read_volume(save_series(SCAN, tmp_path, origins=origins))
    assert np.abs(volume.voxels - evaluate_texture(volume.grid.points())).max() < 6
    assert np.allclose(volume.grid.points()[[0, -1], 0, 0], origins[[0, -1]], atol=1e-3)


@pytest.mark.parametrize("missing", [[20], [1], [38], range(16, 24), [10, 12, 14, 16], range(3, 40, 3)])
def test_read_volume_refuses_missing_slices(tmp_path, missing):
    datasets = make_slice_datasets(make_scan(make_oblique_grid((40, 4, 4), (2, 2, 1))))
    with pytest.raises(InputError, match="slices are missing"):
        read_volume(save_datasets([item for index, item in enumerate(datasets) if index not in missing], tmp_path))


def test_read_volume_reports_change_of_slice_thickness_without_capping_verdict(tmp_path):
    datasets = make_slice_datasets(SCAN, origins=make_origins([2.5, 2.5, 2.5, 3.75, 5, 5, 5]), SliceThickness=2.5)
    for dataset in datasets[4:]:
        dataset.SliceThickness = 5
    assert [loss.caps_verdict for loss in read_volume(save_datasets(datasets, tmp_path)).losses] == [False]


def test_read_volume_caps_verdict_for_wide_gaps_in_renumbered_series(tmp_path):
    volume = read_volume(save_series(SCAN, tmp_path, origins=make_origins([2, 2, 2, 4, 4, 4, 2, 2])))
    assert [loss.caps_verdict for loss in volume.losses] == [True]


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"PhotometricInterpretation": "RGB", "SamplesPerPixel": 3}, "RGB"),
        ({"Rows": 60000, "Columns": 60000}, "4096"),
        ({"ImageOrientationPatient": None}, "orientation"),
        ({"origins": make_origins([4, 4, 4, 47, 4])}, "slices are missing"),
        ({"origins": [(0, 0, 0), (9, 0, 4), (0, 0, 8)]}, "shifted"),
        ({"origins": [(0, 0, 0)]}, "one slice"),
    ],
)
def test_read_volume_refuses_series_that_is_no_volume(tmp_path, attributes, cause):
    with pytest.raises(InputError, match=cause):
        read_volume(save_series(SCAN, tmp_path, **attributes))


@pytest.mark.parametrize("form", ["files", "uneven", "enhanced"])
def test_read_dicom_volume_allocates_one_copy(tmp_path, form):
    scan = Volume(np.zeros((60, 128, 128), np.uint16), Grid.from_parts((60, 128, 128), (1, 1, 2)))
    if form == "enhanced":
        save_dataset(make_enhanced_dataset(scan, scan.voxels, [1] * 60, [-1024] * 60), tmp_path / "a")
    else:
        datasets = make_slice_datasets(scan)
        datasets[-1].ImagePositionPatient[2] += 0.5 * (form == "uneven")
        save_datasets(datasets, tmp_path)
    series = select_series(tmp_path, None)
    tracemalloc.start()
    try:
        volume = read_dicom_volume(series, tmp_path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1.6 * volume.voxels.nbytes
