"""Optional inputs that initialize, constrain or correct a registration."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..errors import InputError
from .field import Field, Transform
from .names import normalize_name
from .volume import Volume

Side = Literal["fixed", "moving"]
SIDES: tuple[Side, Side] = ("fixed", "moving")
OPPOSITE_SIDE: dict[str, Side] = {"fixed": "moving", "moving": "fixed"}
REGION_KINDS = ("rigid", "focus", "ignore")
ABLATION_KINDS = ("tumor", "ablation_zone")
"""The regions between which an ablation margin is measured; a run has at most one of each."""
ORGAN_NAMES = ("liver", "right kidney", "left kidney", "spleen")
"""The organs that are segmented automatically, in the order of their label values 1 to 4."""
MAX_LANDMARK_COUNT = 2000

type Landmarks = tuple[np.ndarray, np.ndarray]
"""Fixed points and the corresponding moving points, each ``(n, 3)``."""


@dataclass(frozen=True, eq=False)
class Region:
    """The non-zero voxels of ``mask``, which was drawn on the scan ``side`` and may have any grid."""

    mask: Volume
    side: Side


@dataclass(frozen=True, eq=False)
class Guidance:
    """Positions are LPS millimetres. ``initial`` and ``previous`` map fixed points to moving points."""

    initial: Transform | None = None
    """A 4x4 matrix or a field that replaces the global search."""
    previous: Field | None = None
    """An earlier result for the same pair. Only the refinement runs."""
    landmarks: Landmarks | None = None
    """The point pairs that the transform must interpolate."""
    contours: tuple[tuple[Volume, Volume], ...] = ()
    """Masks of the same structure on the fixed and on the moving scan."""
    rigid: tuple[Region, ...] = ()
    """Regions that each move rigidly."""
    focus: tuple[Region, ...] = ()
    """If there are any, image similarity outside these regions is down-weighted."""
    ignore: tuple[Region, ...] = ()
    """Image similarity inside these regions has zero weight."""
    previous_inverse: Field | None = None
    """The inverse of ``previous``. Without it, the inverse is computed where it is needed."""
    target_organ: str | None = None
    """One of `ORGAN_NAMES`: the organ whose accuracy decides the fit and the verdict."""

    def __post_init__(self) -> None:
        if self.target_organ not in (None, *ORGAN_NAMES):
            raise InputError(f"{self.target_organ!r} is not one of {', '.join(ORGAN_NAMES)}", parameter="target")
        if self.landmarks is None:
            return
        fixed, moving = (np.asarray(points, float) for points in self.landmarks)
        if fixed.shape != moving.shape or fixed.shape[1:] != (3,):
            message = f"fixed has shape {fixed.shape} and moving has {moving.shape}; both must be (n, 3) with equal n"
            raise InputError(message, parameter="landmarks")
        if not np.isfinite(fixed + moving).all():
            raise InputError("a coordinate is not finite", parameter="landmarks")
        if len(fixed) > MAX_LANDMARK_COUNT:
            raise InputError(f"{len(fixed)} pairs exceed the limit of {MAX_LANDMARK_COUNT}", parameter="landmarks")

    def count_by_kind(self) -> dict[str, int]:
        """Return the number of items of each kind that is present, as in the report's ``guidance``."""
        counts = {name: len(getattr(self, name)) for name in ("contours", *REGION_KINDS)}
        counts |= {name: int(getattr(self, name) is not None) for name in ("initial", "previous", "target_organ")}
        counts["landmarks"] = 0 if self.landmarks is None else len(self.landmarks[0])
        return {name: count for name, count in counts.items() if count}


def parse_organ_name(name: str | None) -> str | None:
    """Return the entry of `ORGAN_NAMES` that ``name`` spells in any case, with spaces, hyphens or underscores."""
    organ = normalize_name((name or "").replace("-", " "))
    if organ and organ not in ORGAN_NAMES:
        raise InputError(f"there is no organ {name!r}; choose from {', '.join(ORGAN_NAMES)}", parameter="target")
    return organ or None
