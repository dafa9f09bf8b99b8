"""Slicer, ANTs and plastimatch read our files, and we read theirs, with the same meaning."""

import numpy as np
import pytest
import SimpleITK as sitk

from dualstream import Volume, read_volume
from dualstream.core.affine import apply_matrix, make_matrix
from dualstream.core.points import Points
from dualstream.core.segmentation import Segment, Segmentation
from dualstream.io.dicom.rtdose import write_rtdose
from dualstream.io.points import write_points
from dualstream.io.segmentations import write_segmentation
from dualstream.io.transforms import read_transform, write_transform
from dualstream.resampling.points import transform_points
from dualstream.resampling.volumes import resample_volume
from support.dicom_factories import save_series
from support.factories import (
    evaluate_texture,
    get_center,
    load_voxels,
    make_ball,
    make_field,
    make_itk_image,
    make_oblique_grid,
    make_rotation_matrix,
    make_scan,
    make_segmentation,
    run_tool,
    save_volume,
)

LPS_TO_RAS = np.array([-1, -1, 1])
FIXED = make_scan(make_oblique_grid())
MOVING = make_scan(make_oblique_grid((30, 40, 40), (2.2, 2.4, 3.5), (-5, 10, -15), (50, -40, 100)))
AXIAL = make_scan(make_oblique_grid((16, 56, 60), (1.2, 1.0, 4.0), (0, 0, 0)))
ROTATION = make_rotation_matrix((10, -6, 12))
MATRIX = make_matrix(ROTATION, get_center(MOVING.grid) - ROTATION @ get_center(FIXED.grid))
FIELD = make_field(lambda points: apply_matrix(MATRIX, points + 3 * np.sin(np.roll(points, 1, -1) / 25)), FIXED.grid)
EXPECTED_WARPED = evaluate_texture(FIXED.grid.points() + FIELD.vectors)


def load_slicer_node(class_name, path):
    """Return the scene too, which owns the node."""
    slicer = pytest.importorskip("slicer", reason="slicer-core has a build only for Python 3.12")
    scene = slicer.vtkMRMLScene()
    node = scene.AddNode(getattr(slicer, class_name)())
    storage = slicer.vtkMRMLMarkupsJsonStorageNode() if "Markups" in class_name else node.CreateDefaultStorageNode()
    if "Markups" not in class_name:
        storage.UnRegister(None)
    scene.AddNode(storage).SetFileName(str(path))
    assert storage.ReadData(node)
    return scene, node


@pytest.mark.parametrize(("transform", "name"), [(FIELD, "a.h5"), (FIELD, "a.nrrd"), (MATRIX, "a.h5")], ids=range(3))
def test_slicer_applies_transform_file(tmp_path, transform, name):
    write_transform(transform, tmp_path / name)
    _scene, node = load_slicer_node("vtkMRMLTransformNode", tmp_path / name)
    points = FIXED.grid.to_world(np.random.default_rng(0).uniform(2, 11, (20, 3)))
    actual = [node.GetTransformFromParent().TransformDoublePoint(point) for point in points * LPS_TO_RAS]
    assert np.allclose(actual * LPS_TO_RAS, transform_points(points, transform), atol=0.05)


def test_slicer_loads_overlapping_segments(tmp_path):
    grid = FIXED.grid
    masks = [
        (Segment(f"Läsion {r}", 1, color=(0.5, 0.25, 1.0)), make_ball(grid, get_center(grid) + r / 3, r))
        for r in (9, 14)
    ]
    write_segmentation(Segmentation.from_masks(masks, grid), tmp_path / "a.seg.nrrd")
    _scene, node = load_slicer_node("vtkMRMLSegmentationNode", tmp_path / "a.seg.nrrd")
    vtk, numpy_support = pytest.importorskip("vtk"), pytest.importorskip("vtk.util.numpy_support")
    for index, (expected, mask) in enumerate(masks):
        actual = node.GetSegmentation().GetNthSegment(index)
        assert (actual.GetName(), actual.GetColor()) == (expected.name, expected.color)
        image, matrix = actual.GetRepresentation("Binary labelmap"), vtk.vtkMatrix4x4()
        image.GetImageToWorldMatrix(matrix)
        voxels = numpy_support.vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
        indices = np.argwhere(voxels == actual.GetLabelValue())[:, ::-1] + image.GetExtent()[::2]
        assert np.allclose(
            [matrix.MultiplyDoublePoint((*ijk, 1))[:3] for ijk in indices] * LPS_TO_RAS, grid.points()[mask]
        )


