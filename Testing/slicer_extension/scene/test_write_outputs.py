"""The nodes that `register` creates, against the known transform and Slicer's own resampling."""

import csv

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from dualstream.core.volume import Volume
from dualstream.errors import DualStreamError
from dualstream.io.transforms import write_transform
from dualstream.quality.metrics import compute_dice
from DualStreamRegistrationLib import Result, register
from DualStreamRegistrationLib.scene import mrml
from DualStreamRegistrationLib.scene.dicom_database import DOSE_ATTRIBUTE
from DualStreamRegistrationLib.scene.sample_data import add_volume
from slicer_extension import factories
from slicer_extension.factories import BALLS, FIXED_GRID, MOVING_GRID, POINTS, add_segmentation, transform_between
from slicer_extension.harness.scene import save_node
from slicer_extension.harness.workers import fixed_to_moving, moving_to_fixed
from support.fake_pipeline import ESTIMATED_ERROR_MM, sample_field

MAPPED_POINTS = fixed_to_moving(FIXED_GRID.points())
OVERLAP = factories.is_interior(MOVING_GRID, MAPPED_POINTS)


def describe_segments(node):
    segments = [(key, node.GetSegmentation().GetSegment(key)) for key in node.GetSegmentation().GetSegmentIDs()]
    return [(key, segment.GetName(), segment.GetColor(), segment.GetTerminology()) for key, segment in segments]


def compute_ball_dice(node, name, scan):
    expected = factories.is_in_ball(MAPPED_POINTS, *BALLS[name])
    return compute_dice(factories.get_segment_mask(node, name, scan), expected)


@pytest.mark.parametrize(("role", "mapping"), [("transform", fixed_to_moving), ("inverse", moving_to_fixed)])
def test_deformable_result_is_grid_transform_node(scans, role, mapping):
    node = getattr(register(*scans), role)
    assert node.GetClassName() == mrml.GRID_TRANSFORM
    assert transform_between(None, node, POINTS) == pytest.approx(mapping(POINTS), abs=0.02)


def test_transform_references_scans_under_standard_roles(scans):
    transform = register(*scans).transform
    assert tuple(transform.GetNodeReference(f"spatialRegistration{side}") for side in ("Fixed", "Moving")) == scans


@pytest.mark.parametrize(("preset", "role"), [("rigid", "transform"), ("accurate", "rigid")])
def test_rigid_transform_is_linear_node_with_reported_matrix(scans, preset, role):
    result = register(*scans, preset=preset)
    node, matrix = getattr(result, role), np.array(result.report["rigid"]["matrix"])
    assert (node.GetClassName(), node.IsLinear()) == (mrml.LINEAR_TRANSFORM, 1)
    assert transform_between(None, node, POINTS) == pytest.approx(POINTS @ matrix[:3, :3].T + matrix[:3, 3])


def test_warped_volume_has_moving_values_on_fixed_grid(scans):
    warped = mrml.get_volume_view(register(*scans).volume)
    assert warped.grid.matches(FIXED_GRID)
    assert warped.voxels[OVERLAP] == pytest.approx(factories.compute_ramp(MAPPED_POINTS)[OVERLAP], abs=0.1)


@pytest.mark.parametrize("preset", ["accurate", "rigid"])
def test_slicer_reproduces_warped_volume_from_transform_node(scans, preset):
    result = register(*scans, preset=preset)
    difference = factories.resample_with_slicer(scans[1], result.transform, scans[0]) - slicer.util.arrayFromVolume(
        result.volume
    )
    assert np.abs(difference[factories.is_interior(MOVING_GRID, MAPPED_POINTS, 3)]).max() < 0.01


@pytest.mark.parametrize("name", ["transform.h5", "transform.nrrd"])
def test_slicer_reproduces_warped_volume_from_command_line_transform(scene, scans, tmp_path, name):
    write_transform(sample_field(fixed_to_moving, FIXED_GRID), tmp_path / name)
    transform = slicer.modules.transforms.logic().AddTransform(str(tmp_path / name), scene)
    warped = factories.resample_with_slicer(scans[1], transform, scans[0])
    assert warped[OVERLAP] == pytest.approx(factories.compute_ramp(MAPPED_POINTS)[OVERLAP], abs=0.1)


