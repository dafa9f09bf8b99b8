"""The local linear intensity term: within a window, the reference is a linear function of the floating images."""

import numpy as np
import torch
from torch import Tensor

from ..tensor_ops.filters import apply_separable, cache_matrix, compute_gradient, gaussian_blur, make_gaussian_matrix
from .normal_equations import HESSIAN_ENTRIES, sum_products

WINDOW_SIGMA, MIN_WINDOW_SIGMA = 2.0, 0.5
"""Gaussian window, in units of the smallest voxel spacing; and its minimum along any axis, in voxels."""
RIDGE_VARIANCE, NOISE_VARIANCE = 2e-4, 4e-4
"""Variances of normalised intensity below which a floating and a reference image count as flat."""
RESIDUAL_RIDGE_VARIANCE = RIDGE_VARIANCE / 100
"""For the residual. Shrunken gains leave a residual between equal images, which would drive them apart."""


@cache_matrix
def _get_upsampling_matrix(size: int, stride: int) -> np.ndarray:
    centers = np.arange(0, size, stride)
    return np.maximum(1 - np.abs(np.arange(size).clip(0, centers[-1])[:, None] - centers) / stride, 0)


@cache_matrix
def _get_window_matrix(size: int, stride: int, sigma: float) -> np.ndarray:
    return make_gaussian_matrix(size, sigma)[::stride].copy()


def _fit_local_model(moments: Tensor, count: int) -> Tensor:
    """Regress the reference on ``count`` floating images, given local means and then means of `_list_pairs`.

    Returns:
        Channels: the ridge gains, the exact gains, their offset, and the inverse of the residual variance.
    """
    means, products = moments[: count + 1], moments[count + 1 :]
    cov = {(a, b): product - means[a] * means[b] for (a, b), product in zip(_list_pairs(count), products, strict=True)}

    def solve_gains(ridge: float) -> Tensor:
        first = cov[1, 1].clamp(min=0) + ridge
        if count == 1:
            return (cov[0, 1] / first)[None]
        second = cov[2, 2].clamp(min=0) + ridge
        gains = torch.stack([cov[0, 1] * second - cov[0, 2] * cov[1, 2], cov[0, 2] * first - cov[0, 1] * cov[1, 2]])
        return gains / (first * second - cov[1, 2] ** 2).clamp(min=ridge**2)

    gains = solve_gains(RESIDUAL_RIDGE_VARIANCE)
    variance = cov[0, 0] - sum_products(gains, torch.stack([cov[0, n + 1] for n in range(count)]))
    offset, precision = means[0] - sum_products(gains, means[1:]), 1 / (variance.clamp(min=0) + NOISE_VARIANCE)
    return torch.cat([solve_gains(RIDGE_VARIANCE), gains, offset[None], precision[None]])


def _list_pairs(count: int) -> list[tuple[int, int]]:
    return [(a, b) for a in range(count + 1) for b in range(a, count + 1)]


def _stack_moments(images: Tensor, weight: Tensor) -> Tensor:
    """Return ``weight``, and its products with each of ``images`` and with each of their `_list_pairs`."""
    weighted = images * weight
    return torch.stack([weight[0], *weighted, *(weighted[a] * images[b] for a, b in _list_pairs(len(images) - 1))])


def fit_local_contrast(reference: Tensor, floating: Tensor, weight: Tensor, sigma_voxels: float) -> Tensor:
    """Return ``floating`` ``(n, 1 or 2, k, j, i)`` in the local contrast of ``reference`` ``(n, 1, k, j, i)``.

    The gains and the offset are constants for autograd.
    """
    count, images = floating.shape[1], torch.cat([reference, floating.detach()], 1).transpose(0, 1)
    sums = gaussian_blur(_stack_moments(images, weight.transpose(0, 1)), sigma_voxels)
    moments = sums[1:] / (sums[0] + 1e-6)
    gains = _fit_local_model(moments, count)[:count]
    return (moments[0] + (gains * (floating.transpose(0, 1) - moments[1 : count + 1])).sum(0))[:, None]


def linearize_intensity_term(
    reference: Tensor,
    floating: Tensor,
    weight: Tensor,
    spacing: np.ndarray,
    slice_gradients: Tensor | None = None,
    window_sigma: float = WINDOW_SIGMA,
) -> Tensor:
    """Build the normal equations of the local regression's residual, weighted by its inverse local variance.

    Args:
        reference: ``(1, k, j, i)``.
        floating: One or two images, ``(n, k, j, i)``.
        weight: Voxel weights, ``(1, k, j, i)``.
        spacing: Millimetres along ``(i, j, k)``.
        slice_gradients: The derivatives of ``floating`` per mm along ``k``; central differences if omitted.
        window_sigma: See `WINDOW_SIGMA`.
    """
    count, device = len(floating), reference.device
    sigmas = np.maximum(window_sigma * spacing.min() / spacing, MIN_WINDOW_SIGMA)[::-1].round(2).tolist()
    # The model varies no faster than its window, so it is fitted at every second voxel where that is wide enough.
    axes = [
        (size, 1 + (sigma > window_sigma / 2), sigma) for size, sigma in zip(reference.shape[1:], sigmas, strict=True)
    ]
    products = _stack_moments(torch.cat([reference, floating]), weight)
    sums = apply_separable(products, [_get_window_matrix(*axis, device) for axis in axes])
    model = apply_separable(
        _fit_local_model(sums[1:] / (sums[0] + 1e-6), count),
        [_get_upsampling_matrix(size, stride, device) if stride > 1 else None for size, stride, _ in axes],
    )
    ridge_gains, gains, offset, precision = model.split([count, count, 1, 1])
    gradients = compute_gradient(floating, spacing)
    if slice_gradients is not None:
        gradients[2] = slice_gradients
    gradient = sum_products(ridge_gains[:, None], gradients.transpose(0, 1))
    residual = reference - offset - sum_products(gains, floating)
    weighted = gradient * (precision * weight)
    equations = gradient.new_empty(9, *gradient.shape[1:])
    torch.mul(weighted, residual, out=equations[:3])
    for output, (row, column) in zip(equations[3:], HESSIAN_ENTRIES, strict=True):
        torch.mul(weighted[row], gradient[column], out=output)
    return equations
