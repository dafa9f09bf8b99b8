"""One pass of the streams on a batch of affinely aligned pairs; registration and training share it.

Tensors are ``(n, c, k, j, i)`` over one box, at any resolution. A displacement is in millimetres along ``(i, j, k)``.
Layers are one displacement (3 channels), or the wall's and the cavity's (6 channels).
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..networks.dual_stream import STREAM_NAMES, DualStream
from ..networks.organ_unet import VOXEL_SPACING_MM
from ..tensor_ops.batched import resize_batch, warp_batch
from ..tensor_ops.filters import gaussian_blur, get_constant
from .parameters import dual_stream as parameters
from .stream_features import compute_image_features, compute_map_features, compute_state_features, normalize_images


class StreamBatch(NamedTuple):
    reference: Tensor
    """1 channel of normalised intensities, at 3 to 6 mm, as the finest pass needs."""
    floating: Tensor
    """2 channels: the original and the synthetic MR, or twice the original."""
    reference_maps: Tensor
    """6 channels at 6 mm: four organs, the cavity and the field of view. Unreliable maps are 0 in both scans."""
    floating_maps: Tensor

    @property
    def extent_mm(self) -> np.ndarray:
        """The size of the box along ``(i, j, k)``."""
        return np.array(self.reference_maps.shape[:1:-1]) * 2 * VOXEL_SPACING_MM

    def get_shape(self, spacing_mm: float) -> tuple[int, ...]:
        return tuple(max(round(size / spacing_mm), 2) for size in self.extent_mm[::-1].tolist())

    def blend_layers(self, layers_mm: Tensor) -> Tensor:
        """The displacement that follows the cavity's layer inside the reference's cavity and the wall's elsewhere."""
        if layers_mm.shape[1] == 3:
            return layers_mm
        return layers_mm[:, :3].lerp(layers_mm[:, 3:], resize_batch(self.reference_maps[:, 4:5], layers_mm.shape[2:]))

    def warp(self, data: Tensor, displacement_mm: Tensor, shape: tuple[int, ...], padding: str = "border") -> Tensor:
        """Resize floating `data` to `shape` and warp it onto the reference."""
        return warp_batch(resize_batch(data, shape), resize_batch(displacement_mm, shape), self.extent_mm, padding)


def compute_slice_sigma(reference_extent_mm: np.ndarray, floating_extent_mm: np.ndarray) -> np.ndarray:
    """The Gaussian sigma, in 3 mm voxels, that gives the floating scan the reference's voxel extent."""
    excess = reference_extent_mm**2 - np.maximum(floating_extent_mm, VOXEL_SPACING_MM) ** 2
    return parameters.SLICE_SIGMA_PER_THICKNESS * np.sqrt(excess.clip(0)) / VOXEL_SPACING_MM


@torch.no_grad()
def compute_stream_inputs(
    network: DualStream, batch: StreamBatch, layers_mm: Tensor, spacing_mm: float
) -> dict[str, Tensor]:
    """Each stream's input at `spacing_mm`, with the floating scan warped by `layers_mm`."""
    shape = batch.get_shape(spacing_mm)
    layers_mm = resize_batch(layers_mm, shape)
    displacement, channels = batch.blend_layers(layers_mm), slice(0 if network.is_layered else -1, None)
    reference_maps = resize_batch(batch.reference_maps[:, channels], shape)
    floating_maps = batch.warp(batch.floating_maps[:, channels], displacement, shape, "zeros")
    overlap = (4 * reference_maps[:, -1:] * floating_maps[:, -1:] - 3).clamp_(min=0)
    image_shape = tuple(2 * size for size in shape) if network.is_layered else shape
    reference, floating = (
        resize_batch(batch.reference, image_shape),
        batch.warp(batch.floating, displacement, image_shape),
    )
    if network.is_normalized:
        images = normalize_images(reference, floating, network.image_channels, overlap)
        return dict(zip(STREAM_NAMES, images, strict=True))
    if not network.is_layered:
        pairs = (torch.cat([image, reference], 1) * overlap for image in floating.split(1, 1))
        return dict(zip(STREAM_NAMES, pairs, strict=True))
    image_features = compute_image_features(torch.cat([reference, floating], 1), overlap).unbind(1)
    map_features = compute_map_features(reference_maps[:, :-1], floating_maps[:, :-1], overlap)
    shared = [map_features, compute_state_features(layers_mm, spacing_mm)]
    return {name: torch.cat([own, *shared], 1) for name, own in zip(STREAM_NAMES, image_features, strict=True)}


def apply_update(network: DualStream, batch: StreamBatch, layers_mm: Tensor, update_voxels: Tensor) -> Tensor:
    """Compose each layer with its part of a stream's output, on the grid of `update_voxels`."""
    shape = update_voxels.shape[2:]
    update = update_voxels.float().contiguous()
    if network.is_guided or network.is_normalized:
        update = gaussian_blur(update, parameters.UPDATE_SIGMA_VOXELS)
    update = update.view(-1, 3, *shape) * get_constant(batch.extent_mm / shape[::-1], update.device).view(3, 1, 1, 1)
    previous = resize_batch(layers_mm, shape).reshape(update.shape)
    return (update + warp_batch(previous, update, batch.extent_mm)).view(update_voxels.shape)