def test_simpleitk_reproduces_warped_volume_from_saved_nodes(scans, tmp_path):
    result = register(*scans)
    fixed, moving = (sitk.ReadImage(save_node(node, tmp_path / f"{node.GetName()}.nrrd")) for node in scans)
    warped = sitk.Resample(moving, fixed, sitk.ReadTransform(str(save_node(result.transform, tmp_path / "t.h5"))))
    expected = slicer.util.arrayFromVolume(result.volume)[OVERLAP]
    assert sitk.GetArrayFromImage(warped)[OVERLAP] == pytest.approx(expected, abs=0.01)


def test_warped_segments_keep_ids_names_colors_terminology_and_order(scans):
    contours = add_segmentation(scans[1])
    contours.GetSegmentation().AddEmptySegment("empty", "not drawn yet")
    assert describe_segments(register(*scans, contours).segmentation) == describe_segments(contours)


@pytest.mark.parametrize("shares_layers", [False, True])
def test_overlapping_segments_are_warped(scans, shares_layers):
    contours = add_segmentation(scans[1])
    if shares_layers:
        contours.GetSegmentation().CollapseBinaryLabelmaps(False)
    warped = register(*scans, contours).segmentation
    assert min(compute_ball_dice(warped, name, scans[0]) for name in BALLS) > 0.82


def test_several_segmentations_each_get_their_own_copy(scans):
    nodes = [add_segmentation(scans[1], {name: BALLS[name]}) for name in ("node", "tumor")]
    first, second = register(*scans, carry=nodes).carried
    assert min(compute_ball_dice(first, "node", scans[0]), compute_ball_dice(second, "tumor", scans[0])) > 0.82


def test_segment_across_edge_of_fixed_scan_stays_whole(scans):
    center = FIXED_GRID.to_world((17, 16, 18))
    warped = register(*scans, add_segmentation(scans[1], {"edge": (center, 15)})).segmentation
    layer = mrml.get_labelmap_view(warped.GetSegmentation().GetLayerDataObject(0))
    assert layer.voxels.sum() * layer.grid.voxel_volume == pytest.approx(4 / 3 * np.pi * 15**3, rel=0.04)


def test_surface_segmentation_is_warped_without_being_converted(scans):
    contours = add_segmentation(scans[1], {"tumor": BALLS["tumor"]})
    contours.CreateClosedSurfaceRepresentation()
    contours.SetSourceRepresentationToClosedSurface()
    contours.RemoveBinaryLabelmapRepresentation()
    assert compute_ball_dice(register(*scans, contours).segmentation, "tumor", scans[0]) > 0.88
    assert not contours.GetSegmentation().ContainsRepresentation("Binary labelmap")


def test_label_map_keeps_its_values(scans):
    labels = Volume(factories.is_in_ball(MOVING_GRID.points(), *BALLS["tumor"]) * np.uint16(1017), MOVING_GRID)
    (warped,) = register(*scans, carry=[add_volume(labels, "labels", mrml.LABEL_MAP)]).carried
    assert (warped.GetClassName(), set(np.unique(slicer.util.arrayFromVolume(warped)))) == (mrml.LABEL_MAP, {0, 1017})


@pytest.mark.parametrize("is_marked", [True, False])
def test_integer_dose_is_zero_outside_its_grid_and_not_rounded(scans, is_marked):
    grid = factories.make_oblique_grid((9, 9, 9), 5.0, (3, 4, 5))
    voxels = np.indices(grid.shape).sum(0).astype(np.int16) + 20 + 7 * np.arange(9, dtype=np.int16)
    dose = add_volume(Volume(voxels, grid), "dose")
    dose.SetAttribute(DOSE_ATTRIBUTE, "1" if is_marked else None)
    warped = slicer.util.arrayFromVolume(register(*scans, carry=[dose]).carried[0])
    inside, outside = factories.is_interior(grid, MAPPED_POINTS, 0), ~factories.is_interior(grid, MAPPED_POINTS, -0.6)
    assert warped[inside] == pytest.approx((grid.to_index(MAPPED_POINTS) @ (8, 1, 1))[inside] + 20, abs=0.1)
    assert not warped[outside].any()


@pytest.mark.parametrize("kind", ["Fiducial", "Curve"])
def test_markups_are_warped(scans, kind):
    (warped,) = register(*scans, carry=[factories.add_points(POINTS, kind)]).carried
    assert warped.GetClassName() == f"vtkMRMLMarkups{kind}Node"
    assert factories.get_world_points(warped) == pytest.approx(moving_to_fixed(POINTS), abs=0.05)


