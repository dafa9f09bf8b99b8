"""Contrast-invariant features for rigid and affine alignment.

The channels are: five of the normalized, traceless structure tensor, in the frame of the grid's axes; the body's
outline; any organ maps; and last a voxel weight. Unlike MIND, the tensor rotates exactly, by a 5x5 matrix, so one
computation serves every rotation and reflection.
"""

import numpy as np
import torch
from torch import Tensor

from ..core.grid import Grid
from ..tensor_ops.filters import compute_gradient, gaussian_blur, get_constant
from ..tensor_ops.image import TensorImage, get_grid_points
from .parameters import alignment as parameters
from .parameters.preprocessing import COARSE_SPACING_MM, MIN_VALID_FRACTION
from .preprocessing.scan import PreprocessedScan
from .scan_pair import compute_inside_weight

TENSOR, ORGANS = slice(0, 5), slice(6, None)
"""Channel ranges, once the weight is removed."""
_UNNORMALIZED_BASIS = np.array(
    [
        [1, 0, 0, 0, -1, 0, 0, 0, 0],
        [1, 0, 0, 0, 1, 0, 0, 0, -2],
        [0, 1, 0, 1, 0, 0, 0, 0, 0],
        [0, 0, 1, 0, 0, 0, 1, 0, 0],
        [0, 0, 0, 0, 0, 1, 0, 1, 0],
    ]
)
TENSOR_BASIS = _UNNORMALIZED_BASIS / np.linalg.norm(_UNNORMALIZED_BASIS, axis=1, keepdims=True)
"""An orthonormal basis of the traceless symmetric 3x3 matrices, flattened."""


def compute_structure_tensor(image: Tensor, spacing: np.ndarray) -> Tensor:
    """Return ``(5, k, j, i)``: the edge orientation of ``image`` ``(1, k, j, i)``, which is 0 where it is flat."""
    gradient = compute_gradient(image[0], spacing / spacing.min())
    projection = get_constant(np.vstack([TENSOR_BASIS, np.eye(3).ravel()]), image.device)
    products = torch.tensordot(projection, (gradient[:, None] * gradient).flatten(0, 1), 1)
    tensor, trace = gaussian_blur(products, parameters.PATCH_SIGMA * spacing.min() / spacing).split(5)
    return tensor / (trace + parameters.GRADIENT_NOISE**2)


def rotate_features(features: Tensor, rotations: Tensor) -> Tensor:
    """Rotate the tensor channels of ``features`` ``(n, channels, voxels)`` by ``rotations`` ``(n, 3, 3)``."""
    basis = get_constant(TENSOR_BASIS, features.device)
    kronecker = (rotations[:, :, None, :, None] * rotations[:, None, :, None, :]).reshape(-1, 9, 9)
    return torch.cat([basis @ kronecker @ basis.T @ features[:, TENSOR], features[:, TENSOR.stop :]], 1)


def compute_features(
    scan: PreprocessedScan, grid: Grid, organ_amplitudes: Tensor | None, weight_mask: TensorImage | None
) -> TensorImage:
    """Return the features of ``scan`` on ``grid``, with organ channels unless ``organ_amplitudes`` is ``None``."""
    is_coarse = grid.spacing.min() > COARSE_SPACING_MM
    masked = scan.coarse if grid.spacing.min() > scan.grid.spacing.min() else scan
    channels = [masked.body, masked.fov_mask]
    if organ_amplitudes is not None and masked.organs is not None:
        channels.append(masked.organs * organ_amplitudes.view(-1, 1, 1, 1))
    masks = _downsample_nearby(TensorImage(torch.cat(channels), masked.grid), grid)
    body, weight = masks[:1], (masks[1:2] > MIN_VALID_FRACTION).float()
    if not grid.with_shape(scan.grid.shape).matches(scan.grid):
        weight *= compute_inside_weight(
            scan.grid, get_grid_points(grid, scan.device), scan.grid.get_voxel_extent(grid) / 2
        )
    support = (gaussian_blur(body, parameters.BODY_MARGIN_SIGMA) > parameters.BODY_MARGIN_THRESHOLD) * weight
    tensor = compute_structure_tensor(
        _downsample_nearby((scan.coarse if is_coarse else scan).source, grid), grid.spacing
    )
    # The mean orientation says only that slices are thick and that bodies are long.
    tensor -= (tensor.flatten(1) @ support.flatten() / support.sum().clamp(min=1)).view(-1, 1, 1, 1)
    outline = parameters.OUTLINE_AMPLITUDE * (body - gaussian_blur(body, parameters.OUTLINE_SIGMA))
    if weight_mask is not None:
        weight = weight * weight_mask.resample(grid)
    return TensorImage(torch.cat([tensor * support, outline, masks[2:], weight]), grid)


def _downsample_nearby(image: TensorImage, grid: Grid) -> Tensor:
    return image.get_subgrid(*image.grid.get_index_box(grid.get_corners(), grid.spacing.max())).downsample(grid)
