"""Inputs under transforms: the pipeline gets what the views show, and the result fits the nodes as they are."""

import numpy as np
import pytest

from dualstream.errors import InputError
from dualstream.resampling.points import transform_points
from DualStreamRegistrationLib import register
from DualStreamRegistrationLib.scene import mrml
from DualStreamRegistrationLib.scene.parent_transforms import unnest_result_transform
from slicer_extension import factories
from slicer_extension.factories import (
    CENTER,
    FIXED_GRID,
    MOVING_GRID,
    POINTS,
    add_linear_transform,
    add_spline_transform,
    put_under,
    transform_between,
)
from slicer_extension.harness.workers import fixed_to_moving, moving_to_fixed

TUMOR = {"tumor": factories.BALLS["tumor"]}


def add_nested_transforms():
    inner = add_linear_transform()
    put_under(add_linear_transform((-10, 4, 3), (-2, 5, 1)), put_under(add_spline_transform(), inner))
    return inner


def add_mirroring_transform():
    node = add_linear_transform()
    matrix = node.GetMatrixTransformToParent()
    for row in range(3):
        matrix.SetElement(row, 0, -1.1 * matrix.GetElement(row, 0))
    matrix.SetElement(0, 3, matrix.GetElement(0, 3) - 2 * CENTER[0])  # Keeps the scans overlapping.
    node.SetMatrixTransformToParent(matrix)
    return node


def compute_ramp_error(volume, source_grid, to_source, offset=0):
    points = to_source(volume.grid.points())
    return np.abs(volume.voxels - offset - factories.compute_ramp(points))[
        factories.is_interior(source_grid, points, 2)
    ].max()


@pytest.mark.parametrize("add_parent", [add_linear_transform, add_mirroring_transform, add_nested_transforms])
def test_outputs_include_parent_of_moving_scan(scans, subtests, add_parent):
    contours, points = factories.add_segmentation(scans[1], TUMOR), factories.add_points(POINTS)
    parent = put_under(add_parent(), scans[1], contours, points)
    result = register(*scans, contours, carry=[points], carry_from_fixed=[factories.add_points(POINTS)])

    def to_node(world_points):
        return transform_between(None, parent, fixed_to_moving(world_points))

    with subtests.test("transform"):
        assert transform_between(None, result.transform, POINTS) == pytest.approx(to_node(POINTS), abs=0.1)
    with subtests.test("inverse"):
        assert transform_between(None, result.inverse, to_node(POINTS)) == pytest.approx(POINTS, abs=0.1)
    with subtests.test("volume"):
        assert compute_ramp_error(mrml.get_volume_view(result.volume), MOVING_GRID, to_node) < 0.5
    with subtests.test("segmentation"):
        center = factories.compute_segment_center(result.segmentation, "tumor", scans[0])
        assert to_node(center) == pytest.approx(CENTER, abs=0.6)
    with subtests.test("points onto fixed"):
        assert to_node(factories.get_world_points(result.carried[1])) == pytest.approx(POINTS, abs=0.1)
    with subtests.test("points onto moving"):
        assert factories.get_world_points(result.carried[2]) == pytest.approx(fixed_to_moving(POINTS), abs=0.1)


@pytest.mark.parametrize("add_parent", [add_linear_transform, add_spline_transform])
def test_fixed_scan_reaches_pipeline_in_world_coordinates(scans, pipeline, add_parent):
    parent = put_under(add_parent(), scans[0])
    register(*scans)
    fixed = pipeline.last_call.fixed
    assert (
        compute_ramp_error(fixed, FIXED_GRID, lambda p: transform_between(None, parent, p), factories.MR_OFFSET) < 0.5
    )


@pytest.mark.parametrize("add_parent", [add_linear_transform, add_spline_transform])
def test_carried_segmentation_counts_under_its_own_parent(scans, add_parent):
    contours = factories.add_segmentation(scans[1], TUMOR)
    parent = put_under(add_parent(), contours)
    put_under(add_linear_transform((3, 3, -9), (1, 2, 3)), scans[1])
    center = factories.compute_segment_center(register(*scans, contours).segmentation, "tumor", scans[0])
    assert center == pytest.approx(moving_to_fixed(transform_between(parent, None, CENTER)), abs=0.6)


@pytest.mark.parametrize(
    ("has_parent", "role", "applied_to"),
    [(False, "transform", "scan"), (True, "transform", "scan"), (True, "transform", "parent"), (True, "rigid", "scan")],
)
def test_scan_under_earlier_result_is_not_warped_twice(scans, pipeline, has_parent, role, applied_to):
    parent = put_under(add_linear_transform() if has_parent else None, scans[1])
    put_under(getattr(register(*scans), role), scans[1] if applied_to == "scan" else parent)
    register(*scans)
    assert pipeline.calls[1].moving.grid.matches(pipeline.calls[0].moving.grid)


def test_output_may_be_direct_parent_of_moving_scan(scans):
    put_under(add_linear_transform(), scans[1])
    transform = put_under(register(*scans).transform, scans[1])
    expected = transform_between(None, transform, POINTS)
    for _ in range(2):
        register(*scans, outputs={"transform": transform})
    assert transform_between(None, transform, POINTS) == pytest.approx(expected, abs=1e-3)


def test_output_must_not_be_indirect_parent_of_moving_scan(scans):
    transform = register(*scans).transform
    put_under(transform, put_under(add_linear_transform(), scans[1]))
    with pytest.raises(InputError, match="under the output"):
        register(*scans, outputs={"transform": transform})


@pytest.mark.parametrize("keep_alignment", [False, True])
def test_manual_alignment_is_initial_transform_only_on_request(scans, pipeline, keep_alignment):
    put_under(add_linear_transform(), scans[1])
    register(*scans, keep_alignment=keep_alignment)
    initial = pipeline.last_call.guidance.initial
    assert np.array_equal(initial, np.eye(4)) if keep_alignment else initial is None


def test_manually_adjusted_result_can_be_initial_transform(scans, pipeline):
    transform = put_under(register(*scans).transform, scans[1])
    put_under(add_linear_transform((0, 0, 2), (3, 0, 0)), transform)
    register(*scans, keep_alignment=True)
    call = pipeline.last_call
    node_points = MOVING_GRID.to_world(call.moving.grid.to_index(transform_points(POINTS, call.guidance.initial)))
    assert node_points == pytest.approx(transform_between(None, transform, POINTS), abs=0.1)


@pytest.mark.parametrize("result_is_outer", [True, False])
def test_unnest_result_transform_applies_former_parent_once(scans, result_is_outer):
    parent = put_under(add_linear_transform(), scans[1])
    transform = register(*scans).transform
    expected = transform_between(None, transform, POINTS)
    inner, outer = (parent, transform) if result_is_outer else (transform, parent)
    put_under(outer, put_under(inner, scans[1]))
    assert unnest_result_transform(scans[1])
    assert transform_between(None, scans[1].GetParentTransformNode(), POINTS) == pytest.approx(expected, abs=1e-3)
