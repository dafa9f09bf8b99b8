"""Refinement on a textured cylinder whose core slides along its axis inside a still wall."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from dualstream.core.grid import Grid
from dualstream.registration.instance_optimization import interpolate_weights, refine_transform
from dualstream.registration.outline import compute_outline_reliability, shows_air
from dualstream.registration.output_fields import finalize_transform
from dualstream.registration.parameters.refinement import LEVELS
from dualstream.registration.preprocessing.scan import preprocess_normalized
from dualstream.registration.scan_pair import ScanPair
from dualstream.registration.sliding import SlidingInterface, estimate_cavity_logit
from dualstream.tensor_ops.filters import gaussian_blur
from dualstream.tensor_ops.image import TensorImage, get_grid_points
from dualstream.tensor_ops.transform import DeformableTransform
from support.factories import make_rotation_matrix
from support.tensor_factories import CPU, make_noise

GRID = Grid.from_parts((32, 60, 68), (4.0, 4.0, 5.0), (-300, 120, 700), make_rotation_matrix((4, -6, 8)))
SLIP_MM = 15.0
OFFSETS = (get_grid_points(GRID, CPU) - torch.tensor(GRID.centre).float()) @ torch.tensor(GRID.direction).float()
X, Y, Z = OFFSETS.unbind(-1)
RADIUS = torch.hypot(X / 1.15, Y)
IS_SPINE = (Y > 8) & (X.abs() < 18 + 0.45 * Y)
IS_CAVITY = (RADIUS < 80) & ~IS_SPINE


def make_scan(slip_slices, modality):
    texture = (0.45 + 0.9 * gaussian_blur(make_noise(1, *GRID.shape), 1.0)).clamp(0.2, 0.75)
    image = torch.where(IS_CAVITY, texture.roll(slip_slices, 1), texture)
    image = torch.where(RADIUS < 108, image if modality == "ct" else 1 - image, -0.25 * (modality == "ct"))
    scan = preprocess_normalized(TensorImage(image, GRID), modality)
    quadrants = [(X < 0) & (Y < 0), (X < 0) & (Y >= 0), (X >= 0) & (Y >= 0), (X >= 0) & (Y < 0)]
    organs = torch.stack([quadrant & IS_CAVITY & ((Z - 5 * slip_slices).abs() < 45) for quadrant in quadrants])
    return replace(scan, organs=TensorImage(organs.float(), GRID).resample(scan.grid))


def refine_pair(slip_slices):
    pair = ScanPair(make_scan(0, "mr"), make_scan(slip_slices, "ct"), torch.ones(4))
    # As after the affine stage, the organs are aligned and the wall is off by the slip.
    matrix = np.eye(4)
    matrix[:3, 3] = 5 * slip_slices * GRID.direction[:, 2]
    with torch.no_grad():
        return pair, finalize_transform(refine_transform(pair, DeformableTransform.from_matrix(matrix, GRID, CPU), 0))


def measure_error(transform, mask, slip_mm):
    expected = get_grid_points(GRID, CPU) + torch.tensor(slip_mm * GRID.direction[:, 2]).float()
    return float((transform.transform_grid(GRID) - expected).norm(dim=-1)[mask & (Z.abs() < 45)].mean())


@pytest.fixture(scope="module")
def sliding_result():
    return refine_pair(3)


@pytest.mark.parametrize(
    ("mask", "slip_mm"),
    [
        (IS_CAVITY & (RADIUS < 72) & (Y < 0), SLIP_MM),
        ((RADIUS > 88) & (RADIUS < 104), 0),
        ((Y > 25) & (Y < 90) & (X.abs() < 15), 0),
    ],
    ids=["viscera", "wall", "spine"],
)
def test_refine_transform_recovers_both_sides_of_sliding_interface(sliding_result, mask, slip_mm):
    assert measure_error(sliding_result[1], mask, slip_mm) < 1.0


def test_refine_transform_keeps_sliding_in_correction(sliding_result):
    pair, transform = sliding_result
    with torch.no_grad():
        corrected = refine_transform(pair, transform, 0, is_correction=True)
    change = (corrected.transform_grid(GRID) - transform.transform_grid(GRID)).norm(dim=-1)
    assert change[RADIUS < 104].mean() < 0.5


def test_refine_transform_keeps_layers_whose_slip_shrinks_in_first_level(monkeypatch):
    slips_mm = iter([SLIP_MM, 0.0])
    monkeypatch.setattr(SlidingInterface, "measure_slip", lambda *_: next(slips_mm))
    assert measure_error(refine_pair(3)[1], ~IS_CAVITY & (RADIUS > 88) & (RADIUS < 100), 0) < 1.5


def test_estimate_cavity_logit_excludes_bone():
    scan = make_scan(0, "mr")
    k, j, i = (size // 2 for size in scan.grid.shape)
    bone = torch.zeros_like(scan.body)
    bone[..., j - 12 : j - 6, i - 3 : i + 3] = 1
    scan = replace(scan, organs=scan.organs * (1 - bone), cavity=scan.body, bone=bone)
    logit = estimate_cavity_logit(scan, scan.grid)[0, k, j - 9]
    assert logit[i] < -4 and logit[i + 10] > 0


def test_refine_transform_keeps_aligned_pair_in_place():
    assert measure_error(refine_pair(0)[1], RADIUS < 104, 0) < 0.5


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(("mismatch", "name"), [(0, "intra_subject"), (0.9999, "inter_subject")])
def test_interpolate_weights_is_continuous_up_to_its_ends(level, mismatch, name):
    assert interpolate_weights(level, mismatch) == pytest.approx(getattr(level, name), rel=0.01)


def test_compute_outline_reliability_is_zero_for_dark_skin():
    scan = make_scan(0, "mr")
    assert compute_outline_reliability(replace(scan, image=0.2 * scan.image), scan.grid).max() == 0


def test_shows_air_is_false_for_clipped_ct():
    scan = make_scan(0, "ct")
    assert not shows_air(replace(scan, source=TensorImage(scan.source.data.clamp(min=0), scan.source.grid)))


@pytest.mark.parametrize(("error_mm", "expected_error_mm"), [(2.0, 2.0), (SLIP_MM, 0.0)])
def test_initialize_layers_keeps_given_wall_only_near_search_result(error_mm, expected_error_mm):
    pair = ScanPair(make_scan(0, "mr"), make_scan(3, "ct"), torch.ones(4))
    start = torch.zeros(6, 4, 4, 4)
    start[5] = error_mm
    interface = SlidingInterface(pair.reference, GRID, np.eye(4))
    layers = interface.initialize_layers(pair, TensorImage(start, GRID.with_shape((4, 4, 4))))
    assert float(layers.data[5].mean()) == pytest.approx(expected_error_mm, abs=0.01)
