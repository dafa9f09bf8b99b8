"""Runs the two streams and their fusion on an affinely aligned pair."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.grid import Grid
from ..networks.dual_stream import DualStream
from ..networks.organ_unet import ORGAN_COUNT, VOXEL_SPACING_MM
from ..similarity.losses import compute_local_ncc, compute_soft_dice
from ..tensor_ops.batched import resize_batch
from ..tensor_ops.device import use_mixed_precision
from ..tensor_ops.filters import gaussian_blur
from ..tensor_ops.image import TensorImage
from ..tensor_ops.transform import DeformableTransform
from .legacy_streams import compute_legacy_inputs
from .parameters import dual_stream as parameters
from .preprocessing.scan import PreprocessedScan
from .scan_pair import ScanPair, find_overlap_box
from .stream_passes import StreamBatch, apply_update, compute_slice_sigma, compute_stream_inputs


def make_stream_grid(pair: ScanPair, matrix: np.ndarray) -> Grid:
    """An isotropic grid of even size over the overlap, along the reference's axes."""
    box = find_overlap_box(pair, matrix)
    extent = box.extent + np.array([0, 0, 2 * parameters.MARGIN_MM])
    spacing = max(VOXEL_SPACING_MM, (extent.prod() / parameters.MAX_VOXEL_COUNT) ** (1 / 3))
    size = 2 * np.ceil(extent / spacing / 2).astype(int).clip(2)
    return Grid.from_parts(
        tuple(size[::-1]), spacing, box.centre - box.direction @ (size - 1) * spacing / 2, box.direction
    )


