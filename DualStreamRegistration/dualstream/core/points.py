"""Points in LPS millimetres, and their pairing by label."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from ..errors import InputError
from .names import normalize_name
from .provenance import DataLoss, DicomIdentity


@dataclass(frozen=True, eq=False)
class Points:
    positions: np.ndarray
    """``(n, 3)``, LPS millimetres."""
    labels: tuple[str, ...] = ()
    """One for each point, or none."""
    name: str = "points"
    """Identifies them in error messages. Never written to a report."""
    document: dict[str, Any] | None = None
    """The structure of their markups file, so that a line or a curve is written back as one."""
    _: KW_ONLY
    identity: DicomIdentity | None = None
    losses: tuple[DataLoss, ...] = ()

    def __post_init__(self) -> None:
        if not self.positions.size:
            raise InputError("there are no points", path=self.name)
        if self.positions.shape[1:] != (3,):
            raise InputError(f"positions must have the shape (n, 3), not {self.positions.shape}", path=self.name)
        if not (is_finite := np.isfinite(self.positions).all(1)).all():
            raise InputError(f"point {is_finite.argmin() + 1} has a coordinate that is not finite", path=self.name)


def pair_points(reference: Points, points: Points) -> Points:
    """``points`` in the order of their partners in ``reference``: by label if the labels are equal, else by index."""
    if len(reference.positions) != len(points.positions):
        raise InputError(
            f"this list has {len(points.positions)} points and the other scan's has {len(reference.positions)}; "
            "the counts must be equal",
            path=points.name,
        )
    for get_key in (str, normalize_name):
        expected, actual = (list(map(get_key, item.labels)) for item in (reference, points))
        shared = set(expected) & set(actual) - {""}
        if len(shared) == len(reference.positions):
            order = [actual.index(key) for key in expected]
            return replace(points, positions=points.positions[order], labels=reference.labels, document=None)
    for index, keys in enumerate(zip(expected, actual, strict=False)):
        if keys[0] != keys[1] and shared.intersection(keys):
            raise InputError(
                f"this list has {points.labels[index]!r} where the other scan's has {reference.labels[index]!r}, and "
                "they share only some labels; give corresponding points the same label",
                path=points.name,
            )
    return points
