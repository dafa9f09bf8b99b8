"""Scores every translation by FFT, for a batch of rotations, and fits the best starts rigidly."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..core.affine import apply_matrix, make_matrix
from ..core.grid import Grid
from ..tensor_ops.filters import get_constant
from ..tensor_ops.image import TensorImage, get_grid_points
from .affine import AffineFit, fit_affine_batch
from .alignment_features import ORGANS, compute_features, rotate_features
from .parameters import alignment as parameters
from .scan_pair import ScanPair


def _find_fft_size(size: float) -> int:
    return min(n for n in (2**power * odd for power in range(1, 12) for odd in (1, 3, 5, 7, 9, 15)) if n >= size)


def _compute_spectra(features: Tensor, size: list[int]) -> Tensor:
    """Return the spectra of the weighted ``features`` ``(..., channels, k, j, i)``, their energy and their weight."""
    values, weight = features.split(features.shape[-4] - 1, -4)
    weighted = values * weight
    return torch.fft.rfftn(torch.cat([weighted, (weighted * values).sum(-4, keepdim=True), weight], -4), size)


def _list_shifts(fft_size: int, length: int, larger_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the shift that each circular index stands for, and whether it is free of wrap-around."""
    indices = np.arange(fft_size)
    is_positive, is_negative = indices < larger_length, indices - fft_size > -length
    return np.where(is_positive, indices, indices - fft_size), is_positive != is_negative


def search_translations(
    smaller: TensorImage, larger: TensorImage, rotations: np.ndarray
) -> list[tuple[float, np.ndarray]]:
    """Return scored 4x4 matrices between two feature images: a few for each orthogonal matrix in ``rotations``."""
    device, frames = smaller.data.device, larger.grid.direction.T @ rotations @ smaller.grid.direction
    extent = np.sqrt(frames**2 @ smaller.grid.extent**2).max(0)
    shape = tuple(np.maximum(np.rint(extent / larger.grid.spacing), 2).astype(int)[::-1])
    box = Grid.from_parts(shape, larger.grid.spacing, direction=larger.grid.direction)
    box_to_smaller = np.array([make_matrix(r.T, smaller.grid.centre - r.T @ box.centre) for r in rotations])
    lengths = list(zip(shape, larger.grid.shape, strict=True))
    size = [_find_fft_size(sum(n) - f * min(n)) for n, f in zip(lengths, parameters.MIN_OVERLAP_BY_AXIS, strict=True)]
    shifts, (k, j, i) = zip(*(_list_shifts(n, *pair) for n, pair in zip(size, lengths, strict=True)), strict=True)
    is_valid = get_constant(k, device)[:, None, None] * get_constant(np.outer(j, i), device)
    spectra, points = _compute_spectra(larger.data, size), get_grid_points(box, device).reshape(-1, 3).T

    def find_plane_maxima(matrices: Tensor, frames: Tensor) -> Tensor:
        rotated = smaller.sample_points((matrices[:, :3, :3] @ points + matrices[:, :3, 3:]).mT, "zeros")
        own = _compute_spectra(rotate_features(rotated.transpose(0, 1), frames).unflatten(-1, shape), size).conj()
        products = [(own[:, :-2] * spectra[:-2]).sum(1), own[:, -2] * spectra[-1], own[:, -1] * spectra[-2]]
        cross, energy, larger_energy = torch.fft.irfftn(torch.stack(products), size)
        full_energy = energy.amax((1, 2, 3), keepdim=True) + 1e-9
        scores = cross * (energy * larger_energy).clamp_(min=parameters.MIN_ENERGY_FRACTION * full_energy**2).rsqrt_()
        scores *= (energy / full_energy).clamp_(min=1e-9).pow_(parameters.SEARCH_OVERLAP_EXPONENT).mul_(is_valid)
        return torch.stack(scores.flatten(2).max(2))

    batches = (get_constant(x, device).split(parameters.ROTATIONS_PER_BATCH) for x in (box_to_smaller, frames))
    scores, indices = torch.cat(list(map(find_plane_maxima, *batches)), 1).cpu().numpy()
    # Anatomy repeats along the body's axis, so the alternatives are the local maxima along k.
    scores = np.where((scores >= np.roll(scores, 1, 1)) & (scores >= np.roll(scores, -1, 1)), scores, -1)
    found = []
    for rotation_index, plane_scores in enumerate(scores):
        for plane in np.argsort(-plane_scores)[: parameters.PEAKS_PER_ROTATION]:
            peak = (plane, *divmod(int(indices[rotation_index, plane]), size[2]))
            shift = np.array([axis_shifts[index] for axis_shifts, index in zip(shifts, peak, strict=True)])
            box_to_larger = larger.grid.get_subgrid(shift, shift + shape).index_to_world @ box.world_to_index
            found.append((float(plane_scores[plane]), box_to_larger @ np.linalg.inv(box_to_smaller[rotation_index])))
    return sorted(found, key=lambda entry: -entry[0])


