import numpy as np
import pytest

from dualstream import Grid, InputError, read_volume
from dualstream.io.points import read_points
from dualstream.io.segmentations import read_segmentation
from support.dicom_factories import make_circle, make_contour, make_rtstruct_dataset, save_dataset, save_series
from support.factories import make_oblique_grid, make_scan

RADIUS_MM = 20
SECTION_ML_PER_MM = np.pi * RADIUS_MM**2 / 1000


@pytest.fixture
def draw(dicom_ct):
    """Circles at continuous slice indices of the CT."""
    return lambda indices, center=(20.2, 18.1), radius_mm=RADIUS_MM, geometric_type="CLOSED_PLANAR": [
        make_circle(dicom_ct.grid, (*center, index), radius_mm, geometric_type) for index in indices
    ]


@pytest.fixture
def save_rtstruct(tmp_path, dicom_ct):
    def save(series_uid=dicom_ct.identity.series_uid, edit=lambda dataset: None, **structures):
        dataset = make_rtstruct_dataset(structures, dicom_ct.identity.frame_of_reference_uid, series_uid)
        edit(dataset)
        return save_dataset(dataset, tmp_path / "rtstruct" / "a.dcm")

    return save


def get_length_mm(segmentation, index=0):
    """The length of the cylinder that has the segment's volume."""
    return segmentation.compute_volume_ml(segmentation.segments[index]) / SECTION_ML_PER_MM


def list_losses(segmentation):
    return [(loss.structure, loss.caps_verdict) for loss in segmentation.losses]


@pytest.mark.parametrize(
    ("indices", "length_mm"),
    [
        (range(3, 12), 36),
        ([5], 4),
        ([5, 7], 8),
        ([2, 3, 4, 6, 7], 20),
        ([*range(3, 12), 4, 5, 6], 36),
        (range(11, 20), 36),
        (range(-4, 5), 36),
    ],
    ids=["plain", "one slice", "two parts", "gap", "repeated", "beyond last slice", "before first slice"],
)
def test_read_segmentation_conserves_volume_on_own_series(save_rtstruct, draw, dicom_ct, indices, length_mm):
    segmentation = read_segmentation(save_rtstruct(GTV=draw(indices)), dicom_ct)
    assert (get_length_mm(segmentation), segmentation.losses) == (pytest.approx(length_mm, rel=0.02), ())


def test_read_segmentation_conserves_volume_beyond_image_edge(save_rtstruct, draw, dicom_ct):
    segmentation = read_segmentation(save_rtstruct(GTV=draw(range(3, 12), center=(0.2, 36.1))), dicom_ct)
    assert get_length_mm(segmentation) == pytest.approx(36, rel=0.02)


@pytest.mark.parametrize("is_dicom", [True, False])
@pytest.mark.parametrize("slice_count", [64, 40, 8])
def test_read_segmentation_conserves_volume_on_other_slices(
    tmp_path, save_rtstruct, draw, dicom_ct, slice_count, is_dicom
):
    scan = make_scan(dicom_ct.grid.with_shape((slice_count, 37, 41)))
    if is_dicom:
        scan = read_volume(
            save_series(scan, tmp_path / "ct", FrameOfReferenceUID=dicom_ct.identity.frame_of_reference_uid)
        )
    segmentation = read_segmentation(
        save_rtstruct(GTV=draw(range(3, 13)), lesion=draw([1]), parts=draw([1, 2, 6, 7])), scan
    )
    assert [get_length_mm(segmentation, index) for index in range(3)] == pytest.approx([40, 4, 16], rel=0.02, abs=0.9)


def test_read_segmentation_gives_each_contour_its_own_slab(save_rtstruct, draw, dicom_ct):
    scan = make_scan(dicom_ct.grid.with_shape((64, 37, 41)))
    segmentation = read_segmentation(save_rtstruct(GTV=draw([2, 2.5, 3, 3.5, 4.5, 5.5, 6.5])), scan)
    assert get_length_mm(segmentation) == pytest.approx(1 + 18 + 2, rel=0.02)


def test_read_segmentation_joins_two_contours_on_thinner_scan(save_rtstruct, draw, dicom_ct):
    scan = make_scan(dicom_ct.grid.with_shape((64, 37, 41)))
    assert get_length_mm(read_segmentation(save_rtstruct(GTV=draw([3, 4])), scan)) == pytest.approx(8, rel=0.02)


def test_read_segmentation_reports_unknown_slab_thickness(save_rtstruct, draw, dicom_ct):
    assert list_losses(read_segmentation(save_rtstruct("1.2.3", GTV=draw([3])), dicom_ct)) == [("GTV", False)]


