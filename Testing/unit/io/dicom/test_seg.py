from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.sr.coding import Code

from dualstream import Grid, InputError
from dualstream.io.segmentations import read_segmentation, write_segmentation
from dualstream.resampling.volumes import resample_volume
from support.dicom_factories import find_dciodvfy_errors, make_slice_datasets
from support.factories import get_center, make_ball, make_scan, make_segmentation

LIVER = Code("10200004", "SCT", "Liver")


def get_masks(segmentation, grid):
    return [resample_volume(segmentation.mask(item), grid, nearest=True).voxels for item in segmentation.segments]


@pytest.fixture(scope="module")
def masks(dicom_ct):
    """A ball, and a segment of two distant parts of which one is inside the ball."""
    grid = dicom_ct.grid
    parts = make_ball(grid, get_center(grid), 6) | make_ball(grid, grid.to_world((5, 5, 15)), 3)
    return [make_ball(grid, get_center(grid), 14), parts]


@pytest.fixture(scope="module")
def seg_path(tmp_path_factory, dicom_ct, masks):
    path = tmp_path_factory.mktemp("seg") / "a.seg.dcm"
    segmentation = make_segmentation(
        dicom_ct.grid, **{"Läsion 肝": masks[0], "parts": masks[1], "empty": masks[0] & False}
    )
    segments = (replace(segmentation.segments[0], color=(0.8, 0.2, 0.4)), *segmentation.segments[1:])
    write_segmentation(replace(segmentation, segments=segments), path, dicom_ct.series)
    return path


def save_with_highdicom(path, grid, pixels, segmentation_type, syntax=uid.ExplicitVRLittleEndian, origins=None):
    blanks = dict.fromkeys(("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime"))
    sources = make_slice_datasets(make_scan(grid), origins=origins, **blanks)
    for source in sources:
        source.ensure_file_meta()
    descriptions = [highdicom.seg.SegmentDescription(n, f"segment {n}", LIVER, LIVER, "MANUAL") for n in (1, 2)]
    identifiers = ("1.2", 1, "1.3", 1, "manufacturer", "model", "1", "1")
    highdicom.seg.Segmentation(
        sources, pixels, segmentation_type, descriptions, *identifiers, transfer_syntax_uid=syntax
    ).save_as(path)
    return path


def test_seg_passes_dciodvfy(seg_path):
    assert find_dciodvfy_errors(seg_path) == []


def test_seg_preserves_overlapping_masks(seg_path, dicom_ct, masks):
    assert np.array_equal(get_masks(read_segmentation(seg_path), dicom_ct.grid), [*masks, masks[0] & False])


def test_seg_preserves_name_and_color(seg_path):
    segment = read_segmentation(seg_path).segments[0]
    assert (segment.name, segment.color) == ("Läsion 肝", pytest.approx((0.8, 0.2, 0.4), abs=0.01))


def test_highdicom_reads_seg_by_source_instance(seg_path, dicom_ct, masks):
    uids = [item.header.SOPInstanceUID for item in dicom_ct.series.slices]
    pixels = highdicom.seg.segread(seg_path).get_pixels_by_source_instance(
        uids, [1, 2], assert_missing_frames_are_empty=True
    )
    assert np.array_equal(pixels, np.stack(masks, -1))


@pytest.mark.parametrize("flip", [1, -1])
def test_seg_holds_segment_beyond_reference_slices(tmp_path, dicom_ct, flip):
    grid = Grid((12, 20, 20), dicom_ct.grid.get_subgrid((10, -5, -5), (22, 15, 15)).index_to_world * (1, 1, flip, 1))
    mask = make_ball(grid, get_center(grid), 18)
    write_segmentation(make_segmentation(grid, ball=mask), tmp_path / "a.seg.dcm", dicom_ct.series)
    assert find_dciodvfy_errors(tmp_path / "a.seg.dcm") == []
    assert np.array_equal(get_masks(read_segmentation(tmp_path / "a.seg.dcm"), grid), [mask])


@pytest.mark.parametrize(
    ("segmentation_type", "syntax"),
    [("BINARY", uid.ExplicitVRLittleEndian), ("FRACTIONAL", uid.RLELossless), ("LABELMAP", uid.JPEGLSLossless)],
)
def test_read_segmentation_reads_seg_of_highdicom(tmp_path, dicom_ct, masks, segmentation_type, syntax):
    expected = [masks[0] & ~masks[1], masks[1]]
    pixels = np.stack(expected, -1) * 0.6 + 0.2 if segmentation_type == "FRACTIONAL" else np.stack(expected, -1)
    path = save_with_highdicom(tmp_path / "a.dcm", dicom_ct.grid, pixels, segmentation_type, syntax)
    assert np.array_equal(get_masks(read_segmentation(path), dicom_ct.grid), expected)


@pytest.mark.parametrize("gaps", [[4] * 8, [2, 2, 2, 2, 5, 5, 5, 5]], ids=["even", "uneven"])
def test_read_segmentation_conserves_volume_of_seg_on_tilted_series(tmp_path, dicom_ct, gaps):
    grid = dicom_ct.grid
    origins = grid.origin + np.outer(np.cumsum([0, *gaps]), grid.direction @ (0, 0.3, 1))
    path = save_with_highdicom(tmp_path / "a.dcm", grid, np.ones((9, 37, 41, 2), bool), "BINARY", origins=origins)
    segmentation, length_mm = read_segmentation(path), sum(gaps) + (gaps[0] + gaps[-1]) / 2
    assert segmentation.compute_volume_ml(segmentation.segments[0]) == pytest.approx(
        37 * 41 * 5 * length_mm / 1000, rel=0.03
    )


@pytest.mark.parametrize("is_automatic", [False, True])
def test_seg_preserves_automatic_flag(tmp_path, dicom_ct, masks, is_automatic):
    segmentation = replace(make_segmentation(dicom_ct.grid, liver=masks[0]), is_automatic=is_automatic)
    write_segmentation(segmentation, tmp_path / "a.seg.dcm", dicom_ct.series)
    assert read_segmentation(tmp_path / "a.seg.dcm").is_automatic == is_automatic


def test_seg_preserves_terminology(tmp_path, dicom_ct, masks):
    source = save_with_highdicom(tmp_path / "a.dcm", dicom_ct.grid, np.stack(masks, -1), "BINARY")
    write_segmentation(read_segmentation(source), tmp_path / "b.seg.dcm", dicom_ct.series)
    assert (
        pydicom.dcmread(tmp_path / "b.seg.dcm").SegmentSequence[0].SegmentedPropertyTypeCodeSequence[0].CodeValue
        == LIVER.value
    )


def test_read_segmentation_refuses_seg_of_other_frame(seg_path, dicom_mr):
    with pytest.raises(InputError, match="another frame of reference"):
        read_segmentation(seg_path, dicom_mr)


def test_read_segmentation_refuses_truncated_seg(tmp_path, seg_path):
    (tmp_path / "a.dcm").write_bytes(seg_path.read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated"):
        read_segmentation(tmp_path / "a.dcm")


def test_read_segmentation_names_modality_of_other_object(dicom_ct):
    with pytest.raises(InputError, match="RTSTRUCT or SEG, found DICOM CT"):
        read_segmentation(dicom_ct.name)
