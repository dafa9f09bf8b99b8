"""A correction with `replace_previous`, and its undo."""

import numpy as np
import pytest
import slicer

from dualstream.errors import DualStreamError
from DualStreamRegistrationLib import Result, register
from DualStreamRegistrationLib.scene import mrml
from slicer_extension import factories
from slicer_extension.factories import POINTS, list_user_nodes, transform_between
from slicer_extension.harness.workers import fixed_to_moving


@pytest.fixture
def carried(scans):
    return [factories.add_segmentation(scans[1], {"tumor": factories.BALLS["tumor"]}), factories.add_points(POINTS)]


@pytest.fixture
def correct_result(scans, carried, pipeline):
    """Corrects a result to the identity."""

    def correct_result(previous, **options):
        pipeline.fixed_to_moving = pipeline.moving_to_fixed = np.asarray
        return register(*scans, previous=previous, replace_previous=True, **{"carry": carried} | options)

    return correct_result


def describe_result(result):
    return (
        sorted(node.GetName() for node in list_user_nodes()),
        [result.report, result.page.GetText(), factories.read_table(result.table), result.carried, result.jacobian],
        slicer.util.arrayFromVolume(result.volume).tobytes(),
        factories.get_segment_mask(result.segmentation, "tumor", result.fixed).tobytes(),
        factories.get_world_points(result.carried[1]).tolist(),
        [transform_between(None, node, POINTS).round(3).tolist() for node in (result.transform, result.inverse)],
    )


def test_correction_reuses_every_node(scans, carried, correct_result):
    first = register(*scans, carry=carried, organs=True)
    expected = list_user_nodes()
    second = correct_result(first, organs=True)
    assert list_user_nodes() == expected
    assert factories.get_world_points(second.carried[1]) == pytest.approx(POINTS, abs=1e-3)


def test_correction_without_replace_previous_keeps_previous(scans, correct_result):
    first = register(*scans)
    assert register(*scans, previous=first).transform is not first.transform


def test_correction_removes_outputs_that_it_does_not_recompute(scans, correct_result):
    first = register(*scans, jacobian=True)
    jacobian = first.jacobian
    correct_result(first)
    assert jacobian.GetScene() is None


def test_correction_keeps_edited_segmentation(scans, carried, correct_result):
    first = register(*scans, carry=carried)
    edited = first.segmentation
    edited.GetSegmentation().AddEmptySegment("own", "own")
    assert correct_result(first).segmentation is not edited
    assert edited.GetScene() and factories.list_segment_names(edited) == ["tumor", "own"]


def test_correction_reuses_nodes_after_reload(scans, carried, pipeline, tmp_path):
    name = register(*scans, carry=carried).transform.GetName()
    factories.reload_scene(tmp_path)
    first, expected = Result.of(slicer.util.getNode(name)), list_user_nodes()
    register(first.fixed, first.moving, carry=first.originals, previous=first, replace_previous=True)
    assert list_user_nodes() == expected


def test_deformable_correction_of_rigid_result_takes_over_its_children(scans, correct_result):
    first = register(*scans, preset="rigid")
    factories.put_under(first.transform, scans[1])
    second = correct_result(first)
    assert scans[1].GetParentTransformNode() is second.transform
    assert second.transform.GetClassName() == mrml.GRID_TRANSFORM


@pytest.mark.parametrize(("preset", "verdict_level"), [("accurate", "good"), ("rigid", "good"), ("accurate", "failed")])
def test_undo_restores_previous_result(scans, carried, correct_result, pipeline, preset, verdict_level):
    first = register(*scans, carry=carried, preset=preset, jacobian=True)
    expected = describe_result(first)
    pipeline.verdict_level = verdict_level
    assert describe_result(correct_result(first, translated=True).undo()) == expected


def test_undo_restores_transform_of_moving_scan(scans, correct_result):
    first = register(*scans)
    factories.put_under(first.transform, scans[1])
    correct_result(first, preset="rigid").undo()
    actual = transform_between(None, scans[1].GetParentTransformNode(), POINTS)
    assert actual == pytest.approx(fixed_to_moving(POINTS), abs=0.02)


def test_undo_goes_back_one_step_only(scans, correct_result):
    restored = correct_result(correct_result(register(*scans))).undo()
    with pytest.raises(DualStreamError, match="nothing to undo"):
        restored.undo()
