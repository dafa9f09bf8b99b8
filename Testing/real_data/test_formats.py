"""Files that scanners and other programs wrote."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from dualstream import InputError, read_volume
from dualstream.io.images import read_dose
from dualstream.io.points import read_points
from dualstream.io.segmentations import read_segmentation, write_segmentation
from dualstream.io.transforms import read_transform
from dualstream.resampling.volumes import resample_volume, sample_volume
from support.factories import load_voxels, run_tool, save_volume


@pytest.mark.parametrize("name", ["ct_rtstruct/image", "ct_compressed", "mr_oblique"])
def test_read_volume_agrees_with_itk(data, name):
    expected = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(data / "formats" / name)))
    volume = read_volume(data / "formats" / name)
    assert np.array_equal(volume.voxels, sitk.GetArrayViewFromImage(expected))
    assert volume.grid.to_world((100, 120, 19)) == pytest.approx(
        expected.TransformIndexToPhysicalPoint((100, 120, 19)), abs=0.02
    )


def test_read_volume_puts_each_tilted_slice_at_its_position(data):
    directory = data / "formats" / "ct_gantry_tilt"
    volume, (rows, columns) = read_volume(directory), np.mgrid[100:400:4, 100:400:4]
    for image in map(pydicom.dcmread, directory.iterdir()):
        row_step, column_step = np.reshape(image.ImageOrientationPatient, (2, 3)) * np.c_[image.PixelSpacing[::-1]]
        points = image.ImagePositionPatient + columns[..., None] * row_step + rows[..., None] * column_step
        assert (
            np.corrcoef(sample_volume(volume, points).ravel(), image.pixel_array[rows, columns].ravel())[0, 1] > 0.995
        )


@pytest.mark.parametrize(
    ("name", "series", "value_range"),
    [
        ("enhanced_compressed_scale/fieldmap.dcm", "801.1", (-495.6, 497.3)),
        ("enhanced_compressed_per_frame/mr.dcm", None, (2.75, 1739.5)),
        ("monochrome1_compressed/ct", None, (-1024, 718)),
        ("stray_image/study", None, (-1020, 717)),
        ("export_folder/export", None, (-1024, 678)),
        ("nifti_pair/mr.img", None, (63, 934)),
    ],
)
def test_read_volume_gives_expected_range(data, name, series, value_range):
    voxels = read_volume(data / "inputs" / name, series).voxels
    assert (voxels.min(), voxels.max()) == pytest.approx(value_range, abs=0.05)


@pytest.mark.parametrize(("name", "maximum"), [("dose_compressed/dose.dcm", 1.254), ("export_folder/export", 54)])
def test_read_dose_gives_expected_maximum(data, name, maximum):
    assert read_dose(data / "inputs" / name).voxels.max() == pytest.approx(maximum)


def test_read_volume_names_real_mosaic(data):
    with pytest.raises(InputError, match="Siemens mosaic"):
        read_volume(data / "inputs" / "siemens_mosaic" / "mosaic.dcm")


@pytest.mark.parametrize(
    ("name", "voxel_counts"),
    [
        ("rtstruct_repeated_outline/rtstruct.dcm", [1540]),
        ("rtstruct_crossing_outlines/rtstruct.dcm", [2560]),
        ("rtstruct_empty_contour/rtstruct.dcm", [1540]),
        ("rtstruct_second_frame/rtstruct.dcm", [1540]),
        ("labels_scaled/labels.nii.gz", [280, 120, 75]),
        ("dicom_seg_liver/seg.dcm", [107098]),
        ("dicom_seg_overlap/seg.dcm", [64, 16]),
    ],
)
def test_read_segmentation_gives_expected_voxel_counts(data, name, voxel_counts):
    path = data / "inputs" / name
    segmentation = read_segmentation(path, read_volume(path.with_name("ct")) if "rtstruct" in name else None)
    assert [segmentation.mask(segment).voxels.sum() for segment in segmentation.segments] == voxel_counts


def test_read_segmentation_fills_rtstruct_as_plastimatch_does(data, tmp_path):
    directory = data / "formats" / "ct_rtstruct"
    ct = read_volume(directory)
    inputs = ("--input", directory / "mask" / "RS.dcm", "--fixed", save_volume(ct, tmp_path / "ct.mha"))
    run_tool("plastimatch", "convert", *inputs, "--output-prefix", tmp_path / "masks")
    expected = load_voxels(tmp_path / "masks" / "GTV_Mass_CT.mha")
    assert np.count_nonzero(read_segmentation(directory, ct).layers[0].voxels != expected) < 0.01 * expected.sum()


@pytest.mark.parametrize(("name", "counts"), [("Segmentation", (7, 1)), ("SegmentationOverlapping", (8, 2))])
def test_seg_nrrd_of_slicer_survives_round_trip(data, tmp_path, name, counts):
    original = read_segmentation(data / "formats" / "slicer_seg" / f"{name}.seg.nrrd")
    write_segmentation(original, tmp_path / "a.seg.nrrd")
    assert (len(original.segments), len(original.layers)) == counts
    assert read_segmentation(tmp_path / "a.seg.nrrd").segments == original.segments


@pytest.mark.parametrize("patterns", [("midsag.mrk.json", "slicer3.fcsv"), ("*afids.json", "*afids.fcsv")])
def test_read_points_agrees_between_markups_formats(data, patterns):
    assert np.allclose(*(read_points(next((data / "formats" / "markups").glob(name))).positions for name in patterns))


@pytest.mark.parametrize(
    ("directory", "names", "expected"),
    [
        ("transform_given_twice", ["1Warp.nii.gz", "0GenericAffine.mat"], 830.9),
        ("elastix_parameters", ["TransformParameters.0.txt"], 710.0),
    ],
)
def test_read_transform_warps_as_its_program_does(data, directory, names, expected):
    scan = read_volume(data / "inputs" / directory / "mr.nii.gz")
    mapping = read_transform([data / "inputs" / directory / name for name in names], scan.grid).mapping
    assert resample_volume(scan, scan.grid, mapping).voxels[7, 10, 16] == pytest.approx(expected, abs=0.5)
