"""Simulates a second scan of one patient: MR contrast from CT, and breathing and posture as known motion."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..tensor_ops.batched import compute_batch_gradient
from ..tensor_ops.device import upload_array
from ..tensor_ops.filters import gaussian_blur
from .augmentation import LABEL_COUNT, apply_curves, broadcast, draw_smooth_noise, draw_uniform, look_up

SEQUENCE_PROBABILITIES = (0.27, 0.2, 0.23, 0.12, 0.18)
"""Of T1 in-phase, T1 opposed-phase, fat-suppressed T2, enhanced fat-suppressed T1, and an arbitrary contrast."""
FAT_SIGNALS = np.array([0.9, 0.85, 0.15, 0.15, 0.5])
MARROW_SIGNALS = np.array([0.5, 0.2, 0.2, 0.22, 0.4])
WATER_SIGNALS = np.array(
    [
        (0.3, 0.3, 0.3, 0.3, 0.34, 0.4, 0.45, 0.42, 0.35, 0.3, 0.3),
        (0.3, 0.3, 0.3, 0.3, 0.36, 0.42, 0.47, 0.42, 0.35, 0.3, 0.3),
        (0.3, 0.3, 0.3, 0.45, 0.2, 0.18, 0.35, 0.5, 0.55, 0.6, 0.6),
        (0.2, 0.2, 0.2, 0.25, 0.33, 0.45, 0.6, 0.75, 0.85, 0.85, 0.7),
        (0.4,) * 11,
    ]
)
"""Per sequence, the signal of unlabelled tissue other than fat, at normalised CT values 0, 0.1, ..., 1."""
ORGAN_SIGNALS = np.array(
    [
        (0, 0.5, 0.36, 0.36, 0.36, 0.25, 0.35, 0.3, 0.25, 0.25, 0.25, 0.5, 0.4, 0.4),
        (0, 0.5, 0.38, 0.38, 0.38, 0.25, 0.3, 0.3, 0.25, 0.25, 0.25, 0.5, 0.2, 0.2),
        (0, 0.27, 0.75, 0.75, 0.65, 1.0, 0.3, 0.55, 0.15, 0.3, 0.5, 0.35, 0.35, 0.35),
        (0, 0.6, 0.85, 0.85, 0.7, 0.2, 0.4, 0.35, 0.9, 0.8, 0.85, 0.6, 0.6, 0.6),
        (0.4,) * LABEL_COUNT,
    ]
)
"""Per sequence, the mean signal of each label value."""
MOTION_SCALES = ((110.0, 6.0), (55.0, 3.2), (30.0, 1.2))
"""Knot spacing and largest standard deviation of each scale of random motion, in mm."""
MAX_BREATH_MM = 40.0
SLIDING_PROBABILITY = 0.5


def simulate_mr(ct: Tensor, labels: Tensor, tissues: Tensor, rng: np.random.Generator) -> Tensor:
    """Give CT crops the tissue contrast of a random MR sequence, without shading, noise or thick slices.

    Args:
        ct: Normalised intensities ``(n, 1, k, j, i)``.
        labels: Integer label values below `LABEL_COUNT`, of the same shape.
        tissues: Masks of the cavity, bone and air, ``(n, 3, k, j, i)``.
    """
    count, (cavity, bone, air) = len(ct), tissues.split(1, 1)
    sequences = rng.choice(len(FAT_SIGNALS), count, p=SEQUENCE_PROBABILITIES)
    log_sd = np.where(sequences == len(FAT_SIGNALS) - 1, 0.55, 0.2)[:, None]

    def draw_signals(table: np.ndarray) -> np.ndarray:
        means = table[sequences].reshape(count, -1)
        return (means * np.exp(log_sd * rng.normal(size=means.shape))).clip(max=1.1)

    smooth_ct = gaussian_blur(ct, 0.45)
    water = apply_curves(smooth_ct, draw_signals(WATER_SIGNALS))
    organ_signals = draw_signals(ORGAN_SIGNALS)
    organ_signals[:, 3] = organ_signals[:, 2]
    sparse_labels, sparse_ct = labels[..., ::3, ::4, ::4].flatten(1), ct[..., ::3, ::4, ::4].flatten(1)
    one_hot = (sparse_labels[:, None] == torch.arange(LABEL_COUNT, device=ct.device)[:, None]).float()
    ct_means = ((one_hot * sparse_ct[:, None]).sum(2) + 0.5) / (one_hot.sum(2) + 1)
    # Each organ keeps its internal pattern with a random gain, which may reverse it.
    gains = upload_array(rng.normal(0, 0.7, (count, LABEL_COUNT)), ct.device)
    offsets = upload_array(organ_signals, ct.device) - gains * ct_means
    organ_water = torch.addcmul(look_up(offsets, labels), look_up(gains, labels), smooth_ct)
    water = water.lerp(organ_water.clamp_(min=0.03), (labels > 0) * draw_uniform(rng, ct, 0.8, 1, probability=0.85))
    marrow = broadcast(draw_signals(MARROW_SIGNALS), ct) * (1 - (4 * ct - 3).clamp_(0, 1) * draw_uniform(rng, ct, 0, 1))
    water = gaussian_blur(water.lerp(marrow, bone), 0.45)
    texture = draw_smooth_noise(ct.shape, float(rng.choice((2, 4, 8))), ct.device)
    water = water * (texture * draw_uniform(rng, ct, 0, 0.12)).exp_()

    # At the border of lung or gas, partial volume has the CT value of fat but is not fat.
    near_gas = (3 * gaussian_blur(air, 0.8)).clamp_(max=1) * cavity * draw_uniform(rng, ct, 1, 1, probability=0.7)
    fat_fraction = ((draw_uniform(rng, ct, 0.26, 0.38) - ct) / 0.22).clamp_(0, 1)
    signal = water.lerp(broadcast(draw_signals(FAT_SIGNALS), ct) * (1 - near_gas), fat_fraction)
    mixture = gaussian_blur(fat_fraction, 0.5)
    cancellation = 4 * mixture * (1 - mixture) * broadcast((sequences == 1) * rng.uniform(0.5, 0.95, count), ct)
    return signal * (1 - cancellation) * (1 - air * draw_uniform(rng, ct, 0.95, 1))


def simulate_motion(
    offsets: Tensor, spacing_mm: float, maps: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Draw the motion that remains after an affine registration of two scans of one patient.

    Args:
        offsets: Voxel centres relative to the crop's centre, ``(n, 3, k, j, i)`` in mm along LPS.
        spacing_mm: Of those voxels.
        maps: Masks of the visceral cavity and of the body, ``(n, 2, k, j, i)``.

    Returns:
        The displacement of the wall, and the slip that is added to it inside the cavity; both in mm.
    """
    count, device, (cavity, body) = len(offsets), offsets.device, maps.split(1, 1)
    is_sliding = rng.random(count) < SLIDING_PROBABILITY
    amplitude = broadcast(np.minimum(rng.uniform(0, 6, count), 1) * np.where(is_sliding, 0.65, 1), offsets)
    wall = torch.zeros_like(offsets)
    for knot_spacing_mm, max_sd_mm in MOTION_SCALES:
        noise = draw_smooth_noise(offsets.shape, knot_spacing_mm / spacing_mm, device)
        wall += noise * (draw_uniform(rng, offsets, 0.25 * max_sd_mm, max_sd_mm) * amplitude)

    dome = broadcast(rng.normal((-10, -15, 40), (20, 12, 35), (count, 3)), offsets)
    radii = rng.uniform((100, 70, 110), (150, 110, 240), (count, 3))
    radii[:, :2] *= np.where(is_sliding, rng.uniform(1.2, 4, count), 1)[:, None]
    envelope = (-((offsets - dome) / broadcast(radii, offsets)).square_().sum(1, keepdim=True)).exp_()
    direction = rng.normal((0, 0.17, 1), (0.07, 0.15, 0), (count, 3))
    depth_mm = rng.triangular(0, 0.3 * MAX_BREATH_MM, MAX_BREATH_MM, (count, 1)) * rng.choice((-1, 1), (count, 1))
    breath = envelope * broadcast(direction * depth_mm * (rng.random((count, 1)) < 0.9), offsets)
    # Without a cavity, as in a limb, nothing slides.
    sliding = broadcast(is_sliding, offsets) * (cavity.mean((2, 3, 4), keepdim=True) > 0.02)
    wall += breath * (1 - sliding) * amplitude
    slip = (breath + 2 * amplitude * draw_smooth_noise(offsets.shape, 70 / spacing_mm, device)) * sliding
    # Removing the normal component at the interface leaves no gap or overlap there.
    normal = compute_batch_gradient(gaussian_blur(cavity, 14 / spacing_mm))[:, 0] / spacing_mm
    normal_slip = normal * (normal * slip).sum(1, keepdim=True) / (normal.square().sum(1, keepdim=True) + 4e-5)
    slip -= normal_slip * draw_uniform(rng, offsets, 1, 1, probability=0.7)

    design = F.pad(offsets.flatten(2) / 100, (0, 0, 0, 1), value=1.0)
    weighted = design * (body + cavity * draw_uniform(rng, offsets, 0, 4) + 1e-3).flatten(2)
    moments = (weighted[:, :, None] * torch.cat([design, (wall + cavity * slip).flatten(2)], 1)[:, None]).mean(3)
    coefficients = torch.linalg.solve_ex(moments[..., :4], moments[..., 4:]).result.mT
    affine_error = upload_array(rng.normal(0, (1.3, 1.3, 1.3, 1.5), (count, 3, 4)), device) * amplitude.view(-1, 1, 1)
    removed = coefficients * upload_array(rng.uniform(0.6, 1.4, (count, 1, 1)).clip(max=1), device) + affine_error
    return wall - (removed @ design).view(wall.shape), slip
