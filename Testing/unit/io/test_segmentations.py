from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from dualstream import InputError, Volume, read_volume
from dualstream.core.points import Points
from dualstream.io.segmentations import read_segmentation, write_segmentation
from support.factories import get_center, make_ball, make_itk_image, make_oblique_grid, make_segmentation, save_volume

GRID = make_oblique_grid()
INNER, OUTER = (make_ball(GRID, get_center(GRID), radius) for radius in (6, 12))
OVERLAPPING = make_segmentation(GRID, **{"<script>": INNER, "Läsion 肝": OUTER, "two\nlines": OUTER & ~INNER})


def get_masks(segmentation):
    return [segmentation.mask(segment).voxels for segment in segmentation.segments]


@pytest.fixture
def seg_nrrd(tmp_path):
    write_segmentation(OVERLAPPING, tmp_path / "a.seg.nrrd")
    return tmp_path / "a.seg.nrrd"


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.float32])
def test_read_segmentation_preserves_label_values(tmp_path, dtype):
    voxels = (OUTER * 40000 + INNER * 3).astype(dtype)
    labels = read_segmentation(save_volume(Volume(voxels, GRID), tmp_path / "a.nii.gz"))
    assert [segment.value for segment in labels.segments] == [40000, 40003]


def test_read_segmentation_rounds_labels_under_nifti_scale_factor(tmp_path):
    voxels = OUTER * 5.0 + INNER * 9.0
    nibabel.Nifti1Image(voxels.T, np.eye(4), dtype=np.int16).to_filename(tmp_path / "a.nii")
    assert np.array_equal(read_segmentation(tmp_path / "a.nii").layers[0].voxels, voxels)


def test_read_segmentation_reads_layers_of_slicer_4_10(tmp_path):
    image = make_itk_image(np.stack([INNER, OUTER], -1) * np.uint8(255), GRID)
    for index in range(2):
        image.SetMetaData(f"Segment{index}_ID", str(index))
    sitk.WriteImage(image, tmp_path / "a.seg.nrrd")
    assert np.array_equal(get_masks(read_segmentation(tmp_path / "a.seg.nrrd")), [INNER, OUTER])


def test_seg_nrrd_preserves_overlapping_masks(seg_nrrd):
    assert np.array_equal(get_masks(read_segmentation(seg_nrrd)), get_masks(OVERLAPPING))


def test_seg_nrrd_preserves_names(seg_nrrd):
    assert [item.name for item in read_segmentation(seg_nrrd).segments] == ["<script>", "Läsion 肝", "two\nlines"]


def test_seg_nrrd_preserves_automatic_flag(tmp_path):
    write_segmentation(replace(OVERLAPPING, is_automatic=True), tmp_path / "a.seg.nrrd")
    assert read_segmentation(tmp_path / "a.seg.nrrd").is_automatic


def test_read_volume_refuses_seg_nrrd(seg_nrrd):
    with pytest.raises(InputError, match="segmentation, not a scan"):
        read_volume(seg_nrrd)


@pytest.mark.parametrize(("name", "cause"), [("a.nii.gz", "overlapping"), ("a.dcm", "`reference`")])
def test_write_segmentation_refuses_unsuitable_format(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        write_segmentation(OVERLAPPING, tmp_path / name)


def test_write_segmentation_names_points_that_it_omits(tmp_path):
    segmentation = replace(OVERLAPPING, points=Points(np.ones((1, 3)), ("ISO",)))
    assert [loss.structure for loss in write_segmentation(segmentation, tmp_path / "a.seg.nrrd")] == ["ISO"]


def test_write_segmentation_lists_values_of_named_segments_in_label_map(tmp_path):
    (loss,) = write_segmentation(make_segmentation(GRID, GTV=INNER, rim=OUTER & ~INNER), tmp_path / "a.nii")
    assert "1 is 'GTV', 2 is 'rim'" in loss.message
