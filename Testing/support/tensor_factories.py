"""Tensor images, displacements and preprocessed scans for tests."""

import numpy as np
import torch
import torch.nn.functional as F

from dualstream.registration.organ_segmentation import segment_organs
from dualstream.registration.organ_weights import compute_organ_weights
from dualstream.registration.preprocessing.scan import preprocess_scan
from dualstream.registration.scan_pair import ScanPair
from dualstream.tensor_ops.image import TensorImage

CPU = torch.device("cpu")
RAMP_GRADIENT = np.array([0.3, -0.2, 0.5])


def make_ramp(grid):
    return TensorImage(torch.tensor((grid.points() - grid.centre) @ RAMP_GRADIENT).float()[None], grid)


def make_noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def make_smooth_displacement(grid, amplitude_mm, node_count=3, seed=0):
    nodes = make_noise(1, 3, *[node_count] * 3, seed=seed)
    return TensorImage(amplitude_mm * F.interpolate(nodes, grid.shape, mode="trilinear", align_corners=True)[0], grid)


def make_sliding_displacement(grid, slip_mm):
    """A smooth displacement, in which a cylinder along ``k`` also slides along its axis within about two voxels."""
    j, i = (np.arange(size) - (size - 1) / 2 for size in grid.shape[1:])
    depth = min(grid.shape[1:]) / 3 - np.hypot(j[:, None], i)
    displacement = make_smooth_displacement(grid, 1.5)
    displacement.data[2] += slip_mm * torch.tensor(2 * depth).sigmoid()
    return displacement


@torch.no_grad()
def segment_volume(volume, network):
    return segment_organs(preprocess_scan(volume, CPU), network)


def make_pair(reference, floating):
    return ScanPair(reference, floating, compute_organ_weights(reference, floating))
