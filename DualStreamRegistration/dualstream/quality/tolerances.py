"""Tolerances of the quality table. Imports only the standard library, for use in Slicer's own process."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

from ..errors import InputError

MIN_DEFAULT_DISTANCE_MM = 2.0
"""Manual contours and landmarks are not more precise than this, whatever the voxel size."""
MAX_DEFAULT_MEAN_DISTANCE_MM = 5.0
"""Thick slices do not justify a larger mean error."""


@dataclass(frozen=True)
class Tolerances:
    """Limits of the quality table. The Dice and distance defaults follow AAPM TG-132."""

    min_dice: float = 0.8
    max_mean_distance_mm: float | None = None
    """For mean TRE, surface distance and inverse consistency. ``None`` derives it from the voxel size."""
    max_distance_mm: float | None = None
    """For HD95, and the largest TRE and inverse consistency error. ``None`` derives it from the voxel size."""
    max_volume_change_percent: float = 10.0
    max_rigid_volume_change_percent: float = 1.0
    max_estimated_error_mm: float = 6.0
    """For the estimated error of a warped structure."""
    min_margin_mm: float = 5.0
    """The required ablation margin."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is None and field.default is None:
                continue
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
                raise InputError(f"tolerance {field.name} is {value!r}; expected a positive number")
        if self.min_dice > 1:
            raise InputError(f"tolerance min_dice is {self.min_dice!r}; expected at most 1")

    def resolve_distances(self, voxel_size_mm: float) -> Self:
        """Return a copy whose unset distances are derived from the longest voxel edge of either scan."""
        default_mm = round(max(MIN_DEFAULT_DISTANCE_MM, voxel_size_mm), 1)
        return replace(
            self,
            max_distance_mm=self.max_distance_mm or default_mm,
            max_mean_distance_mm=self.max_mean_distance_mm or min(default_mm, MAX_DEFAULT_MEAN_DISTANCE_MM),
        )


def load_tolerances(source: object) -> Tolerances:
    """Load a JSON file or a mapping whose keys are fields of `Tolerances`. Omitted fields keep their defaults."""
    if source is None or isinstance(source, Tolerances):
        return source or Tolerances()
    path = Path(source) if isinstance(source, str | PathLike) else None
    try:
        values = json.loads(path.read_bytes(), object_pairs_hook=_validate_keys) if path else source
        if not isinstance(values, Mapping):
            raise InputError('expected a JSON object or a dictionary, such as {"min_dice": 0.85}')
        return Tolerances(**_validate_keys(list(values.items())))
    except OSError as error:
        raise InputError(f"cannot read the tolerances: {error.strerror}", path=path) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"the tolerances are not valid JSON: {error}", path=path) from error
    except InputError as error:
        raise InputError(str(error), path=path) from error


def _validate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names, keys = [field.name for field in fields(Tolerances)], [key for key, _ in pairs]
    for key in keys:
        if key not in names:
            raise InputError(f"unknown tolerance {key!r}; expected one of {', '.join(names)}")
        if keys.count(key) > 1:
            raise InputError(f"tolerance {key} is given {keys.count(key)} times")
    return dict(pairs)