def test_warped_markups_keep_labels_and_undefined_points(scans):
    points = factories.add_points(POINTS)
    points.SetNthControlPointLabel(3, "hilum")
    points.UnsetNthControlPointPosition(0)
    (warped,) = register(*scans, carry=[points]).carried
    assert (warped.GetNthControlPointLabel(3), min(mrml.read_control_points(warped))) == ("hilum", 1)


def test_register_does_not_modify_inputs(scans):
    nodes = [*scans, add_segmentation(scans[1]), factories.add_points(POINTS)]

    def get_state():
        return [node.GetMTime() for node in nodes], [slicer.util.arrayFromVolume(node).tobytes() for node in scans]

    expected = get_state()
    register(*scans, carry=nodes[2:])
    assert get_state() == expected


def test_optional_outputs_are_absent_by_default(scans):
    result = register(*scans)
    assert not any(getattr(result, role) for role in ("translated", "phi_o", "phi_s", "jacobian", "fixed_organs"))


def test_synthetic_mr_is_marked_and_on_fixed_grid(scans):
    node = register(*scans, translated=True).translated
    assert "synthetic" in node.GetName() and mrml.get_volume_view(node).grid.matches(FIXED_GRID)


def test_stream_transforms_are_created_on_request(scans):
    result = register(*scans, streams=True)
    for node in (result.phi_o, result.phi_s):
        assert transform_between(None, node, POINTS) == pytest.approx(fixed_to_moving(POINTS), abs=0.02)


@pytest.mark.parametrize(("role", "expected"), [("jacobian", 1), ("estimated_error", ESTIMATED_ERROR_MM)])
def test_map_holds_known_value(scans, role, expected):
    voxels = slicer.util.arrayFromVolume(getattr(register(*scans, jacobian=True), role))
    assert np.median(voxels) == pytest.approx(expected, abs=0.01)


def test_organ_maps_become_segmentations_marked_automatic(scans):
    result = register(*scans, organs=True)
    for node, scan in zip((result.fixed_organs, result.moving_organs), scans, strict=True):
        assert "(automatic)" in node.GetName()
        assert factories.get_segment_mask(node, "liver", scan).mean() == pytest.approx(1 / 8, rel=0.2)


def test_chosen_outputs_are_filled(scans):
    contours = add_segmentation(scans[1])
    first = register(*scans, contours)
    outputs = {role: getattr(first, role) for role in ("transform", "inverse", "volume", "segmentation")}
    contours.GetSegmentation().RemoveSegment("id9")
    second = register(*scans, contours, outputs=outputs)
    assert {role: getattr(second, role) for role in outputs} == outputs
    assert describe_segments(second.segmentation) == describe_segments(contours)


def test_chosen_output_loses_former_parent_and_dicom_attributes(scans):
    volume = add_volume(factories.make_ramp(FIXED_GRID), "output")
    volume.SetAttribute("DICOM.instanceUIDs", "1.2.3")
    factories.put_under(factories.add_linear_transform(), volume)
    register(*scans, outputs={"volume": volume})
    assert (volume.GetParentTransformNode(), volume.GetAttribute("DICOM.instanceUIDs")) == (None, None)


def test_failed_run_defers_warped_nodes_until_accepted(scans, pipeline):
    pipeline.verdict_level = "failed"
    result = register(*scans, add_segmentation(scans[1]))
    assert (result.volume, result.segmentation, result.usable) == (None, None, False)
    result.accept()
    assert result.volume and result.segmentation and result.usable and result.verdict.level == "failed"


def test_accept_failed_creates_warped_nodes(scans, pipeline):
    pipeline.verdict_level = "failed"
    assert register(*scans, accept_failed=True).volume


def test_failed_run_does_not_replace_chosen_output(scans, pipeline):
    transform = register(*scans).transform
    pipeline.verdict_level = "failed"
    register(*scans, outputs={"transform": transform})
    assert Result.of(transform).verdict.level == "good"


def test_accept_raises_without_deferred_outputs(scans, pipeline):
    pipeline.verdict_level = "failed"
    with pytest.raises(DualStreamError, match="register again"):
        Result.of(register(*scans).transform).accept()


def test_saved_table_has_no_formula_from_segment_names(scans, tmp_path):
    result = register(*scans, add_segmentation(scans[1], dict.fromkeys(["=1+1", 'a",=1+1,"\t=2'], BALLS["tumor"])))
    with open(save_node(result.table, tmp_path / "table.csv"), newline="") as file:
        rows = list(csv.reader(file))
    assert {len(row) for row in rows} == {5} and not any(cell.startswith("=") for row in rows for cell in row)
