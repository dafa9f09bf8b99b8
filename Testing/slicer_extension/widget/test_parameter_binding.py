"""The panel's choices when nodes are deleted and when scenes are saved, loaded and imported."""

import pytest

from DualStreamRegistrationLib.scene import mrml
from DualStreamRegistrationLib.scene.sample_data import add_volume
from DualStreamRegistrationLib.widget.parameter_binding import CHECKS, NODE_LISTS, NODES, PATHS
from slicer_extension import factories
from slicer_extension.factories import BALLS, add_segmentation
from slicer_extension.harness.application import click_and_wait, wait_until

TUMOR = {"tumor": BALLS["tumor"]}


def describe_panel(panel):
    binding, ui = panel.binding, panel.ui
    node_lists = [[binding[name]] for name in NODES] + [binding[name] for name in NODE_LISTS]
    values = [binding[name] for name in (*CHECKS, *PATHS, "preset", "device", "target", "fixedModality")]
    labels = [label.text for label in (ui.regionListLabel, ui.verdictLabel, ui.summaryLabel)]
    return (
        [[node and node.GetName() for node in nodes] for nodes in node_lists],
        values,
        labels,
        ui.resultSection.visible,
    )


@pytest.fixture
def used_panel(panel, scans, tmp_path):
    """The panel after a run with many choices that are not the default."""
    contours = add_segmentation(scans[1], {'a "b" <c> & d: 100%; ü': BALLS["tumor"]})
    choices = {"preset": "fast", "device": "cpu", "target": "left kidney", "fixedModality": "mr", "streams": True}
    choices |= {"weights": str(tmp_path / "Gewichte ü 重み"), "keepAlignment": True, "carry": [contours]}
    for name, value in (choices | {"carryFromFixed": [factories.add_points(factories.POINTS)]}).items():
        panel.binding[name] = value
    panel.ui.regionSelector.setCurrentNode(contours)
    panel.ui.regionSelector.setCurrentSegmentID("id9")
    panel.ui.rigidButton.click()
    click_and_wait(panel, panel.ui.registerButton)
    return panel


def test_choices_reach_pipeline(used_panel, pipeline, tmp_path):
    call = pipeline.last_call
    settings, guidance = call.settings, call.guidance
    assert (settings.preset, settings.device, settings.keep_streams) == ("fast", "cpu", True)
    assert (settings.weights, call.fixed.modality) == (tmp_path / "Gewichte ü 重み", "mr")
    assert (guidance.target_organ, len(guidance.rigid), guidance.initial.shape) == ("left kidney", 1, (4, 4))


def test_choices_and_result_survive_reload(used_panel, tmp_path):
    expected = describe_panel(used_panel)
    factories.reload_scene(tmp_path)
    assert describe_panel(used_panel) == expected


def test_save_dialog_stores_views_of_own_nodes_instead_of_previews(used_panel, scene):
    scene.StartState(scene.SaveState)
    layers = factories.get_view_layers()
    scene.EndState(scene.SaveState)
    assert layers == (used_panel.result.fixed, used_panel.result.volume, 0.5) != factories.get_view_layers()


def test_scene_saved_by_script_shows_result_when_loaded(used_panel, tmp_path):
    factories.reload_scene(tmp_path)
    assert [node.GetName() for node in factories.get_view_layers()[:2]] == ["mr", "ct on mr"]


def test_closing_scene_resets_choices(used_panel, scene):
    scene.Clear()
    assert (used_panel.binding["preset"], used_panel.ui.resultSection.visible) == ("accurate", False)


@pytest.mark.parametrize("other_has_choices", [False, True])
def test_importing_scene_keeps_choices_and_result(request, scene, empty_panel, tmp_path, other_has_choices):
    fixed, _ = factories.add_scans()
    if other_has_choices:
        empty_panel.binding["fixed"], empty_panel.binding["fixedContours"] = fixed, add_segmentation(fixed, TUMOR)
    assert scene.WriteToMRB(str(tmp_path / "other.mrb"))
    scene.Clear()
    request.getfixturevalue("scans")
    empty_panel.enter()
    panel = request.getfixturevalue("used_panel")
    expected = describe_panel(panel)
    assert scene.ReadFromMRB(str(tmp_path / "other.mrb"), False)
    assert describe_panel(panel) == expected


def test_register_creates_new_node_after_selected_output_is_deleted(panel, scans, scene):
    selected, unrelated = (add_segmentation(scans[1], {name: BALLS["node"]}) for name in ("old", "unrelated"))
    panel.binding["carry"], panel.binding["segmentation"] = [add_segmentation(scans[1], TUMOR)], selected
    scene.RemoveNode(selected)
    click_and_wait(panel, panel.ui.registerButton)
    assert factories.list_segment_names(unrelated) == ["unrelated"]
    assert factories.list_segment_names(panel.result.segmentation) == ["tumor"]


def test_deleted_fixed_contours_are_not_replaced_by_warped_contours(panel, scans, scene):
    panel.binding["carry"] = [add_segmentation(scans[1], TUMOR)]
    panel.binding["fixedContours"] = fixed_contours = add_segmentation(scans[0], TUMOR)
    click_and_wait(panel, panel.ui.registerButton)
    scene.RemoveNode(fixed_contours)
    assert panel.binding["fixedContours"] is None


def test_deleted_scan_is_not_replaced_by_another_volume(panel, scans, scene):
    click_and_wait(panel, panel.ui.registerButton)
    add_volume(mrml.get_volume_view(scans[1]), "another CT")
    panel.enter()
    scene.RemoveNode(scans[1])
    wait_until(lambda: not panel.ui.resultSection.visible)
    assert (panel.binding["moving"], panel.ui.registerButton.enabled) == (None, False)
