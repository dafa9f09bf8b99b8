"""Segments the patient's body."""

import torch
from torch import Tensor

from ...core.volume import Modality
from ...tensor_ops.filters import dilate, erode, gaussian_blur
from ..parameters import preprocessing as parameters


def _fill_between(mask: Tensor, axis: int) -> Tensor:
    count = mask.cumsum(axis)
    return (count > 0) & (count - mask < count.narrow(axis, -1, 1))


def _remove_thin_parts(body: Tensor) -> Tensor:
    """Keep what is near a thick part of ``body``. The filled lungs count as thick; a couch does not."""
    thickness = gaussian_blur(body, (parameters.CORE_SIGMA, parameters.CORE_SIGMA, 0))
    core = thickness.gt_(parameters.CORE_THRESHOLD * thickness.max())
    near_core = gaussian_blur(core, (parameters.CORE_MARGIN_SIGMA, parameters.CORE_MARGIN_SIGMA, 0))
    return near_core.gt_(parameters.CORE_MARGIN_THRESHOLD).mul_(body)


def compute_body_mask(image: Tensor, modality: Modality) -> Tensor:
    """Return the body, with lungs and gas and without the couch, of a normalized axial ``image`` ``(1, k, j, i)``."""
    if modality == "mr":
        sigma, threshold = parameters.MR_MASK_SIGMA, image.new_full((), parameters.MR_TISSUE_THRESHOLD)
    else:
        has_air = image.min() < parameters.CLIPPED_CT_MIN
        sigma = parameters.CT_MASK_SIGMA
        threshold = torch.where(has_air, parameters.CT_TISSUE_THRESHOLD, parameters.CLIPPED_CT_TISSUE_THRESHOLD)
    tissue = gaussian_blur(image, (sigma, sigma, 0)) > threshold
    radius = parameters.COUCH_RADIUS
    body = dilate(erode(tissue, (radius, radius, 0)), (radius + 1, radius + 1, 0)) * tissue
    return _remove_thin_parts((_fill_between(body, -1) & _fill_between(body, -2)).float())
