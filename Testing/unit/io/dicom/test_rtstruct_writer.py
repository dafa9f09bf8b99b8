from dataclasses import replace

import numpy as np
import pydicom
import pytest

from dualstream import read_volume
from dualstream.core.points import Points
from dualstream.core.segmentation import Segment, Segmentation
from dualstream.io.segmentations import read_segmentation, write_segmentation
from support.dicom_factories import find_dciodvfy_errors, save_series
from support.factories import get_center, make_ball, make_scan, make_segmentation


@pytest.fixture(scope="module")
def segmentation(dicom_ct):
    grid, center = dicom_ct.grid, get_center(dicom_ct.grid)
    shell = Segment("Hülle 肝", 1, color=(1.0, 0.0, 0.2), details={"RTROIInterpretedType": "ORGAN"})
    masks = [
        (shell, make_ball(grid, center, 24) & ~make_ball(grid, center, 12)),
        (Segment("=1+1", 2), make_ball(grid, center + 8, 13)),
        (Segment("voxel", 3), make_ball(grid, grid.to_world((3, 3, 3)), 1)),
        (Segment("empty", 4), np.zeros(grid.shape, bool)),
    ]
    return replace(Segmentation.from_masks(masks, grid), points=Points(np.array([center]), ("ISO",)))


@pytest.fixture(scope="module")
def rtstruct_path(tmp_path_factory, segmentation, dicom_ct):
    path = tmp_path_factory.mktemp("rtstruct") / "a.dcm"
    assert write_segmentation(segmentation, path, dicom_ct.series) == ()
    return path


def test_rtstruct_passes_dciodvfy(rtstruct_path):
    assert find_dciodvfy_errors(rtstruct_path) == []


def test_rtstruct_preserves_masks(rtstruct_path, segmentation, dicom_ct):
    actual = read_segmentation(rtstruct_path, dicom_ct)
    assert np.array_equal(
        *([item.mask(segment).voxels for segment in item.segments] for item in (actual, segmentation))
    )


def test_rtstruct_preserves_name_color_and_type(rtstruct_path, segmentation, dicom_ct):
    assert read_segmentation(rtstruct_path, dicom_ct).segments[0] == segmentation.segments[0]


def test_rtstruct_preserves_points(rtstruct_path, segmentation, dicom_ct):
    points = read_segmentation(rtstruct_path, dicom_ct).points
    assert points.labels == ("ISO",) and np.allclose(points.positions, segmentation.points.positions)


def test_rtstruct_copies_patient_name_across_character_sets(rtstruct_path):
    assert pydicom.dcmread(rtstruct_path).PatientName == "Müller"


@pytest.mark.parametrize("index", range(3))
def test_rtstruct_polygons_enclose_volume_of_segment(rtstruct_path, segmentation, index):
    polygons = [
        np.reshape(item.ContourData, (-1, 3))
        for item in pydicom.dcmread(rtstruct_path).ROIContourSequence[index].ContourSequence
    ]
    area_mm2 = sum(np.linalg.norm(np.cross(polygon, np.roll(polygon, -1, 0)).sum(0)) / 2 for polygon in polygons)
    assert area_mm2 * 4 / 1000 == pytest.approx(segmentation.compute_volume_ml(segmentation.segments[index]), rel=0.005)


def test_write_rtstruct_reports_volume_beyond_last_slice(tmp_path, dicom_ct):
    grid = dicom_ct.grid.get_subgrid((-5, -9, -9), (21, 45, 49))
    edge, end = (make_ball(grid, dicom_ct.grid.to_world(index), 10) for index in ((0, 18, 8), (20, 18, 15)))
    (loss,) = write_segmentation(make_segmentation(grid, edge=edge, end=end), tmp_path / "a.dcm", dicom_ct.series)
    assert (loss.structure, loss.caps_verdict) == ("end", True)
    assert f"lacks {end[21:].sum() * grid.voxel_volume / 1000:.3g} ml" in loss.message


def test_write_rtstruct_reports_segment_between_slices(tmp_path, dicom_ct):
    grid = dicom_ct.grid.with_shape((80, 37, 41))
    segmentation = make_segmentation(grid, thin=make_ball(grid, grid.to_world((20, 18, 40)), 0.5))
    assert [loss.structure for loss in write_segmentation(segmentation, tmp_path / "a.dcm", dicom_ct.series)] == [
        "thin"
    ]


def test_rtstruct_conserves_volume_on_tilted_uneven_series(tmp_path, dicom_ct):
    origins = dicom_ct.grid.origin + np.outer(
        np.cumsum([0, *[2] * 15, *[5] * 6]), dicom_ct.grid.direction @ (0, 0.3, 1)
    )
    scan = read_volume(save_series(make_scan(dicom_ct.grid), tmp_path / "ct", origins=origins))
    grid = dicom_ct.grid.with_spacing(1.0)
    write_segmentation(
        make_segmentation(grid, ball=make_ball(grid, get_center(grid), 18)), tmp_path / "a.dcm", scan.series
    )
    actual = read_segmentation(tmp_path / "a.dcm", scan)
    assert actual.compute_volume_ml(actual.segments[0]) == pytest.approx(4 / 3 * np.pi * 1.8**3, rel=0.03)
