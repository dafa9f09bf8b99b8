"""Every limit on an input volume. The grid checks need only a header, so they run before voxels are read."""

import math
from collections.abc import Sequence
from os import PathLike

import numpy as np

from ..errors import InputError
from .grid import Grid
from .modality import find_hounsfield_offset, sample_values
from .volume import Volume

MAX_VALUE_COUNT = 600_000_000
MAX_SIDE = 4096
"""Voxels along one axis."""
MIN_SPACING_MM = 0.02
MAX_EXTENT_MM = 5000
MIN_SCAN_EXTENT_MM, MAX_SCAN_EXTENT_MM = 15.0, 2500.0
MIN_SLICE_COUNT = 3
MIN_LEVEL_COUNT = 32
"""Distinct intensities of a scan."""
MIN_CONSTANT_FRACTION = 0.9
"""Of the foreground voxels of a label map, those that equal their neighbour."""
MIN_HOUNSFIELD_RANGE = 100


def validate_grid_size(shape: Sequence[int], path: str | PathLike[str], components: int = 1) -> None:
    """Raise `InputError` if an array of ``shape`` with ``components`` values per voxel exceeds the limits."""
    if max(shape) > MAX_SIDE or math.prod(shape) * components > MAX_VALUE_COUNT:
        raise InputError(
            f"{' x '.join(map(str, shape[::-1]))} voxels are too many; the limits are {MAX_SIDE} along an axis "
            f"and {MAX_VALUE_COUNT // 10**6} million values in all",
            path=path,
        )


def validate_grid_units(grid: Grid, path: str | PathLike[str]) -> None:
    """Raise `InputError` if the spacing of ``grid`` cannot be in millimetres."""
    if grid.spacing.max() < MIN_SPACING_MM or grid.extent.max() > MAX_EXTENT_MM:
        spacing = " x ".join(f"{step:.3g}" for step in grid.spacing)
        unit = "metres" if grid.spacing.max() < MIN_SPACING_MM else "another unit"
        raise InputError(f"a spacing of {spacing} seems to be in {unit}; save the image in millimetres", path=path)


def is_label_map(voxels: np.ndarray) -> bool:
    """Whether ``voxels`` are non-negative integers that, above the background, nearly always equal their neighbour."""
    slices = voxels[:: max(1, len(voxels) // 8)]
    if slices.min() < 0 or not np.array_equal(slices, np.rint(slices)):
        return False
    equal = (slices[..., 1:] == slices[..., :-1])[slices[..., 1:] > slices.min()]
    return bool(equal.size and equal.mean() > MIN_CONSTANT_FRACTION)


def _find_scan_defect(volume: Volume) -> str | None:
    shape, extent = volume.grid.shape, volume.grid.extent
    if min(shape) < MIN_SLICE_COUNT:
        return f"a 2D image, with {min(shape)} slice(s); registration needs a 3D scan"
    if extent.min() < MIN_SCAN_EXTENT_MM or extent.max() > MAX_SCAN_EXTENT_MM:
        return (
            f"measures {' x '.join(f'{side:.3g}' for side in extent)} mm, but each side must be "
            f"{MIN_SCAN_EXTENT_MM:g} to {MAX_SCAN_EXTENT_MM:g} mm; check that its spacing is in millimetres, not metres"
        )
    if volume.voxels.dtype.kind not in "buif":
        return f"holds {volume.voxels.dtype} values; registration needs one real number per voxel"
    levels = np.unique(sample_values(volume.voxels))
    if levels.size < 2:
        return "a constant image, with nothing to register" if levels.size else "holds no finite values"
    if levels.size < MIN_LEVEL_COUNT or is_label_map(volume.voxels):
        return f"looks like a label map ({levels.size} values in constant regions); give the scan itself"
    is_rescaled = levels[0] >= 0 or levels[-1] - levels[0] < MIN_HOUNSFIELD_RANGE
    if volume.modality == "ct" and is_rescaled and find_hounsfield_offset(volume.voxels) is None:
        return (
            f"is stated to be a CT, but its values, {levels[0]:.4g} to {levels[-1]:.4g}, are not Hounsfield units; "
            "give the original CT, or correct the modality"
        )
    return None


def validate_scan(volume: Volume) -> None:
    """Raise `InputError` if ``volume`` cannot be a CT or MR scan of a patient."""
    if defect := _find_scan_defect(volume):
        raise InputError(defect, path=volume.name)
