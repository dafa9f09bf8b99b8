from dataclasses import replace

import numpy as np
import pytest

from dualstream.core.guidance import Region
from dualstream.quality.figures import PLANES, SliceSampler, render_contact_sheet, render_contours
from dualstream.quality.tg132 import RegisteredPair
from support.quality_factories import CENTER, FIXED, MOVING, SHIFT, get_true_registration, make_sphere


@pytest.fixture(scope="module")
def sampler(quality_phantom, phantom_registration):
    return SliceSampler(RegisteredPair(phantom_registration, quality_phantom.mr, quality_phantom.ct))


@pytest.mark.parametrize(("index", "expected"), [(0, "RLAP"), (1, "RLSI"), (2, "APSI")])
def test_overview_follows_the_radiological_convention(sampler, index, expected):
    view = sampler.overview[index]
    points = view.points["fixed"]
    steps = points[0, 1] - points[0, 0], points[1, 0] - points[0, 0]
    labels = "".join(("RL", "AP", "IS")[np.abs(step).argmax()][:: int(np.sign(step.sum()))] for step in steps)
    assert labels == PLANES[view.plane][2] == expected


@pytest.mark.parametrize("plane", PLANES)
def test_sample_close_up_is_centered(sampler, plane):
    points = sampler.sample_close_up(plane, CENTER, 50).points["fixed"]
    np.testing.assert_allclose(points.mean((0, 1), float), CENTER, atol=1e-3)


@pytest.mark.parametrize("index", range(3))
def test_fat_is_aligned_only_after_the_transform(sampler, index):
    images = sampler.overview[index].images
    is_fat = images["fixed"] > 0.8
    before, after = (np.mean(np.abs(ct[is_fat] - 0.2) < 0.1) for ct in (sampler.unregistered[index], images["moving"]))
    assert before < 0.7 < 0.8 < after


def test_overview_shows_offset_ct_like_hounsfield_units(sampler, quality_phantom, phantom_registration):
    offset_ct = replace(quality_phantom.ct, voxels=quality_phantom.ct.voxels + 1024)
    view = SliceSampler(RegisteredPair(phantom_registration, quality_phantom.mr, offset_ct)).overview[0]
    np.testing.assert_allclose(view.images["moving"], sampler.overview[0].images["moving"], atol=1e-3)


def test_render_contours_draws_a_moving_mask_at_its_fixed_position():
    view = SliceSampler(RegisteredPair(get_true_registration(), FIXED, MOVING)).sample_close_up(
        "coronal", CENTER + 4, 60
    )
    image = render_contours(view, [(Region(make_sphere(MOVING, CENTER + SHIFT, 20), "moving"), (255, 0, 0))])["fixed"]
    radii = np.linalg.norm(view.points["fixed"][(np.asarray(image) == (255, 0, 0)).all(-1)] - CENTER, axis=1)
    assert (radii.min(), radii.max()) == pytest.approx((20, 20), abs=2)


def test_render_contact_sheet_has_colored_edges(quality_phantom, phantom_registration):
    pixels = np.asarray(render_contact_sheet(phantom_registration, quality_phantom.mr, quality_phantom.ct), int)
    assert np.mean(pixels[..., 0] - pixels[..., 2] > 100) > 0.01
