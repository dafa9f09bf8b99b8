"""Each review mode, in a view that Slicer's own slice logic renders."""

import numpy as np
import pytest
import slicer

from dualstream.core.affine import make_matrix
from dualstream.core.volume import Volume
from dualstream.errors import InputError
from DualStreamRegistrationLib import register, show_result
from DualStreamRegistrationLib.scene import mrml, slice_views
from slicer_extension import factories
from slicer_extension.factories import CENTER, MOVING_GRID
from slicer_extension.harness.rendering import SliceView
from slicer_extension.harness.workers import fixed_to_moving, moving_to_fixed

SIZE, GRAY = 96, "vtkMRMLColorTableNodeGrey"


@pytest.fixture
def render():
    view = SliceView(SIZE, SIZE)
    view.node.SetFieldOfView(64, 64, 1)
    mrml.center_slice_views(CENTER)
    yield lambda: np.asarray(view.render_image()).astype(int)
    view.close()


@pytest.fixture
def scans():
    """In these windows the fixed scan is at about 25% of full brightness, and the moving scan at 75%."""
    fixed, moving = factories.add_scans()
    mrml.set_display_range(fixed, -9500, 30500, GRAY)
    mrml.set_display_range(moving, -30000, 10000, GRAY)
    return fixed, moving


def test_color_fusion_shows_fixed_in_green_and_moving_in_magenta(scans, render):
    show_result(register(*scans), "color")
    assert render()[SIZE // 2, SIZE // 2] == pytest.approx([191, 64, 191], abs=4)


def test_color_fusion_is_black_outside_both_scans(scans, render):
    show_result(register(*scans), "color", "before")
    mrml.center_slice_views(CENTER + 500)
    assert render().max() == 0


@pytest.mark.parametrize(
    ("mode", "value", "channel"), [("error", 1.5, 2), ("error", 5, 1), ("error", 12, 0), ("confidence", 0.05, 0)]
)
def test_map_has_colors_of_legend(scans, render, mode, value, channel):
    result = register(*scans)
    slicer.util.arrayFromVolume(getattr(result, slice_views.RESULT_MODES[mode])).fill(value)
    show_result(result, mode, opacity=1)
    assert render()[SIZE // 2, SIZE // 2].argmax() == channel


def test_checkerboard_alternates_between_scans(scans, render):
    show_result(register(*scans), "checkerboard")
    levels = render()[..., 0]
    fractions = [np.mean(np.abs(levels - level) < 4) for level in (64, 191)]
    assert min(fractions) > 0.3 and sum(fractions) > 0.95


def test_grid_draws_lines_over_fixed_scan(scans, render):
    show_result(register(*scans), "grid")
    assert 0.03 < np.mean(np.abs(render() - 64).max(-1) > 10) < 0.4


def test_compare_is_colored_only_where_rigid_and_deformable_differ(scans, render, pipeline):
    mrml.set_display_range(scans[1], -60, 60, GRAY)
    differences = []
    for mappings in ((fixed_to_moving, moving_to_fixed), (lambda points: points + 5, None)):
        pipeline.fixed_to_moving, pipeline.moving_to_fixed = mappings
        show_result(register(*scans), "compare")
        pixels = render()
        differences.append(np.abs(pixels[..., 0] - pixels[..., 1]).max())
    assert differences[1] <= 3 < 6 <= differences[0]


@pytest.mark.parametrize("offset", [np.array([40.0, -300.0, 1200.0]), np.array([70.0, -70.0, 0.0])])
def test_before_shows_both_scans_when_origins_are_far_apart(scans, render, pipeline, offset):
    grid = MOVING_GRID.apply_affine(make_matrix(np.eye(3), offset))
    mrml.write_volume(Volume(slicer.util.arrayFromVolume(scans[1]).copy(), grid), scans[1])
    pipeline.fixed_to_moving, pipeline.moving_to_fixed = (lambda points: points + offset), None
    show_result(register(*scans), "color", "before")
    assert render()[SIZE // 2, SIZE // 2] == pytest.approx([191, 64, 191], abs=4)


def test_before_ignores_result_applied_to_moving_scan(scans):
    result = register(*scans)
    factories.put_under(result.transform, scans[1])
    transform = show_result(result, "blend", "before")
    assert factories.transform_between(transform, None, CENTER) == pytest.approx(CENTER)


@pytest.mark.parametrize("mode", [*slice_views.STAGE_MODES, *slice_views.RESULT_MODES])
def test_show_result_leaves_scans_and_node_list_unchanged(scans, mode):
    result = register(*scans)

    def get_state():
        displays = [(node.GetDisplayNode().GetColorNodeID(), node.GetTransformNodeID()) for node in scans]
        return displays, factories.list_user_nodes(), slicer.util.arrayFromVolume(result.volume).tobytes()

    expected = get_state()
    show_result(result, mode, "rigid")
    assert get_state() == expected


def test_remove_previews_shows_source_nodes(scans, scene):
    result = register(*scans)
    node_count = scene.GetNumberOfNodes()
    show_result(result, "color", "before")
    slice_views.remove_previews()
    assert (factories.get_view_layers(), scene.GetNumberOfNodes()) == ((*scans, 0.5), node_count)


@pytest.mark.parametrize(("stage", "expected"), [("before", [1, 0]), ("rigid", [0, 0]), ("after", [0, 1])])
def test_only_contours_of_displayed_stage_are_visible(scans, stage, expected):
    contours = factories.add_segmentation(scans[1], {"tumor": factories.BALLS["tumor"]})
    result = register(*scans, contours)
    show_result(result, "blend", stage)
    assert [node.GetDisplayNode().GetVisibility() for node in (contours, result.segmentation)] == expected


def test_show_result_rejects_unknown_mode(scans):
    with pytest.raises(InputError, match="checkerboard"):
        show_result(register(*scans), "chessboard")
