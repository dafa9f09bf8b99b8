import numpy as np
import pytest
import slicer

from DualStreamRegistrationLib.scene import mrml
from slicer_extension import factories
from slicer_extension.factories import BALLS, CENTER, add_segmentation
from slicer_extension.harness.application import click_and_wait, wait_until
from slicer_extension.harness.workers import fixed_to_moving

TUMOR = {"tumor": BALLS["tumor"]}


def place_landmark(panel, side, point):
    getattr(panel.ui, f"{side}PlaceButton").click()
    node = slicer.mrmlScene.GetNodeByID(slicer.modules.markups.logic().GetActiveListID())
    index = node.AddControlPointWorld(*mrml.convert_ras_lps(point))
    node.SetNthControlPointAssociatedNodeID(index, factories.get_view_layers()[0].GetID())
    return node


def select_segment(selector, node):
    selector.setCurrentNode(node)
    selector.setCurrentSegmentID("id9")


def test_landmark_clicked_on_warped_scan_is_stored_on_original(panel, pipeline):
    click_and_wait(panel, panel.ui.registerButton)
    place_landmark(panel, "fixed", CENTER)
    place_landmark(panel, "moving", CENTER + 2)
    wait_until(lambda: panel.ui.correctButton.enabled)
    for _ in range(2):
        click_and_wait(panel, panel.ui.correctButton)
        expected = np.array([[CENTER], [fixed_to_moving(CENTER + 2)]])
        assert np.stack(pipeline.last_call.guidance.landmarks) == pytest.approx(expected, abs=0.05)


def test_moving_landmarks_follow_displayed_stage(panel):
    click_and_wait(panel, panel.ui.registerButton)
    landmarks = place_landmark(panel, "moving", CENTER)
    panel.ui.beforeStageButton.click()
    assert factories.get_world_points(landmarks)[0] == pytest.approx(fixed_to_moving(CENTER), abs=0.05)


def test_place_shows_original_scan_for_own_moving_list(panel, scans):
    click_and_wait(panel, panel.ui.registerButton)
    panel.binding["movingLandmarks"] = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode")
    panel.ui.movingPlaceButton.click()
    assert factories.get_view_layers()[:2] == (scans[1], None)


def test_region_side_follows_selected_node(panel, scans):
    panel.binding["carry"] = (contours,) = [add_segmentation(scans[1], TUMOR)]
    click_and_wait(panel, panel.ui.registerButton)
    select_segment(panel.ui.regionSelector, contours)
    assert panel.ui.regionSideMenu.currentText == "the moving scan"
    panel.ui.regionSelector.setCurrentNode(panel.result.segmentation)
    assert (panel.ui.regionSideMenu.currentText, panel.ui.regionSideMenu.enabled) == ("the fixed scan", False)


@pytest.mark.parametrize("action", ["deselect", "delete"])
def test_region_buttons_are_disabled_without_node(panel, scans, scene, action):
    contours, _adjacent = (add_segmentation(scans[1], TUMOR) for _ in range(2))
    select_segment(panel.ui.regionSelector, contours)
    assert panel.ui.rigidButton.enabled
    panel.ui.regionSelector.setCurrentNode(None) if action == "deselect" else scene.RemoveNode(contours)
    assert not panel.ui.rigidButton.enabled


def test_marking_segment_again_replaces_its_kind(panel, scans):
    select_segment(panel.ui.regionSelector, add_segmentation(scans[1], {"<h1>{0}": BALLS["tumor"]}))
    panel.ui.rigidButton.click()
    panel.ui.ignoreButton.click()
    assert panel.ui.regionListLabel.text == "Ignored: <h1>{0}, on the moving scan"


def test_cleared_region_is_not_kept_by_correction(panel, scans, pipeline):
    select_segment(panel.ui.regionSelector, add_segmentation(scans[1], TUMOR))
    panel.ui.rigidButton.click()
    click_and_wait(panel, panel.ui.registerButton)
    panel.ui.regionClearButton.click()
    click_and_wait(panel, panel.ui.correctButton)
    assert pipeline.last_call.guidance.rigid == ()


def test_tumor_without_ablation_zone_disables_register(panel, scans):
    select_segment(panel.ui.ablationSelector, add_segmentation(scans[0], TUMOR))
    panel.ui.tumorButton.click()
    assert not panel.ui.registerButton.enabled and "ablation zone" in panel.ui.statusLabel.text
