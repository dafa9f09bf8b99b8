"""The input channels of the streams. Tensors are ``(n, c, k, j, i)``.

A step is a displacement along ``(i, j, k)`` that improves the match, from a windowed least-squares (Lucas-Kanade) fit.
"""

import torch
from torch import Tensor

from ..similarity.local_linear import fit_local_contrast
from ..tensor_ops.batched import compute_batch_gradient, resize_batch
from ..tensor_ops.filters import gaussian_blur
from .parameters import dual_stream as parameters

CHANNEL_COUNT = 48
"""Of `compute_image_features`, `compute_map_features` and `compute_state_features` together."""
INITIAL_STEP_GAINS = {18: 0.12, 21: 0.22, 35: 0.08}
"""First channels of the steps among them, and the gain with which each reaches an untrained stream's output."""


def normalize_images(
    reference: Tensor, floating: Tensor, channels: list[int], overlap: Tensor
) -> tuple[Tensor, Tensor]:
    """The two input channels of ``phi_o`` and of ``phi_s``, high-pass filtered and divided by their local contrast.

    ``phi_o`` gets the CT and the reference. For ``phi_s``, the `channels` of `floating` are fitted to the reference's
    contrast; it gets the fit's residual and the reference.
    """
    fitted = fit_local_contrast(
        reference, torch.stack([floating[:, c] for c in channels], 1), overlap, parameters.FIT_SIGMA_VOXELS
    )
    images = torch.cat([floating[:, :1], reference, parameters.RESIDUAL_GAIN * (fitted - reference)], 1)
    coverage = gaussian_blur(overlap, parameters.NORMALIZATION_SIGMA_VOXELS) + 1e-4

    def average_locally(values: Tensor) -> Tensor:
        return gaussian_blur(values * overlap, parameters.NORMALIZATION_SIGMA_VOXELS) / coverage

    details = images - average_locally(images)
    scales = overlap * (average_locally(details[:, :2].square()) + parameters.NORMALIZATION_VARIANCE).rsqrt()
    return details[:, :2] * scales, details[:, 1:].flip(1) * scales[:, 1:]


def _solve_steps(system: Tensor, ridge: float) -> Tensor:
    """Solve a symmetric 3x3 system per voxel. Axis 2 holds ``x, y, z`` and ``xx, yy, zz, xy, yz, zx``."""
    forces, diagonal, off_diagonal = system[:, :, :3], system[:, :, 3:6] + ridge, system[:, :, 6:]
    opposite, preceding = off_diagonal.roll(-1, 2), off_diagonal.roll(1, 2)
    diagonal_cofactors = diagonal.roll(1, 2) * diagonal.roll(-1, 2) - opposite.square()
    off_cofactors = opposite * preceding - off_diagonal * diagonal.roll(1, 2)

    def multiply_adjugate(own: Tensor, following: Tensor, previous: Tensor) -> Tensor:
        return diagonal_cofactors * own + off_cofactors * following + off_cofactors.roll(1, 2) * previous

    determinant = multiply_adjugate(diagonal, off_diagonal, preceding)[:, :, :1].clamp(min=ridge**3)
    return multiply_adjugate(forces, forces.roll(-1, 2), forces.roll(1, 2)) / determinant


def compute_image_features(images: Tensor, overlap: Tensor) -> Tensor:
    """Linearise the local correlation of each floating image with the reference.

    Args:
        images: The reference and then one warped floating image per stream, at twice the resolution of `overlap`.
        overlap: 1 where both scans have data.

    Returns:
        ``(n, stream_count, 24, k, j, i)`` on the grid of `overlap`.
    """
    shape = overlap.shape[2:]
    detail = images - gaussian_blur(images, parameters.HIGH_PASS_SIGMA_VOXELS)
    gradients = compute_batch_gradient(detail)
    reference, floating, reference_gradient = detail[:, :1], detail[:, 1:], gradients[:, :1]
    # The antisymmetric form is 0 for aligned images of any contrast.
    forces = torch.addcmul(reference[:, :, None] * gradients[:, 1:], floating[:, :, None], reference_gradient, value=-1)
    outer_products = (reference_gradient.square(), reference_gradient * reference_gradient.roll(-1, 2))
    forces, structure = resize_batch(forces, shape), torch.cat([resize_batch(p, shape) for p in outer_products], 2)
    energies = resize_batch(detail.square(), shape) + parameters.NOISE_VARIANCE
    variances = gaussian_blur(energies, parameters.WINDOW_SIGMA_VOXELS)[:, :, None]
    covariances = gaussian_blur(resize_batch(reference * floating, shape), parameters.WINDOW_SIGMA_VOXELS)[:, :, None]

    normalizer = (variances[:, :1] * variances[:, 1:]).rsqrt()
    correlation, signed_forces = covariances * normalizer, forces * (normalizer / 2)
    weight = correlation * overlap[:, None] / (1.15 - correlation.square())
    system = torch.cat([signed_forces * weight, structure * (weight * correlation / variances[:, :1])], 2)
    steps = [
        _solve_steps(gaussian_blur(system, sigma), ridge).clamp_(-3, 3)
        for sigma, ridge in parameters.LUCAS_KANADE_WINDOWS
    ]
    # Edge strength has no sign and no zero crossings, so its capture range is larger than the correlation's.
    edges = (energies / gaussian_blur(energies, 2.0)).sqrt()
    edge_differences = (edges[:, :1] - edges[:, 1:])[:, :, None]
    edge_gradients = compute_batch_gradient(edges)
    edge_forces = gaussian_blur(edge_differences * (edge_gradients[:, :1] + edge_gradients[:, 1:]), 1.0)
    intensities, contrasts = 3 * resize_batch(images, shape)[:, :, None] - 1, variances.log() / 2 + 3.5
    features = [intensities[:, :1].expand_as(correlation), intensities[:, 1:], 2 * correlation, 3 * edge_differences]
    features += [contrasts[:, :1].expand_as(correlation), contrasts[:, 1:], 5 * signed_forces, 15 * edge_forces]
    features += [4 * system[:, :, :3], 2 * system[:, :, 3:6], *(1.5 * step for step in steps)]
    return torch.cat(features, 2) * overlap[:, None]


def compute_map_features(reference_maps: Tensor, floating_maps: Tensor, overlap: Tensor) -> Tensor:
    """14 channels from the four organ maps and the cavity map of both scans."""
    differences = (reference_maps - floating_maps) * overlap
    gradients = compute_batch_gradient((reference_maps + floating_maps) / 2) * overlap[:, None]
    system = torch.cat([(gradients * differences[:, :, None]).sum(1), gradients.square().sum((1, 2))[:, None]], 1)
    steps = []
    for sigma, ridge in parameters.MAP_WINDOWS:
        forces, trace = gaussian_blur(system, sigma).split([3, 1], 1)
        steps.append((3 * forces / (trace + ridge)).clamp_(-8, 8))
    organs, cavity = reference_maps[:, :-1].sum(1, keepdim=True), reference_maps[:, -1:]
    return torch.cat([overlap, organs * overlap, cavity, 3 * differences, *steps], 1)


def compute_state_features(layers_mm: Tensor, spacing_mm: float) -> Tensor:
    """10 channels: the roughness of the wall's and the cavity's displacement, the slip, and the voxel spacing."""
    roughness = (layers_mm - gaussian_blur(layers_mm, 1.5)) * (8 / spacing_mm)
    slip = (layers_mm[:, 3:] - layers_mm[:, :3]) / 10
    return torch.cat([roughness, slip, torch.full_like(slip[:, :1], (spacing_mm - 10) / 5)], 1)
