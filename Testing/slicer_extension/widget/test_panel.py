"""The real widget class and .ui file, driven as a user would."""

import pytest
import slicer
from PyQt5 import QtCore, QtWidgets

from dualstream.core.provenance import DataLoss
from dualstream.workflows.computed_result import ComputedResult
from DualStreamRegistrationLib import register
from DualStreamRegistrationLib.scene import mrml
from DualStreamRegistrationLib.scene.result import SCAN_ROLE
from DualStreamRegistrationLib.scene.sample_data import add_volume
from slicer_extension import factories
from slicer_extension.factories import get_view_layers
from slicer_extension.harness import qt
from slicer_extension.harness.application import click_and_wait, wait_until
from slicer_extension.harness.proxy import unwrap
from slicer_extension.harness.workers import UNCERTAIN_POINTS
from support.fake_pipeline import REASON

TUMOR = {"tumor": factories.BALLS["tumor"]}


@pytest.fixture
def registered_panel(panel, scans):
    panel.binding["carry"] = [factories.add_segmentation(scans[1], TUMOR)]
    click_and_wait(panel, panel.ui.registerButton)
    return panel


@pytest.fixture
def report_path(tmp_path, monkeypatch):
    path = tmp_path / "Bericht ü 報告.html"
    monkeypatch.setattr(qt.QFileDialog, "getSaveFileName", lambda *_: str(path))
    monkeypatch.setattr(qt.QDesktopServices, "openUrl", lambda url: None)
    return path


def select_mode(panel, title):
    menu = panel.ui.modeMenu
    menu.currentIndex = [menu.itemText(index) for index in range(menu.count)].index(title)


def test_opening_panel_warms_up_worker(empty_panel, worker):
    assert [settings.preset for settings in worker.warm_up_settings] == ["accurate"]


def test_result_section_states_verdict_error_and_rigid_part(registered_panel):
    ui = registered_panel.ui
    assert ui.verdictLabel.text.startswith("Good") and REASON in ui.reasonsLabel.text
    assert "Estimated error, tumor: 1.00 mm" in ui.summaryLabel.text and "Rigid shift" in ui.summaryLabel.text


def test_result_section_names_losses(panel, monkeypatch):
    loss = DataLoss("Two slices were interpolated.", caps_verdict=False)
    monkeypatch.setattr(ComputedResult, "losses", (loss,))
    click_and_wait(panel, panel.ui.registerButton)
    assert loss.message in panel.ui.reasonsLabel.text


def test_new_result_is_shown_in_color_fusion(registered_panel, scans):
    layers = [
        (node.GetNodeReference(SCAN_ROLE), node.GetDisplayNode().GetColorNode().GetName())
        for node in get_view_layers()[:2]
    ]
    assert layers == [(scans[0], "Green"), (registered_panel.result.volume, "Magenta")]


def test_opacity_slider_sets_blend(registered_panel, scans):
    select_mode(registered_panel, "Blend")
    registered_panel.ui.opacitySlider.value = 80
    assert get_view_layers() == (scans[0], registered_panel.result.volume, 0.8)


def test_flicker_alternates_between_scans(registered_panel):
    select_mode(registered_panel, "Flicker")
    first_opacity = get_view_layers()[2]
    wait_until(lambda: get_view_layers()[2] != first_opacity)
    assert {first_opacity, get_view_layers()[2]} == {0, 1}


def test_leaving_module_shows_own_nodes(registered_panel, scans):
    registered_panel.exit()
    assert get_view_layers() == (scans[0], registered_panel.result.volume, 0.5)


def test_rigid_result_has_no_comparison_view(panel):
    panel.binding["preset"] = "rigid"
    click_and_wait(panel, panel.ui.registerButton)
    select_mode(panel, "Rigid against deformable")
    assert panel.ui.legendLabel.text == "This result has no data for this view."


def test_uncertain_region_button_cycles_through_regions(registered_panel, scene):
    view = scene.GetFirstNodeByClass("vtkMRMLSliceNode")
    for point in [*UNCERTAIN_POINTS, UNCERTAIN_POINTS[0]]:
        registered_panel.ui.uncertainRegionButton.click()
        assert mrml.convert_ras_lps(slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3, 3]) == pytest.approx(point)


