"""The normalised correlation of MIND-SSC descriptors: the multimodal similarity term."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..tensor_ops.filters import compute_gradient, gaussian_blur
from .mind import compute_compact_mind
from .normal_equations import compute_outer_products, sum_products

DESCRIPTOR_GAIN = 1.5
"""Gives six channels about the energy of the published twelve."""
MATCH_SIGMA = 1.2
"""Gaussian window of the local correlation that reweights the term, in units of the smallest voxel spacing."""
HESSIAN_SCALE = 1.5
"""Central differences underestimate the gradient of fine structure, so the Hessian is scaled up."""
MIN_HESSIAN_CORRELATION = 0.2
"""The Hessian is proportional to the global correlation, but to no less than this."""
UNMATCHED_WEIGHT, MATCH_GAIN = 0.42, 0.9
"""A voxel of local correlation ``c`` has the weight ``UNMATCHED_WEIGHT / (1 - MATCH_GAIN * c**2)``."""
FLAT_ENERGY_FRACTION = 0.03
"""Local correlation tends to 0 where the descriptor's energy is below this fraction of its mean."""


def compute_correlation(sums: Tensor) -> Tensor:
    """Compute the correlation from the three sums of `MindCorrelation.compute_products`."""
    return sums[0] / (sums[1] * sums[2]).clamp(min=1e-12).sqrt()


def compute_local_correlation(products: Tensor, sigma: np.ndarray) -> Tensor:
    """Compute the correlation ``(1, k, j, i)`` within a Gaussian window of ``sigma`` voxels."""
    sums = gaussian_blur(products, sigma)
    return sums[:1] / ((sums[1] * sums[2]).clamp(min=0).sqrt() + FLAT_ENERGY_FRACTION * sums[1].mean() + 1e-9)


class MindCorrelation:
    """Compares images with one reference image on the same grid.

    Args:
        reference: Normalised intensities, ``(1, k, j, i)``.
        spacing: Millimetres along ``(i, j, k)``.
        body_mask: Voxel weights for each channel's mean, ``(1, k, j, i)``.
    """

    def __init__(self, reference: Tensor, spacing: np.ndarray, body_mask: Tensor) -> None:
        self.spacing = spacing
        self.mean_weights = body_mask.flatten() / body_mask.sum().clamp(min=1)
        self.reference = self.compute_descriptor(reference)
        self.energy = sum_products(self.reference, self.reference)
        self.hessian = compute_outer_products(compute_gradient(self.reference, spacing))

    def compute_mind(self, image: Tensor) -> Tensor:
        return compute_compact_mind(image).mul_(DESCRIPTOR_GAIN)

    def compute_descriptor(self, image: Tensor) -> Tensor:
        """Compute MIND minus its mean over the channels, so that flat regions are 0.

        Each channel's mean over the body is subtracted too, since it reflects only the voxels' anisotropy.
        """
        descriptor = self.compute_mind(image)
        descriptor -= descriptor.mean(0)
        return descriptor.sub_((descriptor.flatten(1) @ self.mean_weights)[:, None, None, None])

    def compute_products(self, descriptor: Tensor) -> Tensor:
        """Compute the cross product and both energies at each voxel, ``(3, k, j, i)``."""
        cross = sum_products(self.reference, descriptor)
        return torch.stack([cross, self.energy, sum_products(descriptor, descriptor)])

    def correlate_image(self, image: Tensor, weight: Tensor) -> Tensor:
        """Compute the scalar correlation with ``image`` under the voxel weights ``weight``."""
        return compute_correlation((self.compute_products(self.compute_descriptor(image)) * weight).sum((1, 2, 3)))

    def linearize(self, descriptor: Tensor, weight: Tensor, hessian_scale: float = HESSIAN_SCALE) -> Tensor:
        """Build the normal equations for the floating image's ``descriptor``.

        The gradient is antisymmetric in the two images, so a change of volume gains nothing.
        """
        negative_gradient = []
        for axis, step in enumerate(self.spacing):
            count = descriptor.shape[3 - axis] - 1
            (f0, f1), (m0, m1) = ([x.narrow(3 - axis, s, count) for s in (0, 1)] for x in (self.reference, descriptor))
            faces = F.pad((sum_products(f0, m1) - sum_products(f1, m0)) / float(4 * step), [0, 0] * axis + [1, 1])
            negative_gradient.append(faces.narrow(2 - axis, 0, count + 1) + faces.narrow(2 - axis, 1, count + 1))
        products = self.compute_products(descriptor) * weight
        correlation = compute_correlation(products.sum((1, 2, 3)))
        # Reweighting by the local match suppresses structure that only one scan shows.
        match = compute_local_correlation(products, MATCH_SIGMA * self.spacing.min() / self.spacing)
        weight = UNMATCHED_WEIGHT * weight / (1 - MATCH_GAIN * match.clamp(0, 1) ** 2)
        hessian = self.hessian * (hessian_scale * correlation.clamp(min=MIN_HESSIAN_CORRELATION))
        return torch.cat([torch.stack(negative_gradient), hessian]).mul_(weight)