def test_read_segmentation_fills_sparse_contours_with_message(save_rtstruct, draw, dicom_ct):
    segmentation = read_segmentation(save_rtstruct(GTV=draw([4, 6, 8, 10]), body=draw(range(16))), dicom_ct)
    assert (get_length_mm(segmentation), list_losses(segmentation)) == (pytest.approx(32, rel=0.02), [("GTV", False)])


def test_read_segmentation_accepts_scan_with_permuted_axes(save_rtstruct, draw, dicom_ct):
    path, permuted = (
        save_rtstruct(GTV=draw(range(3, 12))),
        Grid((41, 37, 16), dicom_ct.grid.index_to_world[:, [2, 1, 0, 3]]),
    )
    expected = read_segmentation(path, dicom_ct).layers[0].voxels.T
    assert np.array_equal(read_segmentation(path, make_scan(permuted)).layers[0].voxels, expected)


def test_read_segmentation_closes_open_contour_with_message(save_rtstruct, draw, dicom_ct):
    contours = draw([3, 4, 6, 7]) + draw([5], geometric_type="OPEN_PLANAR")
    segmentation = read_segmentation(save_rtstruct(GTV=contours), dicom_ct)
    assert (get_length_mm(segmentation), list_losses(segmentation)) == (pytest.approx(20, rel=0.02), [("GTV", False)])


def test_read_segmentation_skips_empty_contour(save_rtstruct, draw, dicom_ct):
    segmentation = read_segmentation(save_rtstruct(GTV=[make_contour([]), *draw([3, 4])], empty=[]), dicom_ct)
    assert [get_length_mm(segmentation, index) for index in range(2)] == pytest.approx([8, 0], rel=0.02)


def test_read_segmentation_keeps_subpixel_structure_with_message(save_rtstruct, draw, dicom_ct):
    segmentation = read_segmentation(save_rtstruct(seed=draw([3], (20.5, 18.5), 0.4)), dicom_ct)
    assert (segmentation.layers[0].voxels.sum(), list_losses(segmentation)) == (1, [("seed", False)])


def test_read_segmentation_names_structures_that_it_omits(save_rtstruct, draw, dicom_ct):
    def change_frame(dataset):
        dataset.StructureSetROISequence[1].ReferencedFrameOfReferenceUID = "1.2.3"

    oblique = [make_circle(make_oblique_grid(degrees=(50, 0, 0)), (10, 10, 7), 15)]
    wire = draw([3], geometric_type="OPEN_NONPLANAR")
    path = save_rtstruct(edit=change_frame, GTV=draw([3]), other=draw([3]), wire=wire, oblique=oblique)
    assert list_losses(read_segmentation(path, dicom_ct)) == [("other", False), ("wire", False), ("oblique", True)]


def test_read_segmentation_gives_identity_of_referenced_series(save_rtstruct, draw, dicom_ct):
    identity = read_segmentation(save_rtstruct(GTV=draw([3])).parent, make_scan(dicom_ct.grid)).identity
    assert (identity.patient_id, identity.frame_of_reference_uid, identity.series_uid) == (
        dicom_ct.identity.patient_id,
        dicom_ct.identity.frame_of_reference_uid,
        dicom_ct.identity.series_uid,
    )


def test_point_structures_are_read_with_and_without_segments(save_rtstruct, draw, dicom_ct):
    path = save_rtstruct(GTV=draw([3]), ISO=[make_contour([(1.5, -2, 3)], "POINT")])
    for points in (read_segmentation(path, dicom_ct).points, read_points(path)):
        assert (points.labels, points.positions.tolist()) == (("ISO",), [[1.5, -2, 3]])


@pytest.mark.parametrize(
    ("scan", "cause"),
    [
        (None, "`drawn_on`"),
        (make_scan(make_oblique_grid(degrees=(50, 0, 0))), "not in the slices"),
        (make_scan(make_oblique_grid(center=(900, 0, 0))), "do not overlap"),
    ],
)
def test_read_segmentation_refuses_unsuitable_scan(save_rtstruct, draw, scan, cause):
    with pytest.raises(InputError, match=cause):
        read_segmentation(save_rtstruct(GTV=draw([7])), scan)


def test_read_segmentation_refuses_other_frame_of_reference(save_rtstruct, draw, dicom_mr):
    with pytest.raises(InputError, match="another frame of reference"):
        read_segmentation(save_rtstruct(GTV=draw([3])), dicom_mr)


@pytest.mark.parametrize("is_undefined_length", [False, True])
def test_read_segmentation_refuses_truncated_file(save_rtstruct, draw, dicom_ct, is_undefined_length):
    def set_length_encoding(dataset):
        dataset["ROIContourSequence"].is_undefined_length = is_undefined_length

    path = save_rtstruct(edit=set_length_encoding, GTV=draw(range(3, 12)))
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(InputError, match="truncated"):
        read_segmentation(path, dicom_ct)
