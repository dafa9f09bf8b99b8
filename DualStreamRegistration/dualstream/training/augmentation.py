"""Random contrast, lesions, resolution and field of view, for batches ``(n, c, k, j, i)`` of 3 mm voxels."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..networks.organ_unet import VOXEL_SPACING_MM
from ..tensor_ops.device import upload_array
from ..tensor_ops.filters import apply_separable, cache_matrix, gaussian_blur
from .sampling import Shape

LABEL_COUNT = 14
"""Label values from here on are treated as background."""
MUSCLE_INTENSITY = 0.44
"""Normalised CT intensity of unenhanced soft tissue (50 HU)."""


def broadcast(values: ArrayLike, batch: Tensor) -> Tensor:
    """Per-sample `values` ``(n,)`` or ``(n, c)`` as a tensor that broadcasts over `batch`."""
    return upload_array(values, batch.device).view(len(batch), -1, 1, 1, 1)


def draw_uniform(rng: np.random.Generator, batch: Tensor, low: float, high: float, probability: float = 1) -> Tensor:
    """Per sample of `batch`, a value in ``[low, high)`` with `probability`, and otherwise 0."""
    return broadcast(rng.uniform(low, high, len(batch)) * (rng.random(len(batch)) < probability), batch)


@cache_matrix
def _get_noise_basis(size: int, knot_spacing: float) -> np.ndarray:
    knots = np.arange(-1, size / knot_spacing + 1)
    basis = np.exp(-(((np.arange(size)[:, None] / knot_spacing - knots) / 0.6) ** 2) / 2)
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)


def draw_smooth_noise(shape: Shape, knot_spacing_voxels: float, device: torch.device) -> Tensor:
    """Gaussian noise of unit variance and of `shape` ``(..., k, j, i)``, interpolated between independent knots."""
    bases = [_get_noise_basis(size, knot_spacing_voxels, device) for size in shape[-3:]]
    return apply_separable(torch.randn(*shape[:-3], *(basis.shape[1] for basis in bases), device=device), bases)


def look_up(tables: Tensor, indices: Tensor) -> Tensor:
    """``tables[b, indices[b]]`` for each sample ``b``."""
    return tables.gather(1, indices.flatten(1)).view(indices.shape)


def apply_curves(images: Tensor, curves: ArrayLike) -> Tensor:
    """Map intensities 0 to 1 through each sample's piecewise linear curve, given at evenly spaced knots."""
    tables = [np.interp(np.linspace(0, 1, 256), np.linspace(0, 1, len(curve)), curve) for curve in np.asarray(curves)]
    return look_up(upload_array(tables, images.device), (images.clamp(0, 1) * 255 + 0.5).long())


def add_lesions(images: Tensor, mask: Tensor, rng: np.random.Generator, probability: float) -> Tensor:
    """With `probability`, replace random blobs inside `mask` by another intensity."""
    noise = draw_smooth_noise(images.shape, float(rng.choice((5, 8, 14))), images.device)
    blobs = (5 * (noise - draw_uniform(rng, images, 0.8, 2))).clamp_(0, 1) * mask
    return images.lerp(draw_uniform(rng, images, 0.05, 0.9), blobs * draw_uniform(rng, images, 0.5, 1, probability))


def randomize_ct_contrast(images: Tensor, labels: Tensor, bone: Tensor, rng: np.random.Generator) -> Tensor:
    """Simulate other phases of enhancement, including none. `labels` holds integer label values."""
    enhancement = (images - MUSCLE_INTENSITY).clamp_(min=0) * (1 - bone)
    gains = np.exp(rng.normal(0, 0.5, (len(images), LABEL_COUNT)) * (rng.random((len(images), 1)) < 0.4))
    gains[:, 3] = gains[:, 2]
    gains *= np.where(rng.random((len(images), 1)) < 0.3, rng.uniform(0.03, 0.4, (len(images), 1)), 1)
    images = images + enhancement * (look_up(upload_array(gains, images.device), labels) - 1)
    steatosis = (labels == 1) * draw_uniform(rng, images, 0, 0.15, probability=0.15)
    return (images - steatosis).clamp_(0, 1)


def randomize_mr_contrast(images: Tensor, organs: Tensor, rng: np.random.Generator) -> Tensor:
    """Simulate other sequences: a gain for each of the four `organs` masks, then a monotonic or an arbitrary curve."""
    count = len(images)
    gains = np.exp(rng.normal((0, 0.1, 0.1), 0.35, (count, 3)) * (rng.random((count, 1)) < 0.35))[:, [0, 1, 1, 2]]
    images = images * (1 + (organs * broadcast(gains - 1, images)).sum(1, keepdim=True))
    steps = np.cumsum(rng.uniform(0.25, 1, (count, 12)).clip(min=rng.choice((0, 1), (count, 1))), 1)
    monotonic = 1.3 * (steps / steps[:, -1:]) ** np.exp(rng.normal(0, 0.2, (count, 1)))
    arbitrary = [np.interp(range(12), np.linspace(0, 11, 5), rng.uniform(0.1, 1, 5)) for _ in range(count)]
    curves = np.where(rng.random((count, 1)) < 0.17, arbitrary, monotonic)
    return apply_curves(images / 1.3, np.pad(curves, ((0, 0), (1, 0))))


