"""Stacks a DICOM series into a volume in which every slice lies where its header says."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...core.grid import Grid
from ...core.provenance import DataLoss
from ...core.validation import validate_grid_size, validate_grid_units
from ...core.volume import Modality, Volume
from ...errors import InputError
from .pixels import decode_slices
from .series import Series
from .sorting import MIN_WIDE_GAP_RATIO, get_max_gap

_MODALITIES: dict[str, Modality] = {"CT": "ct", "MR": "mr"}
_POSITION_TOLERANCE_MM, _POSITION_TOLERANCE_GAPS = 0.05, 0.02
"""How far a slice may lie from a regular stack and still count as part of it: the larger of the two."""
_MAX_UPSAMPLING_FACTOR = 4
_MULTIPLE_TOLERANCE = 0.1


@dataclass(frozen=True, eq=False)
class DicomVolume(Volume):
    """A volume with the series that it was read from, which exported objects reference."""

    series: Series = field(kw_only=True, repr=False)


def read_dicom_volume(series: Series, path: Path) -> DicomVolume:
    """Decode ``series``. The grid is sheared if the gantry was tilted; uneven slices are interpolated linearly."""
    if not str(series.header.get("PhotometricInterpretation", "MONOCHROME2")).startswith("MONOCHROME"):
        raise InputError("these are RGB or other colour images; a grey-level scan is needed", path=path)
    validate_grid_size((len(series.slices), *series.slices[0].grid.shape[1:]), path)
    positions = series.positions_mm - series.positions_mm[0]
    gaps, count = np.diff(positions), len(positions)
    stacking_axis = _get_stacking_axis(series, path)
    planes, losses = decode_slices(series.slices), list(series.losses)
    if series.skipped_files:
        message = (
            f"{len(series.skipped_files)} of the DICOM files are corrupt or belong to no volume, and were skipped."
        )
        losses.append(DataLoss(message, caps_verdict=False))
    tolerance_mm = max(_POSITION_TOLERANCE_MM, _POSITION_TOLERANCE_GAPS * gaps.mean())
    if np.abs(positions - np.linspace(0, positions[-1], count)).max() > tolerance_mm:
        losses.append(_check_uneven_gaps(series, path))
        count = min(round(positions[-1] / gaps.min()) + 1, _MAX_UPSAMPLING_FACTOR * count)
        planes = _interpolate_planes(planes, positions, count)
    if series.header.get("DoseUnits") == "RELATIVE":
        losses.append(DataLoss("The RTDOSE holds relative values, not gray.", caps_verdict=False))
    matrix = series.slices[0].grid.index_to_world.copy()
    matrix[:3, 2] = stacking_axis * positions[-1] / (count - 1)
    grid = Grid((count, *series.slices[0].grid.shape[1:]), matrix)
    validate_grid_size(grid.shape, path)
    validate_grid_units(grid, path)
    voxels, modality = _stack_planes(planes, grid.shape), _MODALITIES.get(series.identity.modality)
    return DicomVolume(voxels, grid, modality, str(path), identity=series.identity, losses=tuple(losses), series=series)


def _get_stacking_axis(series: Series, path: Path) -> np.ndarray:
    """The displacement of a slice's origin for each millimetre along the normal."""
    first, positions = series.slices[0].grid, series.positions_mm - series.positions_mm[0]
    offsets = np.array([item.grid.origin for item in series.slices]) - first.origin
    axis = offsets[-1] / positions[-1]
    if np.linalg.norm(offsets - positions[:, None] * axis, axis=1).max() > first.spacing[:2].min() / 2:
        raise InputError("the slices are shifted against each other and do not form one stack", path=path)
    is_tilted = np.linalg.norm(offsets[-1] - positions[-1] * series.normal) >= 2 * _POSITION_TOLERANCE_MM
    return axis if is_tilted else series.normal


def _check_uneven_gaps(series: Series, path: Path) -> DataLoss:
    """Raise if slices are missing. Otherwise describe the interpolation, which caps the verdict if they may be."""
    gaps = np.diff(series.positions_mm)
    message = f"The slices of the {series.identity.modality} are {gaps.min():.3g} to {gaps.max():.3g} mm apart"
    if series.slices[0].frame_index is not None and series.identity.modality == "RTDOSE":
        return DataLoss(f"{message}, and were interpolated to an even spacing.", caps_verdict=False)
    # A series may change its slice thickness along the way, and each thickness has its own regular spacing.
    thicknesses = np.array([item.get_number("SliceThickness") for item in series.slices])
    spacings = thicknesses.copy()
    for thickness in np.unique(thicknesses):
        if (within := (thicknesses[:-1] == thickness) & (thicknesses[1:] == thickness)).any():
            spacings[thicknesses == thickness] = np.quantile(gaps[within], 0.25, method="lower")
    ratios = gaps / np.maximum(spacings[:-1], spacings[1:])
    is_wide = ratios >= MIN_WIDE_GAP_RATIO
    is_isolated = np.convolve(is_wide, [1, 1, 1])[1:-1] == 1
    skips_instance = np.abs(np.diff([item.get_number("InstanceNumber") for item in series.slices])) > 1
    is_missing = is_wide & (np.abs(ratios - np.rint(ratios)) < _MULTIPLE_TOLERANCE) & (is_isolated | skips_instance)
    is_missing |= gaps > get_max_gap(series)
    if is_missing.any():
        index = int(np.argmax(gaps * is_missing))
        cause = "this file is truncated or corrupt, and " if series.skipped_files else ""
        raise InputError(
            f"{cause}slices are missing: there is a gap of {gaps[index]:.3g} mm after slice {index + 1} of "
            f"{len(series.slices)}, where the regular spacing is {spacings[index]:.3g} mm; export the series again",
            path=series.skipped_files[0] if cause else path,
        )
    suffix = "; slices may be missing." if is_wide.any() else "."
    return DataLoss(f"{message}, and were interpolated to an even spacing{suffix}", caps_verdict=bool(is_wide.any()))


def _interpolate_planes(planes: Iterator[np.ndarray], positions: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Yield ``count`` evenly spaced planes, holding only two of the input ``planes`` at a time."""
    index, lower, upper = 0, next(planes), next(planes)
    for position in np.linspace(0, positions[-1], count):
        while position > positions[index + 1]:
            index, lower, upper = index + 1, upper, next(planes)
        weight = np.float32((position - positions[index]) / (positions[index + 1] - positions[index]))
        plane = (1 - weight) * lower.astype(np.float32) + weight * upper.astype(np.float32)
        yield plane if "f" in (lower.dtype.kind, upper.dtype.kind) else np.rint(plane).astype(np.int32)


def _stack_planes(planes: Iterator[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Stack as int16 if all values fit, which halves the memory of a CT, and otherwise as float32."""
    voxels: np.ndarray = np.empty(shape, np.int16)
    for index, plane in enumerate(planes):
        if voxels.dtype == np.int16 and not _fits_int16(plane):
            previous, voxels = voxels[:index], np.empty(shape, np.float32)
            voxels[:index] = previous
            del previous
        voxels[index] = plane
    return voxels


def _fits_int16(plane: np.ndarray) -> bool:
    is_in_range = plane.min() >= -32768 and plane.max() <= 32767
    return bool(is_in_range and (plane.dtype.kind != "f" or np.array_equal(plane, np.rint(plane))))
