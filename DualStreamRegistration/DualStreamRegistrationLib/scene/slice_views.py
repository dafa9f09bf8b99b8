"""Shows a result in the slice views.

Color, checkerboard and displaced layers are *previews*: hidden nodes that are not saved with the scene, so that the
user's own volumes keep their display settings and transforms.
"""

from typing import Any

import numpy as np
import slicer
import vtk

from dualstream.core.affine import apply_matrix, fit_rigid
from dualstream.core.field import Field
from dualstream.core.grid import Grid
from dualstream.core.grid_operations import contains_points
from dualstream.errors import InputError

from . import mrml
from .mrml import Node
from .parent_transforms import concatenate_parents, list_parents, transform_to_world
from .result import PREFIX, RESULT_ROLE, SCAN_ROLE, SOURCE_ROLE, Result, get_output_scan

STAGES = ("before", "rigid", "after")
STAGE_MODES = ("color", "blend", "checkerboard")
"""The modes that show the moving scan at a stage."""
RESULT_MODES = {"grid": "volume", "compare": "rigid", "error": "estimated_error", "confidence": "confidence"}
"""The other modes, each with the output that it needs."""

MAX_DISPLAYED_ERROR_MM = 10.0
MAP_DISPLAYS = {
    "confidence": (0.0, 1.0, "vtkMRMLColorTableNodeRainbow"),
    "estimated_error": (0.0, MAX_DISPLAYED_ERROR_MM, "vtkMRMLPETProceduralColorNodePET-Rainbow2"),
    "jacobian": (0.0, 2.0, "vtkMRMLColorTableNodeFileDivergingBlueRed.txt"),
}
"""The value range and color table of each map."""
MIN_OVERLAP_FRACTION = 0.5
"""Of the largest overlap that the scans' bounding boxes could have. Below it, Before centers the moving scan."""
CHECKERBOARD_TILE_MM = 40.0
GRID_LINE_SPACING_MM = 15.0
GRID_SAMPLE_SPACING_MM = 7.5

_PREVIEW_ATTRIBUTE = PREFIX + "preview"
_MAX_LEVEL = 255
_GRAY, _GREEN, _MAGENTA = (f"vtkMRMLColorTableNode{name}" for name in ("Grey", "Green", "Magenta"))


def show_result(result: Result, mode: str = "color", stage: str = "after", opacity: float = 0.5) -> Node | None:
    """Show ``result`` in all slice views, and return the transform through which the moving scan is shown.

    Args:
        result: A result whose scans are in the scene.
        mode: ``color`` (fixed in green, moving in magenta), ``blend``, ``checkerboard``, ``grid`` (the deformation),
            ``compare`` (rigid in green, deformable in magenta), ``error`` or ``confidence``.
        stage: For the first three modes, the moving scan ``before`` registration, after its ``rigid`` part, or
            ``after`` all of it.
        opacity: Of the foreground in ``blend``, ``error`` and ``confidence``, from 0 to 1.
    """
    if mode not in (*STAGE_MODES, *RESULT_MODES) or stage not in STAGES:
        raise InputError(f"`mode` is one of {(*STAGE_MODES, *RESULT_MODES)}, and `stage` one of {STAGES}")
    if not can_show(result, mode, stage):
        raise InputError(f"this result lacks a node that `mode` {mode!r} at `stage` {stage!r} needs")
    remove_previews()
    stage = stage if mode in STAGE_MODES else "after"
    transform = result.transform if stage == "after" else _add_stage_transform(result, stage)
    source, parent = (result.volume, None) if stage == "after" else (result.moving, transform)
    if mode == "color":
        fixed = _add_windowed_preview(result.fixed, _GREEN, result.fixed.GetParentTransformNode())
        _set_layers(fixed, _add_windowed_preview(source, _MAGENTA, parent), 1.0, is_additive=True)
    elif mode == "compare":
        rigid = _add_windowed_preview(result.moving, _GREEN, result.rigid)
        _set_layers(_add_windowed_preview(result.volume, _MAGENTA, None), rigid, 1.0, is_additive=True)
    elif mode == "blend":
        _set_layers(result.fixed, _add_windowed_preview(source, _GRAY, parent) if parent else source, opacity)
    elif mode == "checkerboard":
        _set_layers(result.fixed, _add_checkerboard(source, parent), 1.0)
    elif mode == "grid":
        _add_deformation_grid(result)
        _set_layers(result.fixed, None, opacity)
    else:
        _set_layers(result.fixed, _add_map_preview(result, RESULT_MODES[mode]), opacity)
    _show_contours(result, stage)
    return transform