def test_table_button_activates_quality_table(registered_panel):
    registered_panel.ui.tableButton.click()
    assert slicer.app.applicationLogic().GetSelectionNode().GetActiveTableID() == registered_panel.result.table.GetID()


def test_new_result_hides_contours_of_earlier_one(registered_panel):
    first = registered_panel.result.segmentation
    click_and_wait(registered_panel, registered_panel.ui.registerButton)
    assert [node.GetDisplayNode().GetVisibility() for node in (first, registered_panel.result.segmentation)] == [0, 1]


def test_result_is_hidden_beside_another_scan(registered_panel, scans):
    registered_panel.binding["fixed"] = add_volume(mrml.get_volume_view(scans[0]), "second MR")
    assert not (registered_panel.ui.resultSection.visible or registered_panel.ui.correctButton.enabled)


def test_result_from_console_appears_in_panel(panel, scans):
    result = register(*scans)
    wait_until(lambda: panel.ui.resultSection.visible)
    assert panel.result.transform is result.transform


def test_correct_adds_no_node_and_undo_restores_verdict(registered_panel, pipeline):
    ui, expected_nodes = registered_panel.ui, factories.list_user_nodes()
    assert not ui.undoButton.enabled
    pipeline.verdict_level = "check"
    click_and_wait(registered_panel, ui.correctButton)
    assert ui.verdictLabel.text.startswith("Check") and factories.list_user_nodes() == expected_nodes
    click_and_wait(registered_panel, ui.undoButton)
    assert ui.verdictLabel.text.startswith("Good") and not ui.undoButton.enabled


def test_failed_run_is_shown_unwarped_until_accepted(panel, pipeline):
    ui, pipeline.verdict_level = panel.ui, "failed"
    click_and_wait(panel, ui.registerButton)
    assert ui.verdictLabel.text == "Failed: nothing was warped" and ui.beforeStageButton.checked
    assert not ui.afterStageButton.enabled and "failed its checks" in ui.exportButton.toolTip
    click_and_wait(panel, ui.acceptButton)
    assert ui.verdictLabel.text == "Failed: used at your request" and ui.afterStageButton.checked


def test_nesting_result_with_former_parent_is_repaired(panel, scans):
    parent = factories.put_under(factories.add_linear_transform(), scans[1])
    click_and_wait(panel, panel.ui.registerButton)
    factories.put_under(panel.result.transform, parent)
    wait_until(lambda: scans[1].GetParentTransformNode() is panel.result.transform)
    assert "former transform" in panel.ui.statusLabel.text


def test_labels_with_user_text_are_plain_text(empty_panel):
    labels = [
        label for label in unwrap(empty_panel.widget).findChildren(QtWidgets.QLabel) if "Label" in label.objectName()
    ]
    assert {label.textFormat() for label in labels} == {QtCore.Qt.PlainText}


def test_saved_report_holds_review_as_text(registered_panel, report_path):
    ui = registered_panel.ui
    ui.reviewerEdit.text, ui.commentEdit.text, ui.accuracyLevelMenu.currentIndex = "<script>", "Liver only", 2
    click_and_wait(registered_panel, ui.saveReportButton)
    page = report_path.read_text("utf-8")
    assert "&lt;script&gt;" in page and "Liver only" in page and "☒ 1: Locally aligned" in page


def test_review_entries_are_cleared_for_new_result(registered_panel):
    ui = registered_panel.ui
    ui.commentEdit.text, ui.accuracyLevelMenu.currentIndex = "Liver only", 2
    click_and_wait(registered_panel, ui.correctButton)
    assert (ui.commentEdit.text, ui.accuracyLevelMenu.currentIndex) == ("", 0)


def test_unwritable_report_path_is_reported_in_status(registered_panel, report_path, monkeypatch):
    monkeypatch.setattr(qt.QFileDialog, "getSaveFileName", lambda *_: str(report_path / "missing" / "report.html"))
    click_and_wait(registered_panel, registered_panel.ui.saveReportButton)
    assert "No such file" in registered_panel.ui.statusLabel.text


def test_deleting_outputs_disables_their_controls(registered_panel, scene):
    ui, result = registered_panel.ui, registered_panel.result
    for node in (result.volume, result.table, result.page):
        scene.RemoveNode(node)
    wait_until(lambda: not ui.tableButton.enabled)
    assert not (ui.afterStageButton.enabled or ui.saveReportButton.enabled)
