"""A scene that version 0.2.0 saved from the phantom at 10 mm. Its fields, maps and figures were then reduced."""

from pathlib import Path

import numpy as np
import pytest
import slicer

from dualstream.resampling.points import transform_points
from DualStreamRegistrationLib.scene import mrml
from DualStreamRegistrationLib.widget.parameter_binding import migrate_parameters
from slicer_extension import factories
from slicer_extension.harness.application import click_and_wait

MR_POINTS = np.array([[-120.218, -88.415, -210.562], [18.421, -174.702, -205.601]])
MAPPED_POINTS = np.array([[-110.412, -104.357, -218.794], [31.033, -180.255, -207.953]])
"""Where the transform sent `MR_POINTS` before the scene was saved. Slicer interpolates a loaded field cubically."""


@pytest.fixture
def panel(empty_panel, scene, pipeline):
    assert scene.ReadFromMRB(str(Path(__file__).parent / "data" / "format_1.mrb"), True)
    pipeline.spacing_mm = 15.0
    return empty_panel


def test_choices_are_restored(panel):
    binding = panel.binding
    nodes = [*map(binding.__getitem__, ("fixed", "moving", "fixedLandmarks", "movingLandmarks")), *binding["carry"]]
    assert [node.GetName() for node in nodes] == [
        "Phantom MR",
        "Phantom CT",
        "MR points",
        "CT points",
        "Phantom CT organs",
    ]
    assert [binding[name] for name in ("device", "jacobian", "fixedModality", "movingModality")] == [
        "cpu",
        True,
        "mr",
        "ct",
    ]
    assert panel.ui.regionListLabel.text == "Rigid: left kidney, on the moving scan"


def test_result_is_restored(panel):
    result = panel.result
    assert panel.ui.verdictLabel.text.startswith("Good")
    assert all((result.volume, result.inverse, result.segmentation, result.confidence, result.table, result.jacobian))
    assert factories.transform_between(None, result.transform, MR_POINTS) == pytest.approx(MAPPED_POINTS, abs=1)


def test_every_view_can_be_selected(panel):
    legends = []
    for index in reversed(range(panel.ui.modeMenu.count)):
        panel.ui.modeMenu.currentIndex = index
        legends.append(panel.ui.legendLabel.text)
    assert legends.count("This result has no data for this view.") == 2


def test_report_can_be_reviewed(panel, tmp_path):
    panel.result.save_report(tmp_path / "report.html", reviewer="Physicist")
    assert "Physicist" in (tmp_path / "report.html").read_text("utf-8")


def test_result_can_be_corrected(panel, pipeline):
    click_and_wait(panel, panel.ui.correctButton)
    guidance = pipeline.last_call.guidance
    assert guidance.count_by_kind() == {"rigid": 1, "landmarks": 2, "previous": 1}
    assert transform_points(MR_POINTS, guidance.previous) == pytest.approx(MAPPED_POINTS, abs=0.01)
    assert panel.result.estimated_error


def test_migrate_parameters_makes_ct_fixed_if_mr_moved(scans):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScriptedModuleNode")
    for role, scan in zip(("mr", "ct"), scans, strict=True):
        mrml.set_references(node, role, scan)
    node.SetParameter("moves", "mr")
    migrate_parameters(node)
    assert (node.GetNodeReference("moving"), node.GetNodeReference("fixed")) == scans
