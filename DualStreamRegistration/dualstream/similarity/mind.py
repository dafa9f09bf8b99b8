"""MIND (Heinrich 2012) and MIND-SSC (Heinrich 2013): modality-independent neighbourhood descriptors."""

from collections.abc import Sequence
from itertools import combinations

import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from ..tensor_ops.filters import gaussian_blur

_NEIGHBOUR_OFFSETS = [(0, 0, -1), (0, 0, 1), (0, -1, 0), (0, 1, 0), (-1, 0, 0), (1, 0, 0)]
_ADJACENT_NEIGHBOURS = [(a, b) for a, b in combinations(range(6), 2) if a // 2 != b // 2]


def _shift_image(image: Tensor, offsets: Sequence[tuple[int, int, int]]) -> list[Tensor]:
    padded = F.pad(image, (1,) * 6, mode="replicate")
    k, j, i = image.shape[-3:]
    return [padded[..., 1 + a : 1 + a + k, 1 + b : 1 + b + j, 1 + c : 1 + c + i] for a, b, c in offsets]


def _normalize_distances(distances: Tensor, variance: Tensor) -> Tensor:
    return (distances.amin(-4, keepdim=True) - distances).div_(variance).exp_()


def compute_slice_mind(slices: Tensor, sigma: float = 1.0, noise_variance: float = 1e-3) -> Tensor:
    """Compute 2D MIND over eight neighbours, ``(8, n, j, i)``.

    Args:
        slices: ``(n, 1, j, i)``.
        sigma: Standard deviation of the Gaussian patch, in pixels.
        noise_variance: Added to the local variance, so that noise in flat regions gives no response.
    """
    stack = slices.transpose(0, 1)
    offsets = [*_NEIGHBOUR_OFFSETS[:4], (0, -1, -1), (0, -1, 1), (0, 1, -1), (0, 1, 1)]
    distances = gaussian_blur((torch.cat(_shift_image(stack, offsets)) - stack).square(), (sigma, sigma, 0))
    return _normalize_distances(distances, distances[:4].mean(0, keepdim=True) + noise_variance)


def compute_mind_ssc(image: Tensor, sigma: ArrayLike = 0.8, noise_variance: float = 2e-4) -> Tensor:
    """Compute MIND-SSC ``(12, k, j, i)`` of ``image`` ``(1, k, j, i)``; parameters as in `compute_slice_mind`."""
    neighbours = _shift_image(image, _NEIGHBOUR_OFFSETS)
    differences = torch.cat([neighbours[a] - neighbours[b] for a, b in _ADJACENT_NEIGHBOURS])
    distances = gaussian_blur(differences.square_(), sigma)
    return _normalize_distances(distances, distances.mean(0, keepdim=True) + noise_variance)


def compute_compact_mind(image: Tensor, noise_variance: float = 4e-4) -> Tensor:
    """Compute MIND-SSC with the two distances along each diagonal summed, ``(6, k, j, i)``.

    The sum takes the place of the Gaussian patch.
    """
    neighbours = [shifted[0] for shifted in _shift_image(image, _NEIGHBOUR_OFFSETS)]
    distances = image.new_empty(6, *image.shape[1:])
    for output, (a, b) in zip(distances, [(a, b) for a, b in _ADJACENT_NEIGHBOURS if a % 2 == 0], strict=True):
        opposite = neighbours[a ^ 1] - neighbours[b ^ 1]
        torch.sub(neighbours[a], neighbours[b], out=output).square_().addcmul_(opposite, opposite)
    return _normalize_distances(distances, distances.mean(0, keepdim=True) + noise_variance)