def can_show(result: Result, mode: str, stage: str) -> bool:
    stage_output = {"before": "moving", "rigid": "rigid", "after": "volume"}[stage]
    roles = ["fixed", "moving", RESULT_MODES.get(mode, stage_output), *(["volume"] if mode == "compare" else [])]
    return all(getattr(result, role) is not None for role in roles)


def show_scan(scan: Node | None) -> None:
    """Show one scan alone."""
    remove_previews()
    slicer.util.setSliceViewerLayers(background=scan, foreground=None)


def are_views_empty() -> bool:
    views = slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")
    return not any(slicer.mrmlScene.GetNodeByID(view.GetBackgroundVolumeID() or "none") for view in views)


def set_opacity(opacity: float) -> None:
    slicer.util.setSliceViewerLayers(foregroundOpacity=opacity)


def fit_views() -> None:
    slicer.util.setSliceViewerLayers(fit=True)


def show_table(table: Node) -> None:
    if manager := slicer.app.layoutManager():
        manager.setLayout(slicer.modules.tables.logic().GetLayoutWithTable(manager.layout))
    logic = slicer.app.applicationLogic()
    logic.GetSelectionNode().SetActiveTableID(table.GetID())
    logic.PropagateTableSelection()


def set_visibility(nodes: list[Node], is_visible: bool) -> None:
    for node in nodes:
        if not node.IsA("vtkMRMLVolumeNode") and node.GetDisplayNode():
            node.GetDisplayNode().SetVisibility(is_visible)


def remove_previews() -> bool:
    """Remove every preview, and show the nodes that they stood for. Returns whether there was any."""
    scene = slicer.mrmlScene
    previews = [node for node in scene.GetNodes() if node.GetAttribute(_PREVIEW_ATTRIBUTE)]
    sources = {node.GetID(): node.GetNodeReferenceID(SCAN_ROLE) for node in previews}
    for view in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
        background_id, foreground_id = view.GetBackgroundVolumeID(), view.GetForegroundVolumeID()
        if background_id in sources or foreground_id in sources:
            view.SetBackgroundVolumeID(sources.get(background_id, background_id))
            view.SetForegroundVolumeID(sources.get(foreground_id, foreground_id))
            view.SetForegroundOpacity(0.5)
        if previews:
            view.SetCompositing(view.Alpha)
    for node in previews:
        if result := Result.of(node.GetNodeReference(RESULT_ROLE)):
            for child in mrml.find_children(node):
                mrml.set_parent_transform(child, result.former_parent)
        if display := node.GetDisplayNode():
            scene.RemoveNode(display)
        scene.RemoveNode(node)
    return bool(previews)


def compute_centering_offset(result: Result) -> np.ndarray | None:
    """Return the offset in mm from the moving scan's center to the fixed scan's, if the two barely overlap."""
    scans = [(result.fixed, list_parents(result.fixed)), (result.moving, list_parents(result.moving, result.moving))]
    corners = [transform_to_world(mrml.get_volume_view(scan).grid.get_corners(), parents) for scan, parents in scans]
    shared_extent_mm = (np.max(corners, 1).min(0) - np.min(corners, 1).max(0)).clip(0)
    overlap_fraction = shared_extent_mm.prod() / np.ptp(corners, axis=1).min(0).prod()
    return corners[0].mean(0) - corners[1].mean(0) if overlap_fraction < MIN_OVERLAP_FRACTION else None


def _set_layers(background: Node, foreground: Node | None, opacity: float, is_additive: bool = False) -> None:
    slicer.util.setSliceViewerLayers(background=background, foreground=foreground, foregroundOpacity=opacity)
    for view in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
        view.SetCompositing(view.Add if is_additive else view.Alpha)


def _show_contours(result: Result, stage: str) -> None:
    """Show only contours that lie on a displayed scan: any other would pass for the result."""
    is_in_place = stage == "before" and compute_centering_offset(result) is None
    outputs = [*result.carried, *filter(None, (result.fixed_organs, result.moving_organs))]
    moving_outputs = [node for node in outputs if get_output_scan(node) is result.moving]
    fixed_originals = [node.GetNodeReference(SOURCE_ROLE) for node in moving_outputs]
    set_visibility([node for node in outputs if node not in moving_outputs], stage == "after")
    set_visibility([*moving_outputs, *(node for node in result.originals if node not in fixed_originals)], is_in_place)


def _add_preview(class_name: str, name: str) -> Node:
    node = slicer.mrmlScene.CreateNodeByClass(class_name)
    node.UnRegister(None)
    node.SetName(name)
    node.SetHideFromEditors(True)
    node.SetSaveWithScene(False)
    node.SetAttribute(_PREVIEW_ATTRIBUTE, "true")
    return slicer.mrmlScene.AddNode(node)


