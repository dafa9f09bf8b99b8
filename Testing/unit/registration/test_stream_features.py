import pytest
import torch

from dualstream.registration.stream_features import compute_image_features, compute_map_features
from support.training import make_texture

SHAPE = (24, 28, 32)
WIDE_STEP_CHANNELS, STEP_SCALE = slice(21, 24), 1.5


def estimate_step(reference, floating):
    overlap = torch.ones(1, 1, *(size // 2 for size in SHAPE))
    features = compute_image_features(torch.cat([reference, floating], 1), overlap)
    return features[0, 0, WIDE_STEP_CHANNELS, 3:-3, 3:-3, 3:-3].mean((1, 2, 3)) / STEP_SCALE


@pytest.mark.parametrize("gain", [1.0, -0.7])
def test_compute_image_features_recovers_shift_under_any_linear_contrast(gain):
    shift = (0.4, -0.3, 0.2)
    step = estimate_step(make_texture(SHAPE, shift_voxels=shift), 0.8 + gain * make_texture(SHAPE))
    assert step.tolist() == pytest.approx(shift, abs=0.1)


def test_compute_image_features_gives_no_step_for_aligned_images():
    assert estimate_step(make_texture(SHAPE), 1 - make_texture(SHAPE)).abs().max() < 1e-3


def test_compute_map_features_points_towards_floating_organ():
    reference = torch.zeros(1, 5, 12, 12, 12)
    reference[:, 0, 4:8, 4:8, 4:8] = 1
    steps = compute_map_features(reference, reference.roll(1, 3), torch.ones(1, 1, 12, 12, 12))[0, -3:, 6, 6, 6]
    assert steps[1] > 5 * steps[[0, 2]].abs().max()
