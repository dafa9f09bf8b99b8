import gzip
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from dualstream import Field, Grid, InputError, Volume, read_volume, write_volume
from dualstream.io.images import convert_to_volume, list_source_files, read_dose
from dualstream.io.transforms import read_transform, write_transform
from dualstream.resampling.volumes import sample_volume
from support.factories import evaluate_texture, make_itk_image, make_oblique_grid, make_scan, save_volume

SCAN = make_scan()
IMAGE = make_itk_image(SCAN.voxels, SCAN.grid)
RAS_AFFINE = np.diag([-1, -1, 1, 1]) @ SCAN.grid.index_to_world
SINGLE_FILES = [("a.nii", False), ("a.nii.gz", True), *((f"a.{s}", c) for s in ("nrrd", "mha") for c in (False, True))]


def is_scan(volume):
    return volume.grid.matches(SCAN.grid) and np.array_equal(volume.voxels, SCAN.voxels)


@pytest.mark.parametrize(("name", "compress"), [*SINGLE_FILES, ("a.mhd", True), ("a.nhdr", False), ("a.hdr", False)])
def test_read_volume_reads_each_format(tmp_path, name, compress):
    assert is_scan(read_volume(save_volume(SCAN, tmp_path / name, compress)))


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mha"])
def test_read_volume_drops_fourth_axis_of_length_one(tmp_path, name):
    sitk.WriteImage(sitk.JoinSeries([IMAGE]), tmp_path / name)
    assert is_scan(read_volume(tmp_path / name))


def test_read_volume_returns_writable_voxels(tmp_path):
    assert read_volume(save_volume(SCAN, tmp_path / "a.nrrd")).voxels.flags.writeable


def test_read_volume_accepts_gzip_of_several_members(tmp_path):
    data = save_volume(SCAN, tmp_path / "a.nii").read_bytes()
    (tmp_path / "b.nii.gz").write_bytes(gzip.compress(data[:999]) + gzip.compress(data[999:]))
    assert is_scan(read_volume(tmp_path / "b.nii.gz"))


@pytest.mark.parametrize(("name", "compress"), SINGLE_FILES)
@pytest.mark.parametrize("kept_fraction", [0, 0.01, 0.6, 0.98])
def test_read_volume_refuses_truncated_file_quietly(tmp_path, name, compress, kept_fraction, capfd):
    path = save_volume(SCAN, tmp_path / name, compress)
    os.truncate(path, int(kept_fraction * path.stat().st_size))
    with pytest.raises(InputError, match=f"{name}.*truncated"):
        read_volume(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("header_name", "voxel_name"), [("a.hdr", "a.img"), ("a.mhd", "a.raw")])
def test_read_volume_refuses_truncated_voxel_file(tmp_path, header_name, voxel_name):
    path = save_volume(SCAN, tmp_path / header_name)
    os.truncate(tmp_path / voxel_name, 5000)
    with pytest.raises(InputError, match="truncated"):
        read_volume(path)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
def test_read_volume_refuses_corrupt_compressed_data(tmp_path, name):
    data = save_volume(SCAN, tmp_path / name, True).read_bytes()
    (tmp_path / name).write_bytes(data[:5000] + b"corrupt!" + data[5008:])
    with pytest.raises(InputError, match="corrupt"):
        read_volume(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "image", "cause"),
    [
        ("rgb.nii", sitk.Compose([sitk.Cast(IMAGE, sitk.sitkUInt8)] * 3), "RGB"),
        ("rgb.nrrd", sitk.Compose([IMAGE] * 3), "RGB"),
        ("complex.nii", sitk.Cast(sitk.Cast(IMAGE, sitk.sitkFloat32), sitk.sitkComplexFloat32), "complex"),
        ("time.nii.gz", sitk.JoinSeries([IMAGE] * 4), "4D series of 4"),
        ("time.mha", sitk.JoinSeries([IMAGE] * 2), "4D"),
        ("flat.nii", IMAGE[:, :, 0], "2D"),
        ("flat.png", sitk.Cast(IMAGE[:, :, 0], sitk.sitkUInt8), "2D"),
        ("slice.nrrd", IMAGE[:, :, :1], "one slice"),
        ("metres.nrrd", make_itk_image(SCAN.voxels, make_oblique_grid(spacing=(0.001, 0.001, 0.009))), "metres"),
        ("microns.nrrd", make_itk_image(SCAN.voxels, make_oblique_grid(spacing=(900, 900, 3000))), "millimetres"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_volume_refuses_image_that_is_no_scan(tmp_path, name, image, cause):
    sitk.WriteImage(image, tmp_path / name)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_volume(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "image_class", "description"),
    [
        ("a.nii.gz", nibabel.Nifti2Image, "NIfTI-2"),
        ("a.hdr", nibabel.AnalyzeImage, "Analyze"),
        ("a.mgz", nibabel.MGHImage, "FreeSurfer"),
    ],
)
def test_read_volume_names_unsupported_format(tmp_path, name, image_class, description):
    image_class(SCAN.voxels.T, RAS_AFFINE).to_filename(tmp_path / name)
    with pytest.raises(InputError, match=description):
        read_volume(tmp_path / name)


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha"])
def test_read_volume_refuses_oversized_header_before_reading_voxels(tmp_path, name, monkeypatch):
    path = save_volume(SCAN, tmp_path / name)
    path.write_bytes(path.read_bytes().replace(b"24 20 14", b"100000 100000 100000", 1))
    monkeypatch.setattr(sitk.ImageFileReader, "Execute", None)
    with pytest.raises(InputError, match="4096"):
        read_volume(path)


def test_read_dose_converts_integers_to_float32(tmp_path):
    assert read_dose(save_volume(SCAN, tmp_path / "a.nrrd")).voxels.dtype == np.float32


@pytest.mark.parametrize("seed", range(8))
def test_write_volume_preserves_any_orthogonal_grid(tmp_path, seed):
    rng = np.random.default_rng(seed)
    grid = make_oblique_grid(spacing=rng.uniform(0.5, 9, 3), degrees=rng.uniform(-180, 180, 3))
    grid = grid.apply_affine(np.diag([rng.choice([-1, 1]), 1, 1, 1]))
    path = tmp_path / ("a.nii.gz", "a.nrrd", "a.mha", "a.nii")[seed % 4]
    write_volume(make_scan(grid), path)
    assert read_volume(path).grid.matches(grid)


def test_write_volume_compresses_several_chunks_into_valid_gzip(tmp_path):
    scan = make_scan(make_oblique_grid((40, 100, 100)))
    write_volume(scan, tmp_path / "a.nii.gz")
    assert gzip.decompress((tmp_path / "a.nii.gz").read_bytes())[352:] == scan.voxels.tobytes()


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 5, 3), (4, 1, 1), (4, 5, 3)])
def test_write_volume_writes_same_nifti_as_simpleitk(tmp_path, dtype, shape):
    volume = Volume(np.arange(np.prod(shape), dtype=dtype).reshape(shape[::-1]).T, make_oblique_grid(shape))
    write_volume(volume, tmp_path / "a.nii")
    assert (tmp_path / "a.nii").read_bytes() == save_volume(volume, tmp_path / "b.nii").read_bytes()