def _add_display(node: Node) -> Any:
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetSaveWithScene(False)
    return node.GetDisplayNode()


def _add_stage_transform(result: Result, stage: str) -> Node:
    if stage == "rigid":
        return result.rigid
    to_world = concatenate_parents(list_parents(result.moving, result.moving))
    if (offset := compute_centering_offset(result)) is not None:
        to_world.Translate(mrml.convert_ras_lps(offset))
    node = _add_preview("vtkMRMLTransformNode", "Before registration")
    node.SetAndObserveTransformToParent(to_world)
    mrml.set_references(node, RESULT_ROLE, result.transform)
    return node


def _add_volume_preview(source: Node, image: Any, display: tuple[float, float, str], parent: Node | None) -> Node:
    """Add ``image`` on the grid of ``source``, with the value range and color table ``display``."""
    node = _add_preview(mrml.SCALAR_VOLUME, source.GetName())
    _add_display(node)
    mrml.set_display_range(node, *display)
    node.CopyOrientation(source)
    node.SetAndObserveImageData(image)
    mrml.set_parent_transform(node, parent)
    mrml.set_references(node, SCAN_ROLE, source)
    return node


def _add_windowed_preview(source: Node, color_node_id: str, parent: Node | None) -> Node:
    """Add ``source`` with its window mapped to 0..255. Additive blending takes 0 outside a volume, gray in a CT."""
    display, image = source.GetDisplayNode(), source.GetImageData()
    has_window = display and display.GetWindow() > 0
    low, high = (display.GetWindowLevelMin(), display.GetWindowLevelMax()) if has_window else image.GetScalarRange()
    window = vtk.vtkImageShiftScale()
    window.SetInputData(image)
    window.SetShift(-low)
    window.SetScale(_MAX_LEVEL / (high - low or 1))
    window.SetOutputScalarTypeToUnsignedChar()
    window.ClampOverflowOn()
    window.Update()
    return _add_volume_preview(source, window.GetOutput(), (0, _MAX_LEVEL, color_node_id), parent)


def _hide_values_below(node: Node, threshold: float) -> Node:
    display = node.GetDisplayNode()
    display.SetThreshold(threshold, np.finfo(np.float32).max)
    display.ApplyThresholdOn()
    # Interpolation would blend hidden values into visible ones.
    display.InterpolateOff()
    return node


def _add_map_preview(result: Result, role: str) -> Node:
    """A map is 0 where the scans do not overlap, which must not read as a value."""
    source = getattr(result, role)
    node = _add_volume_preview(source, source.GetImageData(), MAP_DISPLAYS[role], None)
    return _hide_values_below(node, float(np.finfo(np.float32).eps))


def _add_checkerboard(source: Node, parent: Node | None) -> Node:
    """Add ``source`` with the hidden value 0 in every other tile."""
    node = _add_windowed_preview(source, _GRAY, parent)
    volume = mrml.get_volume_view(node)
    k, j, i = (
        (np.arange(size) * spacing // CHECKERBOARD_TILE_MM % 2).astype(np.uint8)
        for size, spacing in zip(volume.grid.shape, volume.grid.spacing[::-1], strict=True)
    )
    for plane, parity in zip(volume.voxels, k, strict=True):
        plane[:] = np.maximum(plane, 1) * (j[:, None] ^ i ^ parity)
    node.GetImageData().Modified()
    return _hide_values_below(node, 1)


def _add_deformation_grid(result: Result) -> None:
    """Draw the transform without its rigid part, which would move the grid out of the views."""
    region = mrml.get_volume_view(result.volume).grid
    grid = Grid.from_bounding_points(region.get_corners(), GRID_SAMPLE_SPACING_MM)
    points = grid.points().reshape(-1, 3)
    mapped_points = mrml.transform_points(result.transform.GetTransformFromParent(), points)
    is_inside = contains_points(region, points)
    vectors = apply_matrix(fit_rigid(mapped_points[is_inside], points[is_inside]), mapped_points) - points
    node = _add_preview(mrml.GRID_TRANSFORM, "Deformation")
    mrml.write_transform(Field(vectors.reshape(*grid.shape, 3).astype(np.float32), grid), node)
    display = _add_display(node)
    display.SetVisualizationMode(display.VIS_MODE_GRID)
    display.SetGridSpacingMm(GRID_LINE_SPACING_MM)
    display.SetVisibility3D(False)
    display.SetVisibility2D(True)
    display.SetVisibility(True)
