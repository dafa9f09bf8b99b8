import pytest

from DualStreamRegistrationLib.scene import mrml
from DualStreamRegistrationLib.scene.sample_data import add_volume
from slicer_extension import factories
from slicer_extension.harness.application import click_and_wait, wait_until

TUMOR = {"tumor": factories.BALLS["tumor"]}


def test_register_is_disabled_with_reason_in_empty_scene(empty_panel):
    ui = empty_panel.ui
    assert (ui.registerButton.enabled, ui.statusLabel.text) == (False, "Choose a fixed and a moving scan.")


def test_only_mr_and_ct_are_selected_when_loaded(empty_panel):
    scans = factories.add_scans()
    add_volume(mrml.get_volume_view(scans[0]), "labels", mrml.LABEL_MAP)
    wait_until(lambda: empty_panel.ui.registerButton.enabled)
    assert (empty_panel.binding["fixed"], empty_panel.binding["moving"]) == scans


def test_one_of_several_mrs_is_not_selected(empty_panel):
    mr, ct = factories.add_scans()
    add_volume(mrml.get_volume_view(mr), "second MR")
    empty_panel.enter()
    assert (empty_panel.binding["fixed"], empty_panel.binding["moving"]) == (None, ct)


def test_mr_is_selected_as_moving_when_ct_is_fixed(empty_panel):
    mr, empty_panel.binding["fixed"] = factories.add_scans()
    empty_panel.enter()
    assert empty_panel.binding["moving"] is mr


def test_swap_exchanges_scans_with_their_carried_nodes(panel, scans):
    panel.binding["carry"] = carried = [factories.add_points(factories.POINTS)]
    panel.ui.swapButton.click()
    assert [panel.binding[name] for name in ("moving", "fixed", "carry", "carryFromFixed")] == [*scans, [], carried]


@pytest.mark.parametrize(("side", "cleared"), [("fixed", "carryFromFixed"), ("moving", "carry")])
def test_choosing_another_scan_clears_its_carried_nodes_and_guidance(panel, scans, side, cleared):
    panel.binding[cleared] = [factories.add_points(factories.POINTS)]
    panel.binding["fixedContours"] = factories.add_segmentation(scans[0], TUMOR)
    panel.binding[side] = None
    panel.binding[side] = add_volume(factories.make_ramp(factories.FIXED_GRID), "another")
    assert (panel.binding[cleared], panel.binding["fixedContours"]) == ([], None)


def test_contours_of_fixed_scan_in_wrong_list_are_announced_and_carried_onto_moving(panel, scans):
    panel.binding["carry"] = [factories.add_segmentation(scans[0], TUMOR, "GTV")]
    assert panel.ui.carryLabel.text == "GTV belongs to the fixed scan, so it is carried onto the moving scan."
    click_and_wait(panel, panel.ui.registerButton)
    assert panel.result.segmentation.GetName() == "GTV on ct"
