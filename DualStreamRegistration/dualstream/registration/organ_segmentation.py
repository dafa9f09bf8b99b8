"""Runs the organ network on a scan."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.grid import Grid
from ..networks.layers import to_channels_last
from ..networks.organ_unet import ORGAN_COUNT, VOXEL_SPACING_MM, OrganUNet
from ..tensor_ops.device import use_mixed_precision
from ..tensor_ops.filters import gaussian_blur
from ..tensor_ops.image import TensorImage
from .parameters import organ_segmentation as parameters
from .preprocessing.scan import PreprocessedScan


def predict_probabilities(network: OrganUNet, image: Tensor) -> Tensor:
    """Map ``(1, k, j, i)`` at 3 mm to the probabilities of the organs and, if the network has them, cavity and bone."""
    k, j, i = image.shape[1:]
    with use_mixed_precision(image.device):
        logits = network(to_channels_last(F.pad(image.clamp(min=0), (0, i % 2, 0, j % 2, 0, k % 2))[None]))[0]
    maps = logits[:, :k, :j, :i].float().contiguous()
    maps[: 1 + ORGAN_COUNT] = maps[: 1 + ORGAN_COUNT].softmax(0)
    maps[1 + ORGAN_COUNT :].sigmoid_()
    return maps[1:]


def keep_main_components(organs: TensorImage) -> Tensor:
    """Keep, of each organ's probabilities, the connected component that holds its densest region."""
    grid = organs.grid.with_spacing(parameters.COMPONENT_SPACING_MM)
    coarse = organs.downsample(grid)
    # All four organs lie near the liver's level, unlike a bladder or a heart that resembles one.
    liver_areas = coarse[0].sum((1, 2))
    levels_mm = torch.arange(grid.shape[0], device=coarse.device) * float(grid.spacing[2])
    distances = (levels_mm - liver_areas @ levels_mm / (liver_areas.sum() + 1e-3)) / parameters.LIVER_DISTANCE_MM
    density = gaussian_blur(coarse, 2.0) * torch.exp(-distances.square())[:, None, None]
    component = (density >= density.amax((1, 2, 3), keepdim=True)).float()
    support = coarse > parameters.COMPONENT_MIN_PROBABILITY
    for _ in range(parameters.COMPONENT_ITERATIONS):
        component = (gaussian_blur(component, 0.6) > 1e-3).float() * support
    dilated = (gaussian_blur(component, 0.8) * 20).clamp(max=1)
    return organs.data * TensorImage(dilated, grid).resample(organs.grid)


def compute_mean_probability(organs: Tensor) -> Tensor:
    """Per organ, the self-weighted mean probability: near 1 for a sharp map, near 0 for a faint or empty one."""
    flat = organs.flatten(1)
    return torch.linalg.vecdot(flat, flat) / (flat.sum(1) + parameters.MIN_ORGAN_VOXELS)


def segment_organs(scan: PreprocessedScan, network: OrganUNet) -> PreprocessedScan:
    """Return `scan` with its ``organs`` and, if the network predicts them, its ``cavity`` and ``bone``."""
    image = scan.image * scan.fov_mask
    maps = predict_probabilities(network, image)
    low, high = np.cos(np.radians(parameters.OBLIQUE_DEGREES[::-1]))
    if low < np.diag(scan.grid.direction).min() < high:
        # Either the slices or only the header are oblique, so the more confident prediction is kept.
        grid = Grid.from_bounding_points(scan.grid.get_corners(), VOXEL_SPACING_MM)
        along_lps = predict_probabilities(network, TensorImage(image, scan.grid).resample(grid, "zeros"))
        along_lps = TensorImage(along_lps, grid).resample(scan.grid)
        scores = [compute_mean_probability(candidate[:ORGAN_COUNT]).sum() for candidate in (along_lps, maps)]
        maps = torch.where(scores[0] > scores[1], along_lps, maps)
    maps = maps * scan.fov_mask
    cavity, bone = (maps[ORGAN_COUNT:] * scan.body).split(1) if network.has_tissues else (None, None)
    return replace(
        scan, organs=keep_main_components(TensorImage(maps[:ORGAN_COUNT], scan.grid)), cavity=cavity, bone=bone
    )
