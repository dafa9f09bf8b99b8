"""Small oblique scenes whose voxel values encode their position, and measurements that use only Slicer's own code."""

import numpy as np
import slicer
import vtk

from dualstream.core.volume import Volume
from DualStreamRegistrationLib.scene import mrml
from DualStreamRegistrationLib.scene.sample_data import add_volume
from support.factories import make_oblique_grid, make_rotation_matrix

CENTER = np.array([14.0, -22.0, 51.0])
BALLS = {"tumor": (CENTER, 16), "core": (CENTER + np.array([4, 0, 0]), 10), "node": (CENTER - np.array([0, 28, 0]), 9)}
POINTS = CENTER + np.random.default_rng(0).uniform(-20, 20, (8, 3))
TERMINOLOGY = "General~SCT^49755003^Morphologically Altered Structure~SCT^4147007^Mass~^^~Anatomy~^^~^^"
MR_OFFSET = 500
FIXED_GRID = make_oblique_grid((20, 32, 34), (2.6, 2.8, 4.0), (9, -6, 14), CENTER)
MOVING_GRID = make_oblique_grid((34, 44, 42), (2.8, 2.6, 3.3), (-7, 11, -20), CENTER)


def compute_ramp(points):
    return (points - CENTER) @ np.array([1.0, -2.0, 1.5])


def make_ramp(grid, offset=0):
    return Volume((compute_ramp(grid.points()) + offset).astype(np.float32), grid)


def add_scans():
    """An MR and a CT, as far as their intensities show."""
    return add_volume(make_ramp(FIXED_GRID, MR_OFFSET), "mr"), add_volume(make_ramp(MOVING_GRID), "ct")


def is_in_ball(points, center, radius):
    return np.linalg.norm(points - center, axis=-1) < radius


def add_segmentation(scan, balls=None, name="contours"):
    """Overlapping balls with ``scan`` as their reference volume, drawn by Slicer's own functions."""
    node = slicer.mrmlScene.AddNewNodeByClass(mrml.SEGMENTATION, name)
    node.CreateDefaultDisplayNodes()
    node.SetReferenceImageGeometryParameterFromVolumeNode(scan)
    points = mrml.get_volume_view(scan).grid.points()
    for index, (segment_name, ball) in enumerate((balls or BALLS).items()):
        key = node.GetSegmentation().AddEmptySegment(f"id{9 - index}", segment_name, (0.2, 0.1 * index, 0.8))
        node.GetSegmentation().GetSegment(key).SetTerminology(TERMINOLOGY)
        node.GetSegmentation().SeparateSegmentLabelmap(key)
        slicer.util.updateSegmentBinaryLabelmapFromArray(is_in_ball(points, *ball).astype(np.uint8), node, key, scan)
    return node


def add_mask(mask, name, scan):
    """A segmentation whose one segment, with the ID ``id9``, is ``mask`` on the grid of ``scan``."""
    node = slicer.mrmlScene.AddNewNodeByClass(mrml.SEGMENTATION, name)
    node.CreateDefaultDisplayNodes()
    node.SetReferenceImageGeometryParameterFromVolumeNode(scan)
    slicer.util.updateSegmentBinaryLabelmapFromArray(
        mask.voxels, node, node.GetSegmentation().AddEmptySegment("id9", name), scan
    )
    return node


def add_points(points, kind="Fiducial", placed_on=None):
    """``placed_on`` is the background volume of the view in which the points were clicked."""
    node = slicer.mrmlScene.AddNewNodeByClass(f"vtkMRMLMarkups{kind}Node")
    slicer.util.updateMarkupsControlPointsFromArray(node, mrml.convert_ras_lps(points))
    for index in range(len(points)) if placed_on else ():
        node.SetNthControlPointAssociatedNodeID(index, placed_on.GetID())
    return node


def get_world_points(markups):
    return mrml.convert_ras_lps(slicer.util.arrayFromMarkupsControlPoints(markups, world=True))


def put_under(transform, *nodes):
    for node in nodes:
        mrml.set_parent_transform(node, transform)
    return transform


def add_linear_transform(degrees=(8, -5, 12), shift=(6, -3, 4)):
    """A rotation about the center of the scans, and a shift."""
    matrix, center = np.eye(4), mrml.convert_ras_lps(CENTER)
    matrix[:3, :3] = make_rotation_matrix(degrees)
    matrix[:3, 3] = center - matrix[:3, :3] @ center + shift
    node = slicer.mrmlScene.AddNewNodeByClass(mrml.LINEAR_TRANSFORM)
    slicer.util.updateTransformMatrixFromArray(node, matrix)
    return node


def add_spline_transform():
    """A thin-plate spline, which is not a grid and is stored in the direction to its parent."""
    source = mrml.convert_ras_lps(CENTER) + 80 * (np.indices((2, 2, 2)).reshape(3, -1).T * 2 - 1)
    target = source + np.random.default_rng(0).uniform(-9, 9, source.shape)
    spline = vtk.vtkThinPlateSplineTransform()
    spline.SetBasisToR()
    for set_landmarks, points in ((spline.SetSourceLandmarks, source), (spline.SetTargetLandmarks, target)):
        landmarks = vtk.vtkPoints()
        for point in points:
            landmarks.InsertNextPoint(point)
        set_landmarks(landmarks)
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    node.SetAndObserveTransformToParent(spline)
    return node


def transform_between(source, target, points):
    """Convert points under one transform node to points under another; ``None`` is the world."""
    transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(source, target, transform)
    return mrml.transform_points(transform, points)


def resample_with_slicer(moving, transform, fixed):
    put_under(transform, moving)
    return slicer.util.arrayFromVolume(slicer.vtkSlicerVolumesLogic.ResampleVolumeToReferenceVolume(moving, fixed))


def is_interior(grid, points, margin_voxels=1.5):
    indices = grid.to_index(points)
    return ((indices > margin_voxels) & (indices < np.array(grid.shape[::-1]) - 1 - margin_voxels)).all(-1)


def get_segment_mask(node, name, scan):
    segment_id = node.GetSegmentation().GetSegmentIdBySegmentName(name)
    return slicer.util.arrayFromSegmentBinaryLabelmap(node, segment_id, scan) > 0


def compute_segment_center(node, name, scan):
    return mrml.get_volume_view(scan).grid.points()[get_segment_mask(node, name, scan)].mean(0)


def list_segment_names(node):
    segmentation = node.GetSegmentation()
    return [segmentation.GetSegment(key).GetName() for key in segmentation.GetSegmentIDs()]


def list_user_nodes():
    """The nodes that Slicer's Data module lists."""
    nodes = slicer.util.getNodesByClass("vtkMRMLStorableNode")
    return [node for node in nodes if not (node.GetHideFromEditors() or node.GetSingletonTag())]


def read_table(table):
    rows, columns = range(table.GetNumberOfRows()), range(1, table.GetNumberOfColumns())
    return {table.GetCellText(row, 0): [table.GetCellText(row, column) for column in columns] for row in rows}


def get_view_layers():
    """The background, the foreground and its opacity."""
    view = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSliceCompositeNode")
    node_ids = view.GetBackgroundVolumeID(), view.GetForegroundVolumeID()
    return (*(node_id and slicer.mrmlScene.GetNodeByID(node_id) for node_id in node_ids), view.GetForegroundOpacity())


def reload_scene(directory):
    path = str(directory / "Szene ü 患者.mrb")
    assert slicer.mrmlScene.WriteToMRB(path)
    slicer.mrmlScene.Clear()
    assert slicer.mrmlScene.ReadFromMRB(path, True)
