"""Translates the CT into a synthetic MR, slice by slice, in the style that is most like the acquired MR."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..networks.cyclegan import PIXEL_SPACING_MM, Generator
from ..tensor_ops.device import use_mixed_precision
from ..tensor_ops.filters import dilate, gaussian_blur
from ..tensor_ops.image import TensorImage
from .parameters import image_translation as parameters
from .preprocessing.scan import PreprocessedScan
from .scan_pair import ScanPair


def expand_fat_contrast(ct: Tensor) -> Tensor:
    """Widen the step from air to fat, which is small in the CT window although they are the extremes of T1."""
    return ct.clamp(0, 1).lerp((ct / parameters.FAT_INTENSITY).clamp(0, 1), parameters.FAT_CONTRAST)


def extract_slices(scan: PreprocessedScan, thickness_mm: float, points: np.ndarray | None = None) -> TensorImage:
    """The Cycle-GAN's input ``(1, k, j, i)``: the body alone, optionally only in the slices near the world `points`."""
    grid = scan.grid.with_spacing((PIXEL_SPACING_MM, PIXEL_SPACING_MM, max(thickness_mm, scan.source.grid.spacing[2])))
    if points is not None:
        start, stop = grid.get_index_box(points, parameters.MARGIN_MM)
        grid = grid.get_subgrid((start[0], 0, 0), (stop[0], *grid.shape[1:]))
    image = scan.source.downsample(grid).clamp(0, 1)
    if scan.modality == "ct":
        image = -expand_fat_contrast(image)
    return TensorImage(image * dilate(TensorImage(scan.body, scan.grid).resample(grid).round(), (1, 1, 0)), grid)


def translate_styles(ct: PreprocessedScan, generator: Generator, points: np.ndarray | None = None) -> TensorImage:
    """The synthetic MR ``(style_count, k, j, i)``, optionally only in the slices near the world `points`."""
    slices = extract_slices(ct, parameters.SLICE_SPACING_MM, points)
    batches = slices.data.transpose(0, 1).split(parameters.BATCH_SIZES[ct.device.type])
    with use_mixed_precision(ct.device):
        translated = torch.cat([generator(batch) for batch in batches])
    return TensorImage(translated.clamp_(0, 1).transpose(0, 1).contiguous(), slices.grid)


def score_styles(styles: Tensor, mr: Tensor, weight: Tensor) -> Tensor:
    """The correlation ``(n, style_count)`` of `styles` with `mr` under `weight`, all at ``STYLE_SPACING_MM``."""
    images = torch.cat([mr, styles], 1)
    sums = gaussian_blur(
        torch.cat([weight, images * weight], 1), parameters.STYLE_SHADING_MM / parameters.STYLE_SPACING_MM
    )
    centred = ((images - sums[:, 1:] / (sums[:, :1] + 1e-4)) * weight).flatten(2)
    return torch.cosine_similarity(centred[:, :1], centred[:, 1:], 2)


def translate_floating_scan(pair: ScanPair, matrix: np.ndarray, generator: Generator) -> ScanPair:
    """Add the floating CT's synthetic MR. `matrix` maps reference points to floating points."""
    reference = pair.reference
    styles = translate_styles(pair.floating, generator, reference.grid.apply_affine(matrix).get_corners())
    if len(styles.data) > 1:
        grid = reference.grid.with_spacing(parameters.STYLE_SPACING_MM)
        mr, body = TensorImage(torch.cat([reference.image, reference.body]), reference.grid).downsample(grid)[
            :, None, None
        ]
        aligned = styles.downsample(grid.apply_affine(matrix), "zeros")[None]
        scores = score_styles(aligned, mr, body * (aligned.amax(1, keepdim=True) > 0))
        styles = TensorImage(styles.data.index_select(0, scores.argmax(1)), styles.grid)
    return replace(pair, translated=styles)
