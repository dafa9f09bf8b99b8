"""The similarity terms of the objective, on one pyramid level."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.grid import Grid
from ..similarity.local_linear import linearize_intensity_term
from ..similarity.mind_correlation import MindCorrelation
from ..similarity.normal_equations import linearize_ssd_term
from ..tensor_ops.filters import compute_gradient, dilate, gaussian_blur, get_constant
from ..tensor_ops.image import TensorImage
from .parameters import refinement as parameters
from .parameters.preprocessing import COARSE_SPACING_MM
from .scan_pair import ScanPair, compute_inside_weight


class WarpedSample(NamedTuple):
    """The floating scan on the level's grid; each member is ``(channels, k, j, i)``."""

    images: Tensor
    """The floating image, and then its synthetic MR if there is one."""
    slice_gradients: Tensor | None
    """Their derivatives per mm along the grid's ``k``."""
    overlap_mask: Tensor
    weight: Tensor


def compute_reference_weight(pair: ScanPair, grid: Grid) -> tuple[Tensor, Tensor]:
    """Return the reference's field of view and its voxel weights on ``grid``, each ``(1, k, j, i)``."""
    scan, weight_mask = pair.reference, pair.weight_masks[0]
    body, fov_mask = TensorImage(torch.cat([scan.body, scan.fov_mask]), scan.grid).resample(grid).split(1)
    fov_mask = (fov_mask > 0.99).float()
    weight = dilate(body > 0.5, 1) * fov_mask
    return fov_mask, weight if weight_mask is None else weight * weight_mask.resample(grid)


def crop_floating_image(image: TensorImage, mapped_grid: Grid) -> TensorImage:
    """Return the part of ``image`` that the displacement can bring into ``mapped_grid``."""
    return image.get_subgrid(*image.grid.get_index_box(mapped_grid.get_corners(), parameters.FLOATING_MARGIN_MM))


class MapTerm:
    """Squared differences between soft masks of the two scans.

    Args:
        maps: The reference's and the floating scan's masks.
        weight: For each channel ``(n, 1, 1, 1)``, or for each voxel of ``grid``.
        sigma: Blur, in units of the smallest voxel spacing.
    """

    def __init__(self, maps: list[TensorImage], weight: Tensor, grid: Grid, matrix: np.ndarray, sigma: float) -> None:
        self.grid, self.sigma, self.scale = grid, sigma * grid.spacing.min() / grid.spacing, weight.sqrt()
        self.reference = maps[0].downsample(grid)
        mapped_grid = grid.apply_affine(matrix)
        self.floating = crop_floating_image(maps[1], mapped_grid).antialias(mapped_grid)

    def linearize(self, points: Tensor, mask: Tensor) -> Tensor:
        """Return the normal equations at ``points``, the images of the grid's voxels, weighted by ``mask``."""
        floating = self.floating.sample_points(points)
        difference = gaussian_blur((self.reference - floating).mul_(mask), self.sigma).mul_(self.scale)
        gradient = compute_gradient(gaussian_blur(floating.add_(self.reference), self.sigma), 2 * self.grid.spacing)
        equations = linearize_ssd_term(difference, gradient.mul_(self.scale))
        equations[3:] *= mask
        return equations


class LevelObjective:
    """Both scans at the resolution of ``grid``, which lies over the reference and has its axes.

    Args:
        matrix: The affine map from the reference to the floating scan, which orients the floating scan's blur.
        is_fine: Whether a synthetic MR replaces the floating image, and `WarpedSample.slice_gradients` are computed.
    """

    def __init__(self, pair: ScanPair, grid: Grid, matrix: np.ndarray, is_fine: bool = False) -> None:
        reference, floating = pair.scans
        if grid.spacing.min() > COARSE_SPACING_MM:
            reference, floating = reference.coarse, floating.coarse
        self.pair, self.grid, self.floating, self.is_fine = pair, grid, floating, is_fine
        self.image = reference.source.downsample(grid)
        self.fov_mask, self.weight = compute_reference_weight(pair, grid)
        mapped_grid = grid.apply_affine(matrix)
        self.margin = np.maximum(floating.grid.get_voxel_extent(mapped_grid), floating.source.grid.spacing)
        self.is_padded = not bool(floating.fov_mask.all())
        self.floating_images = []
        acquired_grid = reference.source.grid.apply_affine(matrix)
        images = [image for image in (floating.source, pair.translated) if image]
        for image in images[-1:] if is_fine else images:
            data, own_grid = crop_floating_image(image, mapped_grid).antialias(mapped_grid, acquired_grid)
            if is_fine:
                normal = get_constant(mapped_grid.direction[:, 2] @ own_grid.direction, data.device)
                data = torch.cat([data, torch.tensordot(normal, compute_gradient(data, own_grid.spacing), 1)])
            self.floating_images.append(TensorImage(data, own_grid))

    @cached_property
    def mind(self) -> MindCorrelation:
        return MindCorrelation(self.image, self.grid.spacing, self.weight)

    def sample_floating(self, points: Tensor) -> WarpedSample:
        """Sample the floating scan at ``points`` ``(k, j, i, 3)``, the images of the grid's voxels."""
        floating, weight_mask = self.floating, self.pair.weight_masks[1]
        inside = compute_inside_weight(self.floating_images[0].grid, points, self.margin)
        if self.is_padded:
            inside *= TensorImage(floating.fov_mask, floating.grid).sample_points(points) > 0.99
        weight = self.weight * (inside if weight_mask is None else inside * weight_mask.sample_points(points))
        values = torch.stack([image.sample_points(points) for image in self.floating_images], 1)
        return WarpedSample(values[0], values[1] if self.is_fine else None, inside * self.fov_mask, weight)

    def compute_mind_correlation(self, sample: WarpedSample) -> Tensor:
        return self.mind.correlate_image(sample.images[:1], sample.weight)

    def linearize(self, sample: WarpedSample, weights: parameters.Weights, is_fitted: bool) -> Tensor:
        """Return the normal equations of the MIND term and the intensity term.

        Args:
            is_fitted: Whether the synthetic MR has the reference's contrast; MIND then describes it, not the CT.
        """
        images = sample.images
        equations = linearize_intensity_term(
            self.image,
            images,
            sample.weight * weights.intensity,
            self.grid.spacing,
            sample.slice_gradients,
            parameters.INTENSITY_WINDOW_SIGMA,
        )
        equations[3:] *= parameters.INTENSITY_HESSIAN_SCALE
        if weights.mind:
            descriptor = self.mind.compute_descriptor(images[-1:] if is_fitted else images[:1])
            equations += self.mind.linearize(descriptor, sample.weight * weights.mind, parameters.MIND_HESSIAN_SCALE)
        return equations
