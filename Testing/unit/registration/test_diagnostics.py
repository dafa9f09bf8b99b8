from dataclasses import replace

import numpy as np
import pytest
import torch

from dualstream.core.affine import apply_matrix, make_matrix
from dualstream.core.field import Field
from dualstream.core.grid import Grid
from dualstream.registration.block_matching import compute_organ_shift_gain
from dualstream.registration.diagnostics import compute_diagnostics
from dualstream.registration.initialization import load_initial_transform
from dualstream.registration.output_fields import invert_transform
from dualstream.registration.parameters.verdict import RULES
from dualstream.registration.warped_pair import WarpedPair, _estimate_noise
from dualstream.tensor_ops.transform import DeformableTransform
from support import perturbations
from support.tensor_factories import CPU, make_noise, make_pair, segment_volume


@pytest.fixture(scope="module")
def true_transform(coarse_phantom, coarse_pair):
    grid = Grid.from_bounding_points(coarse_phantom.mr.grid.get_corners(), 6.0, 12)
    field = Field(coarse_phantom.mr_to_ct(grid.points()) - grid.points(), grid)
    return load_initial_transform(field, coarse_pair.reference)


def assess_pair(pair, transform):
    return compute_diagnostics(pair, transform, invert_transform(transform), {})


def sample_error(diagnostics, points):
    return diagnostics.maps.sample_points(torch.tensor(points).float())[2].numpy()


def test_error_bound_of_true_transform_is_small(coarse_phantom, coarse_pair, true_transform):
    assert np.median(sample_error(assess_pair(coarse_pair, true_transform), coarse_phantom.mr_points)) < 4


@pytest.mark.parametrize("shift_mm", [(6, 0, 0), (0, 6, 8)])
def test_error_bound_covers_shift(coarse_phantom, coarse_pair, true_transform, shift_mm):
    shifted = replace(true_transform, matrix=make_matrix(np.eye(3), shift_mm) @ true_transform.matrix)
    bounds = sample_error(assess_pair(coarse_pair, shifted), coarse_phantom.mr_points)
    assert 1 < np.median(bounds) / np.linalg.norm(shift_mm) < 2.5


def test_error_bound_is_high_at_displaced_lesion(coarse_phantom, organ_network, true_transform):
    labels = coarse_phantom.mr_labels
    centre = labels.grid.to_world(np.argwhere(labels.voxels == 1).mean(0)[::-1])
    mr = perturbations.add_sphere(coarse_phantom.mr, centre, 11, -250)
    ct = perturbations.add_sphere(coarse_phantom.ct, coarse_phantom.mr_to_ct(centre) + np.array([15, 0, 0]), 11, -100)
    pair = make_pair(segment_volume(mr, organ_network), segment_volume(ct, organ_network))
    assert sample_error(assess_pair(pair, true_transform), centre[None])[0] > 8


@pytest.mark.parametrize(
    ("shift_mm", "contrast", "is_organ", "is_reported"),
    [
        (15, 0.2, True, True),
        (15, -0.2, True, True),
        (0, 0.2, True, False),
        (15, 0, True, False),
        (15, 0.2, False, False),
    ],
)
def test_organ_shift_gain_is_high_only_for_displaced_lesion_in_both_scans(shift_mm, contrast, is_organ, is_reported):
    grid = Grid.from_parts((24, 24, 24), 5.0)
    ones, organs, images = torch.ones(grid.shape), torch.zeros(2, 4, *grid.shape), 0.02 * make_noise(2, *grid.shape)
    organs[:, 0] = is_organ
    for image, offset, value in zip(images, (0, shift_mm), (0.2, contrast), strict=True):
        image[np.linalg.norm(grid.points() - grid.centre - (offset, 0, 0), axis=-1) < 10] += value
    gain = compute_organ_shift_gain(WarpedPair(grid, None, images, None, organs, ones, ones, ones, None, True))
    assert (gain > next(rule.limit for rule in RULES if rule.measure == "organ_shift_gain")) == is_reported


@pytest.mark.parametrize("noise_sd", [0.02, 0.12])
def test_estimate_noise_ignores_air_and_edges(noise_sd):
    image = torch.zeros(1, 20, 60, 80)
    image[..., 20:70] = 0.7 + noise_sd * make_noise(1, 20, 60, 50)
    assert _estimate_noise(image) == pytest.approx(noise_sd, rel=0.12)


def test_doubtful_points_avoid_couch(coarse_pair):
    """The couch is 30 mm thick, so it is in the body mask, and it matches nothing in the other scan."""
    scan = coarse_pair.floating
    image, body = scan.image.clone(), scan.body.clone()
    image[:, :, -10:], body[:, :, -10:], body[:, :, -14:-10] = torch.rand_like(image[:, :, -10:]), 1, 0
    with_couch = replace(scan, image=image, body=body)
    pair = make_pair(with_couch, replace(scan, body=body))
    points = assess_pair(pair, DeformableTransform.from_matrix(np.eye(4), scan.grid, CPU)).doubtful_points.numpy()
    assert apply_matrix(scan.grid.world_to_index, points)[:, 1].max() < scan.grid.shape[1] - 10


def test_truncated_liver_keeps_equal_volumes(coarse_phantom, coarse_pair, organ_network, true_transform):
    labels = coarse_phantom.ct_labels
    top = np.percentile(labels.grid.points()[labels.voxels == 1][:, 2], 80)
    ct = perturbations.crop_to_box(coarse_phantom.ct, (-999, -999, -999), (999, 999, top))
    pair = make_pair(coarse_pair.reference, segment_volume(ct, organ_network))
    reference_ml, floating_ml = assess_pair(pair, true_transform).organ_volumes_ml["liver"]
    assert floating_ml == pytest.approx(reference_ml, rel=0.15)
