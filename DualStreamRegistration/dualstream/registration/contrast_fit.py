"""Gives the synthetic MR the contrast of the acquired MR and the resolution of the CT, once the two are close."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.grid import Grid
from ..tensor_ops.filters import gaussian_blur, get_constant
from ..tensor_ops.image import TensorImage
from ..tensor_ops.transform import DeformableTransform
from .objective import compute_reference_weight
from .organ_weights import get_organ_maps
from .parameters import refinement as parameters
from .parameters.preprocessing import CT_AIR
from .preprocessing.scan import PreprocessedScan
from .scan_pair import ScanPair, compute_inside_weight, find_overlap_box


def _evaluate_basis(ct: Tensor) -> Tensor:
    """Return one ramp from 0 to 1 for each interval between knots, for values ``(1, k, j, i)``."""
    knots = get_constant(parameters.CONTRAST_KNOTS, ct.device).view(-1, 1, 1, 1)
    return ((ct - knots[:-1]) / knots.diff(dim=0)).clamp_(0, 1)


def _subsample_image(image: TensorImage, box: Grid) -> TensorImage:
    """Return regularly spaced voxels of ``image`` within ``box``, without blurring."""
    image = image.get_subgrid(*image.grid.get_index_box(box.get_corners(), -box.spacing / 2))
    spacing = (np.prod(box.extent) / parameters.CONTRAST_SAMPLE_COUNT) ** (1 / 3)
    i, j, k = strides = np.maximum(np.rint(spacing / box.spacing), 1).astype(int)
    data = image.data[:, ::k, ::j, ::i]
    return TensorImage(data, Grid.from_parts(data.shape[1:], box.spacing * strides, image.grid.origin, box.direction))


def _denoise_ct(ct: TensorImage) -> TensorImage:
    """Smooth within each slice, but change no voxel by more than noise does, so that strong edges stay sharp."""
    sigma = np.array([1, 1, 0]) * parameters.DENOISING_SIGMA_MM / ct.grid.spacing
    limit = parameters.MAX_DENOISING_CHANGE
    return TensorImage((gaussian_blur(ct.data, sigma) - ct.data).clamp_(-limit, limit).add_(ct.data), ct.grid)


def _stack_predictions(scan: PreprocessedScan, translated: TensorImage) -> TensorImage:
    """Return the Cycle-GAN's image and, on its grid, the organ network's maps."""
    maps = torch.cat([get_organ_maps(scan).data, *([] if scan.bone is None else [scan.bone])])
    data = torch.cat([translated.data, TensorImage(maps, scan.grid).resample(translated.grid)])
    return TensorImage(data, translated.grid)


class Predictors(NamedTuple):
    """The images of which the fit is a function."""

    denoised_ct: TensorImage
    network_outputs: TensorImage


def compute_predictors(pair: ScanPair, transform: DeformableTransform) -> Predictors:
    """Prepare the part of the CT that ``transform`` brings into view, with a margin for later transforms."""
    assert pair.translated
    ct, box = pair.floating.source, find_overlap_box(pair, transform.matrix)
    targets = transform.transform_grid(box.with_spacing(parameters.CONTRAST_MARGIN_MM / 2)).cpu().numpy()
    ct = _denoise_ct(ct.get_subgrid(*ct.grid.get_index_box(targets, parameters.CONTRAST_MARGIN_MM)))
    return Predictors(ct, _stack_predictions(pair.floating, pair.translated))


def fit_contrast(pair: ScanPair, transform: DeformableTransform, predictors: Predictors) -> ScanPair:
    """Regress the MR on a piecewise linear function of the CT, on the Cycle-GAN's image and on the CT's organ maps.

    Returns:
        ``pair`` with the fit as its synthetic MR.
    """
    (ct, predictions), box = predictors, find_overlap_box(pair, transform.matrix)
    mr, grid = _subsample_image(pair.reference.source, box)
    points = transform.transform_grid(grid)
    # A thick slice averages the tissues' MR signal, not their CT values, so the function comes before the mean.
    axis = box.spacing.argmax()
    count = int(np.ceil(box.spacing[axis] / parameters.CONTRAST_SUBSLICE_MM))
    shifts = np.outer((np.arange(count) + 0.5) / count - 0.5, transform.matrix[:3, :3] @ box.index_to_world[:3, axis])
    samples = (ct.sample_points(points + shift) for shift in get_constant(shifts, mr.device))
    basis = torch.stack(list(map(_evaluate_basis, samples))).mean(0)
    weight = compute_reference_weight(pair, grid)[1] * compute_inside_weight(ct.grid, points, box.spacing)
    for mask in filter(None, (TensorImage(pair.floating.fov_mask, pair.floating.grid), pair.weight_masks[1])):
        weight *= mask.sample_points(points)
    columns = torch.cat([basis, predictions.sample_points(points), torch.ones_like(mr), mr])
    sums = gaussian_blur(torch.cat([columns * weight, weight]), parameters.BIAS_FIELD_SIGMA_MM / grid.spacing)
    rows = ((columns - parameters.BIAS_FIELD_SUPPRESSION * sums[:-1] / (sums[-1:] + 1e-4)) * weight).flatten(1)
    gram = rows[:-1] @ rows.T
    gram.diagonal().add_(parameters.CONTRAST_RIDGE * gram.diagonal().mean() + 1e-9)
    coefficients = torch.linalg.solve_ex(gram[:, :-1], gram[:, -1]).result
    rises, gains, offset = coefficients.split([len(basis), len(predictions.data), 1])

    size = parameters.CONTRAST_TABLE_SIZE
    table = offset + rises @ _evaluate_basis(torch.linspace(CT_AIR, 1, size + 1, device=mr.device)).flatten(1)
    indices = ct.data.sub(CT_AIR).mul_(size / (1 - CT_AIR)).round_().clamp_(0, size).int()
    fitted = table.index_select(0, indices.flatten()).view(indices.shape)
    fitted += TensorImage(torch.tensordot(gains, predictions.data, 1)[None], predictions.grid).resample(ct.grid)
    return replace(pair, translated=TensorImage(fitted, ct.grid))
