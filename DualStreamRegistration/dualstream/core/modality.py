"""Distinguishes CT from MR by the intensities, and finds the offset of a CT that is not stored in Hounsfield units."""

import math

import numpy as np

from .volume import Modality, Volume

SAMPLE_COUNT = 200_000
MAX_FAT_HU = -60
SOFT_TISSUE_HU = (0, 200)
MIN_FAT_OR_AIR_FRACTION, MIN_SOFT_TISSUE_FRACTION = 0.01, 0.02
STORAGE_OFFSETS = (1024, 32768)
"""Constants that are added to Hounsfield units to store them unsigned."""
MIN_TISSUE_HU = -700
FAT_AND_SOFT_TISSUE_HU = (-160, 230)
MIN_FAT_AND_SOFT_TISSUE_FRACTION = 0.7
"""Of the voxels above `MIN_TISSUE_HU`. The tissue intensities of an MR are never so concentrated."""


def sample_values(voxels: np.ndarray) -> np.ndarray:
    """Return about `SAMPLE_COUNT` evenly spaced values of ``voxels``, without those that are not finite."""
    stride = max(1, round(math.sqrt(voxels.size / SAMPLE_COUNT)))
    values = voxels[:, ::stride, ::stride].astype(np.float32).ravel()
    return values[np.isfinite(values)]


def _compute_fraction(values: np.ndarray, low: float, high: float) -> float:
    return np.count_nonzero((values > low) & (values < high)) / max(values.size, 1)


def _has_hounsfield_distribution(values: np.ndarray) -> bool:
    return (
        _compute_fraction(values, -np.inf, MAX_FAT_HU) > MIN_FAT_OR_AIR_FRACTION
        and _compute_fraction(values, *SOFT_TISSUE_HU) > MIN_SOFT_TISSUE_FRACTION
    )


def find_hounsfield_offset(voxels: np.ndarray) -> int | None:
    """Return the constant by which ``voxels`` exceed Hounsfield units, or ``None`` if they do not resemble a CT."""
    values = sample_values(voxels)
    # The minimum is excluded because an MR may be padded with one negative value.
    values = values[values > values.min(initial=np.inf)]
    for offset in STORAGE_OFFSETS:
        tissue = values[values > offset + MIN_TISSUE_HU] - offset
        is_concentrated = _compute_fraction(tissue, *FAT_AND_SOFT_TISSUE_HU) > MIN_FAT_AND_SOFT_TISSUE_FRACTION
        if is_concentrated and tissue.size > MIN_SOFT_TISSUE_FRACTION * values.size:
            return offset if _has_hounsfield_distribution(tissue) else None
    return 0 if _has_hounsfield_distribution(values) else None


def guess_modality(voxels: np.ndarray) -> Modality:
    """Return ``"ct"`` if ``voxels`` are distributed like Hounsfield units, with or without a storage offset."""
    return "mr" if find_hounsfield_offset(voxels) is None else "ct"


def get_modality(volume: Volume) -> Modality:
    """Return the stated modality of ``volume``, or else the one that its intensities suggest."""
    return volume.modality or guess_modality(volume.voxels)