def test_write_volume_resamples_sheared_grid_for_nifti(tmp_path):
    matrix = SCAN.grid.index_to_world.copy()
    matrix[:3, 2] += 0.7 * matrix[:3, 1]
    sheared = Grid(SCAN.grid.shape, matrix)
    write_volume(make_scan(sheared), tmp_path / "a.nii.gz")
    points = sheared.points()[2:-2, 3:-3, 2:-2]
    assert np.abs(sample_volume(read_volume(tmp_path / "a.nii.gz"), points) - evaluate_texture(points)).max() < 3


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
def test_write_volume_preserves_synthetic_flag(tmp_path, name):
    write_volume(replace(SCAN, synthetic=True), tmp_path / name)
    assert read_volume(tmp_path / name).synthetic


@pytest.mark.parametrize("name", ["mit Leerzeichen ä", "腹部", os.fsdecode(b"latin \xe4") * (sys.platform == "linux")])
def test_write_volume_accepts_non_ascii_path(tmp_path, name):
    write_volume(SCAN, tmp_path / f"{name}x.nii.gz")
    assert [is_scan(read_volume(path)) for path in tmp_path.iterdir()] == [True]


def test_image_files_are_intact_while_another_thread_reads_transforms(tmp_path):
    write_transform(Field(np.ones((*SCAN.grid.shape, 3), np.float32), SCAN.grid), tmp_path / "transform.h5")

    def round_trip(name):
        write_volume(SCAN, tmp_path / name)
        return is_scan(read_volume(tmp_path / name))

    with ThreadPoolExecutor(1) as pool:
        results = pool.submit(lambda: [round_trip(name) for name in ("a.nii", "a.nrrd", "a.mha") * 10])
        while not results.done():
            assert (read_transform(tmp_path / "transform.h5", SCAN.grid).mapping.vectors == 1).all()
    assert all(results.result())


@pytest.mark.parametrize(
    "image",
    [IMAGE, nibabel.Nifti1Image(SCAN.voxels.T, RAS_AFFINE), nibabel.MGHImage(SCAN.voxels.T.astype(">i2"), RAS_AFFINE)],
    ids=["SimpleITK", "NIfTI", "MGH"],
)
def test_convert_to_volume_preserves_geometry_of_foreign_image(image):
    assert is_scan(convert_to_volume(image))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (SCAN.voxels, "got ndarray"),
        (IMAGE[:, :, 0], "2D"),
        (sitk.Compose([IMAGE] * 3), "RGB"),
        (nibabel.Nifti1Image(np.zeros((4, 4, 4, 2)), np.eye(4)), r"shape \(4, 4, 4, 2\)"),
        (nibabel.Nifti1Image(SCAN.voxels, None), "no orientation"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_convert_to_volume_refuses_object_that_is_no_scan(image, cause):
    with pytest.raises(InputError, match=cause):
        convert_to_volume(image)


@pytest.mark.parametrize("names", [["a.mhd", "a.raw"], ["a.nhdr", "a.raw"], ["a.hdr", "a.img"], ["a.nii"]])
def test_list_source_files_includes_voxel_file(tmp_path, names):
    assert list_source_files(save_volume(SCAN, tmp_path / names[0])) == [tmp_path / name for name in names]
