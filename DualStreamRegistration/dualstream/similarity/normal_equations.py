"""The per-voxel Gauss-Newton system that every similarity term produces.

Normal equations are a tensor ``(9, k, j, i)``: the negative gradient ``b`` and the six distinct entries of the Hessian
``H``, along the grid's axes. Sampling the floating image ``d`` mm further on changes the cost by ``d.H.d / 2 - b.d``.
The normal equations of a sum of terms are the sum of their normal equations.
"""

import torch
from torch import Tensor

HESSIAN_ENTRIES = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
"""Row and column of channels 3 to 8."""
HESSIAN_CHANNEL_INDICES = (3, 6, 7, 6, 4, 8, 7, 8, 5)
"""The channels that make up ``H``, row by row."""


def sum_products(first: Tensor, second: Tensor) -> Tensor:
    """Sum ``first * second`` over the first axis, without a temporary of their full size."""
    total = first[0] * second[0]
    for a, b in zip(first[1:], second[1:], strict=True):
        total.addcmul_(a, b)
    return total


def compute_outer_products(gradients: Tensor) -> Tensor:
    """Compute the Hessian channels ``(6, ...)`` from image gradients ``(3, channels, ...)``."""
    return torch.stack([sum_products(gradients[a], gradients[b]) for a, b in HESSIAN_ENTRIES])


def linearize_ssd_term(difference: Tensor, gradients: Tensor) -> Tensor:
    """Build the normal equations of squared differences.

    Args:
        difference: Reference minus floating, ``(channels, ...)``.
        gradients: Spatial gradients per mm, ``(3, channels, ...)``.
    """
    negative_gradient = torch.stack([sum_products(gradient, difference) for gradient in gradients])
    return torch.cat([negative_gradient, compute_outer_products(gradients)])