def _coarsen_images(images: list[TensorImage], spacing_mm: float) -> list[TensorImage]:
    return [TensorImage(image.downsample(grid := image.grid.with_spacing(spacing_mm)), grid) for image in images]


class RigidSearch:
    """The feature pyramids of ``pair``. Every matrix in the interface maps the reference to the floating scan."""

    def __init__(self, pair: ScanPair) -> None:
        volumes = [np.prod(scan.grid.extent) for scan in pair.scans]
        self._order = slice(None, None, -1 if volumes[0] > volumes[1] else 1)
        cell_volume = max(min(volumes) / parameters.CELL_COUNT, max(volumes) / parameters.LARGER_CELL_COUNT)
        spacing = max(cell_volume ** (1 / 3), parameters.MIN_CELL_SIZE_MM)
        self.organ_weight_sum = float(pair.organ_weights.sum())
        amplitudes = parameters.SEARCH_ORGAN_AMPLITUDE * pair.organ_weights.sqrt() if self.organ_weight_sum else None
        self._fine = [
            compute_features(scan, scan.grid.with_spacing(spacing / 2), amplitudes, mask)
            for scan, mask in list(zip(pair.scans, pair.weight_masks, strict=True))[self._order]
        ]
        self._cell_size_mm, self._coarse = spacing, _coarsen_images(self._fine, spacing)

    def _invert_if_swapped(self, matrix: np.ndarray) -> np.ndarray:
        """Convert between reference-to-floating and smaller-to-larger."""
        return matrix if self._order.step == 1 else np.linalg.inv(matrix)

    def _get_level(self, fine: bool, use_organs: bool) -> list[TensorImage]:
        level = self._fine if fine else self._coarse
        return level if use_organs else [TensorImage(torch.cat([d[: ORGANS.start], d[-1:]]), g) for d, g in level]

    def compute_score(self, fit: AffineFit) -> float:
        """Return the figure by which alignments are ranked."""
        organ_weight = parameters.ORGAN_SCORE_WEIGHT * min(self.organ_weight_sum / parameters.FULL_ORGAN_WEIGHT_SUM, 1)
        overlap = fit.overlap_fraction**parameters.SCORE_OVERLAP_EXPONENT
        overlap *= min(fit.overlap_fraction / parameters.MIN_RELIABLE_OVERLAP, 1)
        return (fit.correlation + organ_weight * fit.organ_dice) * overlap

    def list_distinct(self, matrices: Sequence[np.ndarray], count: int) -> list[int]:
        """Return the indices of the first ``count`` of ``matrices`` that are far from all earlier selected ones."""
        corners = self._coarse[0].grid.get_corners()
        limit = parameters.MIN_START_DISTANCE * np.linalg.norm(corners - corners.mean(0), axis=1).mean()
        mapped, indices = [apply_matrix(self._invert_if_swapped(matrix), corners) for matrix in matrices], list[int]()
        for index, points in enumerate(mapped):
            if len(indices) < count and all(np.linalg.norm(points - mapped[n], axis=1).mean() > limit for n in indices):
                indices.append(index)
        return indices

    def find_starts(self, rotations: Sequence[np.ndarray], use_organs: bool) -> list[np.ndarray]:
        """Return rigid matrices with the given 3x3 ``rotations``, in descending order of score."""
        level = self._get_level(False, use_organs)
        if len(rotations) > parameters.ROTATIONS_PER_BATCH:
            level = _coarsen_images(level, parameters.MANY_ROTATIONS_CELL_RATIO * self._cell_size_mm)
        smaller, larger = level
        found = search_translations(
            smaller, larger, np.array([self._invert_if_swapped(rotation) for rotation in rotations])
        )
        return [self._invert_if_swapped(matrix) for _, matrix in found]

    def fit_starts(self, starts: Sequence[np.ndarray], use_organs: bool, fine: bool = False) -> list[AffineFit]:
        """Fit ``starts`` rigidly, and return the fits in descending order of score."""
        smaller, larger = self._get_level(fine, use_organs)
        iteration_count = parameters.FINE_ITERATIONS if fine else parameters.COARSE_ITERATIONS
        fits = fit_affine_batch(smaller, larger, list(map(self._invert_if_swapped, starts)), True, iteration_count)
        fits = [fit._replace(matrix=self._invert_if_swapped(fit.matrix)) for fit in fits]
        return sorted(fits, key=self.compute_score, reverse=True)
