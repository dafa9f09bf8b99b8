import numpy as np
import pytest
import torch

from dualstream.similarity.losses import compute_fold_penalty
from dualstream.training import simulation
from dualstream.training.augmentation import simulate_thick_slices
from dualstream.training.sampling import get_crop_offsets

SHAPE, SPACING_MM, CAVITY_RADIUS_MM = (24, 36, 40), 8.0, 100.0


@pytest.fixture
def rng():
    torch.manual_seed(0)
    return np.random.default_rng(0)


def simulate_cylinder_motion(rng, cavity_radius_mm=CAVITY_RADIUS_MM):
    offsets = get_crop_offsets(SHAPE, torch.device("cpu"), SPACING_MM).expand(12, 3, *SHAPE)
    radius = offsets[:, :2].norm(dim=1, keepdim=True)
    masks = torch.cat([radius < cavity_radius_mm, radius < 135], 1).float()
    return radius[0, 0], *simulation.simulate_motion(offsets, SPACING_MM, masks, rng)


def test_simulate_motion_does_not_fold_wall(rng):
    assert compute_fold_penalty(simulate_cylinder_motion(rng)[1] / SPACING_MM).max() < 1e-3


def test_simulate_motion_slides_along_interface(rng):
    radius, _, slip = simulate_cylinder_motion(rng)
    at_interface = slip[:, :, (radius - CAVITY_RADIUS_MM).abs() < 4].abs().mean((0, 2))
    assert at_interface[2] > 3 * at_interface[:2].max() > 0


def test_simulate_motion_has_no_slip_without_cavity(rng):
    assert not simulate_cylinder_motion(rng, 0)[2].any()


def test_simulate_mr_keeps_structure_in_position(rng):
    offsets = get_crop_offsets((20, 20, 20), torch.device("cpu")).expand(6, 3, 20, 20, 20)
    centre = torch.tensor([6.0, -9, 3]).view(3, 1, 1, 1)
    ball = (offsets - centre).norm(dim=1, keepdim=True) < 14
    tissues = torch.cat([torch.zeros(6, 2, 20, 20, 20), ~ball], 1)
    weights = simulation.simulate_mr(0.5 * ball, ball.long(), tissues, rng) > 0.05
    assert ((offsets * weights).sum((0, 2, 3, 4)) / weights.sum()).tolist() == pytest.approx([6, -9, 3], abs=0.5)


@pytest.mark.parametrize("thickness_mm", [0, 3, 5.5, 9])
def test_simulate_thick_slices_does_not_shift_image(rng, thickness_mm):
    ramp = torch.arange(30.0).view(1, 1, 30, 1, 1)
    assert (simulate_thick_slices(ramp, np.array([thickness_mm]), rng) - ramp)[0, 0, 6:-6].abs().max() < 0.1
