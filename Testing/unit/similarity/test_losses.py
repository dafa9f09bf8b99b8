import numpy as np
import pytest
import torch

from dualstream.similarity import losses
from support.training import make_texture


def test_compute_ssim_equals_scikit_image():
    metrics = pytest.importorskip("skimage.metrics", reason="scikit-image has no build for this Python")
    rng = np.random.default_rng(0)
    first = rng.random((14, 15, 16))
    second = (first + rng.normal(0, 0.2, first.shape)).clip(0, 1)
    actual = losses.compute_ssim(torch.tensor(first).float(), torch.tensor(second).float())[3:-3, 3:-3, 3:-3].mean()
    expected = metrics.structural_similarity(first, second, data_range=1, use_sample_covariance=False)
    assert actual == pytest.approx(expected, abs=1e-5)


def test_compute_local_ncc_is_near_minus_one_for_reversed_contrast():
    image = 4 * make_texture((12, 12, 12))
    assert losses.compute_local_ncc(image, 3 - image, (6, 6, 6)).mean() < -0.95


def test_compute_mind_loss_ignores_contrast():
    image = make_texture((1, 20, 20))[0]
    assert losses.compute_mind_loss(1 - image, image) < 1e-4


def test_compute_mind_loss_detects_shift():
    image = make_texture((1, 20, 20))[0]
    assert losses.compute_mind_loss(image.roll(3, -1), image) > 0.1


def test_compute_smoothness_loss_is_mean_squared_slope():
    displacement = torch.zeros(1, 3, 4, 5, 6)
    displacement[:, 0] = 2 * torch.arange(6)
    assert losses.compute_smoothness_loss(displacement).item() == pytest.approx(4 / 9)


@pytest.mark.parametrize(("slope", "expected"), [(-0.5, 0), (-1.5, losses.MIN_JACOBIAN + 0.5)])
def test_compute_fold_penalty_is_shortfall_of_determinant(slope, expected):
    displacement = torch.zeros(1, 3, 4, 5, 6)
    displacement[:, 0] = slope * torch.arange(6)
    assert losses.compute_fold_penalty(displacement).item() == pytest.approx(expected)


def test_compute_lsgan_loss_is_mean_squared_error():
    assert losses.compute_lsgan_loss(torch.tensor([0.0, 0.5]), 1) == pytest.approx(0.625)


def test_compute_soft_dice_of_masks_equals_dice():
    first, second = torch.tensor([[1.0, 1, 1, 0]]), torch.tensor([[0.0, 1, 1, 1]])
    assert losses.compute_soft_dice(first, second, smoothing=0) == pytest.approx(2 / 3)