def make_stream_batch(pair: ScanPair, matrix: np.ndarray, grid: Grid, network: DualStream) -> StreamBatch:
    """Resample both scans to the box of `grid`, the floating one through `matrix`, as finely as `network` needs."""
    half_grid = grid.with_shape(tuple(size // 2 for size in grid.shape))
    # Layered streams compare the images at half of a pass's spacing.
    ratio = np.clip(min(network.spacings_mm) / (1 + network.is_layered) / VOXEL_SPACING_MM, 1, 2)
    image_grid, is_fine = grid.with_shape(tuple(round(size / ratio) for size in grid.shape)), ratio < 2
    reference, floating = (scan if is_fine else scan.coarse for scan in pair.scans)
    has_cavities = reference.cavity is not None and floating.cavity is not None

    def sample_maps(scan: PreprocessedScan, target: Grid) -> Tensor:
        assert scan.organs is not None
        cavity = scan.cavity if has_cavities and scan.cavity is not None else torch.zeros_like(scan.body)
        maps = TensorImage(torch.cat([scan.organs[:ORGAN_COUNT], cavity]), scan.grid).resample(target)
        weights = F.pad(pair.organ_weights[:ORGAN_COUNT].clamp(max=1), (0, 1), value=1.0)[:, None, None, None]
        return torch.cat([maps * weights, TensorImage(scan.fov_mask, scan.grid).resample(target, "zeros")])

    # A pair of one modality has no synthetic MR, so both streams get the floating image.
    floating_grid = image_grid.apply_affine(matrix)
    sources = filter(None, (TensorImage(floating.image, floating.grid), pair.translated))
    images = torch.cat([image.downsample(floating_grid) for image in sources])
    # Legacy inputs take MIND from the negative values of air too.
    images = images if network.has_legacy_inputs else images.clamp(min=0)
    if is_fine:
        extents = reference.source.grid.spacing, floating_grid.get_voxel_extent(floating.source.grid)
        sigma = compute_slice_sigma(*(extent * VOXEL_SPACING_MM / grid.spacing for extent in extents))
        images = gaussian_blur(images, sigma / ratio)
    return StreamBatch(
        reference.source.downsample(image_grid).clamp(min=0)[None],
        images.expand(1, 2, *image_grid.shape),
        sample_maps(reference, half_grid)[None],
        sample_maps(floating, half_grid.apply_affine(matrix))[None],
    )


def predict_layers(network: DualStream, batch: StreamBatch, mismatch: float = 0.0) -> dict[str, Tensor]:
    """Run every pass, and return the layers of ``phi_o``, ``phi_s`` and ``phi_os`` after the last one.

    Args:
        mismatch: From 0 for one patient's anatomy to 1 for two people's.
    """
    compute_inputs = compute_legacy_inputs if network.has_legacy_inputs else compute_stream_inputs
    layers = batch.reference.new_zeros(1, 6 if network.is_layered else 3, 2, 2, 2)
    repeat_count = parameters.UNGUIDED_REPEAT_COUNT if network.is_normalized else 1
    sigma_mm = parameters.UNGUIDED_FIELD_SIGMA_MM * (1 - mismatch) * network.is_normalized
    for spacing_mm in np.repeat(network.spacings_mm, repeat_count).tolist():
        previous, inputs = layers, compute_inputs(network, batch, layers, spacing_mm)
        with use_mixed_precision(layers.device):
            updates = network(inputs)
        layers = gaussian_blur(apply_update(network, batch, previous, updates["phi_os"]), sigma_mm / spacing_mm)
    return {name: apply_update(network, batch, previous, updates[name]) for name in network.streams} | {
        "phi_os": layers
    }


def compute_score_gain(batch: StreamBatch, displacement_mm: Tensor) -> Tensor:
    """How much `displacement_mm` raises the local correlation and the organs' Dice, where both fields have data."""
    shape, window_shape = batch.reference_maps.shape[2:], batch.get_shape(parameters.SCORE_WINDOW_SPACING_MM)
    reference, floating = resize_batch(batch.reference, shape), resize_batch(batch.floating, shape)
    warped_maps = batch.warp(batch.floating_maps, displacement_mm, shape, "zeros")
    overlap = batch.reference_maps[:, -1:] * batch.floating_maps[:, -1:] * warped_maps[:, -1:] > parameters.MIN_OVERLAP
    weight = resize_batch(overlap * (reference > parameters.MIN_TISSUE_INTENSITY).float(), window_shape)
    scores = []
    for images, maps in ((floating, batch.floating_maps), (batch.warp(floating, displacement_mm, shape), warped_maps)):
        squares = compute_local_ncc(reference, images, window_shape).square().mean(1, keepdim=True)
        dice = compute_soft_dice(batch.reference_maps[0, :ORGAN_COUNT] * overlap[0], maps[0, :ORGAN_COUNT] * overlap[0])
        scores.append((squares * weight).sum() / weight.sum().clamp(min=1) + parameters.SCORE_DICE_WEIGHT * dice.mean())
    return scores[1] - scores[0]


def run_streams(
    pair: ScanPair, affine: DeformableTransform, network: DualStream, mismatch: float = 0.0
) -> dict[str, DeformableTransform]:
    """Return ``phi_o``, ``phi_s`` and ``phi_os``, and a layered network's ``wall`` and ``cavity``.

    If the fused field scores lower than `affine`, then it and its layers are zero.
    """
    grid = make_stream_grid(pair, affine.matrix)
    batch = make_stream_batch(pair, affine.matrix, grid, network)
    fields = predict_layers(network, batch, mismatch)
    is_better = compute_score_gain(batch, batch.blend_layers(fields["phi_os"])) > 0
    layers = fields["phi_os"] = torch.where(is_better, fields["phi_os"], 0.0)
    # Without a cavity map, only the wall's layer has been matched to the images.
    if network.is_layered and all(scan.cavity is not None for scan in pair.scans):
        fields |= {"wall": layers[:, :3], "cavity": layers[:, 3:]}
    field_grid, scale = grid.with_shape(layers.shape[2:]), float(grid.spacing[0] / VOXEL_SPACING_MM)
    return {
        name: DeformableTransform(affine.matrix, TensorImage(batch.blend_layers(field)[0] * scale, field_grid))
        for name, field in fields.items()
    }