def test_slicer_loads_points(tmp_path):
    write_points(Points(np.array([[1.0, 2.0, 3.0]]), ("apex",)), tmp_path / "a.mrk.json")
    _scene, node = load_slicer_node("vtkMRMLMarkupsFiducialNode", tmp_path / "a.mrk.json")
    assert (node.GetNthControlPointLabel(0), tuple(node.GetNthControlPointPosition(0))) == ("apex", (-1, -2, 3))


@pytest.mark.parametrize("name", ["a.h5", "a.nrrd"])
def test_ants_applies_transform_file(tmp_path, name):
    ants = pytest.importorskip("ants", reason="ANTsPy is an optional baseline and is not installed")
    write_transform(FIELD, tmp_path / name)
    scans = [
        ants.image_read(str(save_volume(scan, tmp_path / f"{index}.nrrd")))
        for index, scan in enumerate((FIXED, MOVING))
    ]
    assert np.abs(ants.apply_transforms(*scans, [str(tmp_path / name)]).numpy().T - EXPECTED_WARPED).max() < 4


def warp_with_plastimatch(directory, transform_path):
    scans = ("--fixed", save_volume(FIXED, directory / "f.mha"), "--input", save_volume(MOVING, directory / "m.mha"))
    run_tool(
        "plastimatch", "warp", *scans, "--xf", transform_path, "--algorithm", "itk", "--output-img", directory / "a.mha"
    )
    return load_voxels(directory / "a.mha")


def test_plastimatch_applies_vector_image(tmp_path):
    write_transform(FIELD, tmp_path / "a.nrrd")
    assert np.abs(warp_with_plastimatch(tmp_path, tmp_path / "a.nrrd") - EXPECTED_WARPED).max() < 4


@pytest.mark.parametrize("name", ["a.tfm", "a.nrrd"])
def test_registration_object_of_plastimatch_warps_as_plastimatch_does(tmp_path, name):
    if name == "a.tfm":
        sitk.WriteTransform(sitk.AffineTransform(ROTATION.ravel().tolist(), MATRIX[:3, 3].tolist()), tmp_path / name)
    else:
        sitk.WriteImage(make_itk_image(FIELD.vectors, FIELD.grid), tmp_path / name)
    fixed, moving = (read_volume(save_series(scan, tmp_path / side)) for side, scan in (("f", FIXED), ("m", MOVING)))
    frames = ("--fixed-rcs", tmp_path / "f", "--moving-rcs", tmp_path / "m")
    run_tool("plastimatch", "xf-convert", "--input", tmp_path / name, *frames, "--output-dicom", tmp_path / "reg")
    stored = read_transform(tmp_path / "reg", fixed.grid, fixed.identity, moving.identity)
    actual = resample_volume(moving, fixed.grid, stored.mapping).voxels
    assert not stored.is_reversed and np.abs(actual - warp_with_plastimatch(tmp_path, tmp_path / name)).max() <= 1


def test_plastimatch_fills_rtstruct_to_same_voxels(tmp_path):
    grid, scan = AXIAL.grid, read_volume(save_series(AXIAL, tmp_path / "ct"))
    shell = make_ball(grid, get_center(grid), 24) & ~make_ball(grid, get_center(grid), 12)
    write_segmentation(make_segmentation(grid, shell=shell), tmp_path / "a.dcm", scan.series)
    reference = save_volume(AXIAL, tmp_path / "ct.mha")
    run_tool(
        "plastimatch",
        "convert",
        "--input",
        tmp_path / "a.dcm",
        "--fixed",
        reference,
        "--output-prefix",
        tmp_path / "masks",
    )
    assert np.count_nonzero(load_voxels(tmp_path / "masks" / "shell.mha") != shell) < 0.01 * shell.sum()


def test_plastimatch_reads_rtdose_in_gray(tmp_path):
    dose = Volume(AXIAL.voxels / np.float32(12), AXIAL.grid)
    write_rtdose(dose, read_volume(save_series(AXIAL, tmp_path / "ct")).series, tmp_path / "a.dcm")
    run_tool("plastimatch", "convert", "--input", tmp_path / "a.dcm", "--output-dose-img", tmp_path / "a.mha")
    actual = read_volume(tmp_path / "a.mha")
    assert actual.grid.matches(dose.grid) and np.allclose(actual.voxels, dose.voxels, 0, 2e-3)
