"""The training losses, as pure functions. Batches are ``(n, c, k, j, i)``."""

import torch
from torch import Tensor

from ..tensor_ops.batched import compute_batch_gradient, resize_batch
from ..tensor_ops.filters import box_blur, gaussian_blur
from .mind import compute_mind_ssc, compute_slice_mind

SSIM_CONSTANTS = (0.01**2, 0.03**2)
NCC_SIGMA_VOXELS, NCC_NOISE_VARIANCE = 1.2, 1e-4
MIND_DISTANCE_SCALE = 0.7
"""Brings the squared difference of MIND-SSC to the range of 1 - SSIM."""
MIN_JACOBIAN = 0.3
"""`compute_fold_penalty` starts below this determinant."""


def compute_ssim(
    first: Tensor,
    second: Tensor,
    radius: tuple[int, int, int] = (3, 3, 3),
    constants: tuple[float, float] = SSIM_CONSTANTS,
) -> Tensor:
    """The structural similarity at each voxel, over a box of `radius` voxels, for intensities from 0 to 1."""
    moments = box_blur(torch.stack([first, second, first * first + second * second, first * second]), radius)
    mean_first, mean_second, squares, product = moments
    mean_squares, mean_product = mean_first**2 + mean_second**2, mean_first * mean_second
    c1, c2 = constants
    luminance = (2 * mean_product + c1) / (mean_squares + c1)
    return luminance * (2 * (product - mean_product) + c2) / (squares - mean_squares + c2)


def compute_local_ncc(reference: Tensor, floating: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The local correlation of high-pass filtered batches, for each channel of `floating`, on a grid of `shape`."""
    first, second = (image - gaussian_blur(image, NCC_SIGMA_VOXELS) for image in (reference, floating))
    covariance, first_variance, second_variance = (
        gaussian_blur(resize_batch(product, shape), NCC_SIGMA_VOXELS)
        for product in (first * second, first**2, second**2)
    )
    return covariance * ((first_variance + NCC_NOISE_VARIANCE) * (second_variance + NCC_NOISE_VARIANCE)).rsqrt()


def compute_mind_distance(first: Tensor, second: Tensor) -> Tensor:
    """The scaled mean squared difference of the MIND-SSC of two one-channel batches, at each voxel."""
    differences = [compute_mind_ssc(a) - compute_mind_ssc(b) for a, b in zip(first, second, strict=True)]
    return MIND_DISTANCE_SCALE * torch.stack(differences).square().mean(1, keepdim=True)


def compute_smoothness_loss(displacement_voxels: Tensor) -> Tensor:
    """Per sample, the mean squared difference between neighbouring components, averaged over the three axes."""
    means = [displacement_voxels.diff(dim=axis).square().mean((1, 2, 3, 4)) for axis in (2, 3, 4)]
    return torch.stack(means).mean(0)


def compute_fold_penalty(displacement_voxels: Tensor) -> Tensor:
    """Per sample, the mean shortfall of the Jacobian determinant from `MIN_JACOBIAN`."""
    identity = torch.eye(3, device=displacement_voxels.device)[..., None, None, None]
    x, y, z = (compute_batch_gradient(displacement_voxels) + identity).unbind(1)
    return (MIN_JACOBIAN - (x * torch.linalg.cross(y, z, dim=1)).sum(1)).relu().mean((1, 2, 3))


def compute_mind_loss(translated: Tensor, original: Tensor) -> Tensor:
    """The mean absolute difference of the MIND of slices ``(n, 1, j, i)``."""
    return (compute_slice_mind(translated) - compute_slice_mind(original)).abs().mean()


def compute_lsgan_loss(scores: Tensor, target: float) -> Tensor:
    """The least-squares adversarial loss of a discriminator's `scores`; `target` is 1 for real and 0 for fake."""
    return (scores - target).square().mean()


def compute_soft_dice(first: Tensor, second: Tensor, smoothing: float = 1.0) -> Tensor:
    """Dice of probability maps ``(maps, ...)``, per map. `smoothing` voxels make two empty maps agree."""
    first, second = first.flatten(1), second.flatten(1)
    return (2 * (first * second).sum(1) + smoothing) / (first.square().sum(1) + second.square().sum(1) + smoothing)