def add_coil_shading(images: Tensor, offsets: Tensor, rng: np.random.Generator) -> Tensor:
    """Multiply by a bias field and a surface coil's gain; `offsets` are millimetres from the body's axis."""
    bias = draw_smooth_noise(images.shape, 40.0, images.device) * draw_uniform(rng, images, 0, 0.3, probability=0.8)
    radius_squared = (
        offsets[:, :2] / broadcast(rng.uniform((170, 100), (260, 140), (len(images), 2)), images)
    ).square_()
    depth = 1 - radius_squared.sum(1, keepdim=True).clamp_(max=1.1)
    return images * bias.exp_() * (1 - depth * draw_uniform(rng, images, 0.1, 0.65, probability=0.3))


def rescale_mr(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Scale the brightest tissue to about 1, as preprocessing does."""
    values = images[..., ::4, ::4, ::4].flatten(1)
    high = values.topk(1 + values.shape[1] // 150).values[:, -1].clamp(min=0.3).view(-1, 1, 1, 1, 1)
    return images * (broadcast(np.exp(rng.normal(0, 0.12, len(images))), images) / high)


def add_noise(images: Tensor, rng: np.random.Generator, max_sd: float) -> Tensor:
    """Add Rician noise, whose standard deviation is usually well under `max_sd`."""
    noise_sd = broadcast(max_sd * rng.random(len(images)) ** 2, images)
    return torch.hypot(images + noise_sd * torch.randn_like(images), noise_sd * torch.randn_like(images))


def filter_axis(images: Tensor, matrices: ArrayLike, axis: int = 2) -> Tensor:
    """Multiply `axis` of each sample by its own square matrix."""
    moved = images.movedim(axis, 1)
    return (upload_array(matrices, images.device) @ moved.flatten(2)).view(moved.shape).movedim(1, axis)


def simulate_thick_slices(
    images: Tensor, thicknesses_mm: np.ndarray, rng: np.random.Generator, axis: int = 2
) -> Tensor:
    """Average each sample into slices of its thickness along `axis`, and interpolate back linearly."""
    positions, matrices = np.arange(images.shape[axis]), []
    for thickness in np.maximum(thicknesses_mm / VOXEL_SPACING_MM, 1):
        centres = np.arange(-rng.random() * thickness * (thickness > 1), positions[-1] + thickness, thickness)
        distance = np.abs(positions.clip(centres[0], centres[-1]) - centres.clip(0, positions[-1])[:, None])
        average = ((thickness + 1) / 2 - distance).clip(0, 1)
        interpolation = (1 - np.abs(positions[:, None] - centres) / thickness).clip(0)
        matrix = interpolation @ (average / average.sum(1, keepdims=True))
        matrices.append(matrix / matrix.sum(1, keepdims=True))
    return filter_axis(images, matrices, axis)


def randomize_sharpness(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Blur or sharpen half of the samples."""
    return images.lerp(gaussian_blur(images, 0.8), draw_uniform(rng, images, -0.7, 1, probability=0.5)).clamp_(0, 1.5)


def draw_field_of_view(
    offsets: Tensor, rng: np.random.Generator, slab_probability: float, min_length_mm: float
) -> Tensor:
    """Masks ``(n, 1, k, j, i)`` of an axial slab, a narrow circular field or a coronal slab, or of everything."""
    count = len(offsets)
    is_limited = rng.random((count, 3)) < (0.1, 0.04, slab_probability)
    half_sizes = np.where(is_limited, rng.uniform((90, 50, min_length_mm / 2), (170, 100, 110), (count, 3)), 1e4)
    radius, half_depth, half_length = broadcast(half_sizes, offsets).split(1, 1)
    x, y, z = (offsets - broadcast(rng.normal(0, (25, 15, 10), (count, 3)), offsets)).abs_().split(1, 1)
    return ((torch.hypot(x, y) < radius) & (y < half_depth) & (z < half_length)).float()


def add_map_errors(maps: Tensor, rng: np.random.Generator) -> Tensor:
    """In some samples, erase random parts of the probability `maps`, as a failing segmentation does."""
    noise = draw_smooth_noise(maps.shape, 7.0, maps.device)
    return maps * (1 - (3 * (noise - 1.1)).clamp_(0, 1) * draw_uniform(rng, maps, 0.6, 1, probability=0.12))
