"""Each carried node goes from the scan that it belongs to onto the other one."""

import numpy as np
import pytest
import slicer

from dualstream.core.volume import Volume
from DualStreamRegistrationLib import register
from DualStreamRegistrationLib.scene.sample_data import add_volume
from DualStreamRegistrationLib.scene.sides import find_side
from slicer_extension import factories
from slicer_extension.factories import BALLS, CENTER, FIXED_GRID, MOVING_GRID
from slicer_extension.harness.workers import fixed_to_moving

TUMOR = {"tumor": BALLS["tumor"]}


def test_segmentation_drawn_on_fixed_scan_goes_through_inverse(scans):
    warped = register(*scans, factories.add_segmentation(scans[0], TUMOR)).segmentation
    assert factories.compute_segment_center(warped, "tumor", scans[1]) == pytest.approx(
        fixed_to_moving(CENTER), abs=0.6
    )
    assert warped.GetName() == "contours on ct"


def test_volume_carried_from_fixed_arrives_on_moving_grid(scans):
    dose = add_volume(factories.make_ramp(FIXED_GRID.with_spacing(5), 300), "dose")
    warped = slicer.util.arrayFromVolume(register(*scans, carry_from_fixed=[dose]).carried[0])
    index = np.rint(MOVING_GRID.to_index(fixed_to_moving(CENTER))).astype(int)
    assert warped.shape == MOVING_GRID.shape
    assert warped[*index[::-1]] == pytest.approx(300, abs=5)


def test_volume_change_on_moving_scan_caps_verdict(scans, pipeline):
    pipeline.fixed_to_moving, pipeline.moving_to_fixed = (lambda p: CENTER + 1.15 * (p - CENTER)), None
    verdict = register(*scans, carry_from_fixed=[factories.add_segmentation(scans[0], TUMOR)]).verdict
    assert verdict.level == "check" and "tumor" in " ".join(verdict.reasons)


@pytest.mark.parametrize(("grid", "expected"), [(FIXED_GRID, "fixed"), (MOVING_GRID, "moving")])
def test_find_side_uses_voxel_grid(scans, grid, expected):
    assert find_side(add_volume(Volume(np.zeros(grid.shape), grid), "dose"), *scans) == expected


def test_find_side_uses_reference_geometry_of_segmentation_from_file(scans):
    contours = factories.add_segmentation(scans[0], TUMOR)
    contours.RemoveNodeReferenceIDs(contours.GetReferenceImageGeometryReferenceRole())
    assert find_side(contours, *scans) == "fixed"


def test_find_side_takes_warped_scan_for_fixed(scans):
    assert find_side(factories.add_segmentation(register(*scans).volume, TUMOR), *scans) == "fixed"


def test_find_side_is_none_without_evidence(scans):
    assert find_side(factories.add_points(factories.POINTS), *scans) is None


def test_warped_contours_follow_warped_scan_into_second_registration(scans):
    first = register(*scans, factories.add_segmentation(scans[1], TUMOR), preset="rigid")
    assert register(scans[0], first.volume, first.segmentation).segmentation.GetName().endswith("on mr on mr")
