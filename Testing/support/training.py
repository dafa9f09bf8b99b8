"""Small inputs for the tests of training and of the networks."""

from pathlib import Path

import numpy as np
import torch

STORED_DIRECTORY = Path(__file__).parents[1] / "unit" / "data" / "training"
"""Weights (format 2), checkpoints and a prepared set that release 0.2.0 wrote, from a phantom scaled to 35%."""


def make_sine_tensor(*shape):
    return torch.arange(float(np.prod(shape))).sin().view(shape)


def make_texture(shape, seed=0, shift_voxels=(0, 0, 0)):
    """A smooth random image ``(1, 1, *shape)`` around 0.5, evaluated exactly at each voxel plus `shift_voxels`."""
    rng = np.random.default_rng(seed)
    points = np.moveaxis(np.indices(shape)[::-1], 0, -1) + np.asarray(shift_voxels)
    waves = np.sin(points @ rng.normal(0, 0.35, (3, 24)) + rng.uniform(0, 2 * np.pi, 24))
    return torch.tensor(0.5 + 0.03 * waves.sum(-1), dtype=torch.float32)[None, None]
