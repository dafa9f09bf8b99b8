"""What to register. The command line, the Python API, cohorts and the Slicer worker all build this request."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..settings import Settings

if TYPE_CHECKING:
    from ..core.field import Transform
    from ..quality.tolerances import Tolerances
    from .guidance import PreviousResult
    from .result import Result
    from .sources import LabelSource, PathSource, PointSource, VolumeSource

type RegionSource = Sequence[Any]
"""``(side, labels, *segment names)``. The side is ``fixed`` or ``moving``; without names, every segment is taken."""

_NON_PATH_SUFFIXES = ("_modality", "_series", "_coordinates", "_form", "target", "reviewer", "comment", "previous")


@dataclass(frozen=True, eq=False)
class RegistrationRequest:
    """Each input is a path or an object in memory. The fields are named like the options of ``dualstream register``."""

    fixed: VolumeSource
    moving: VolumeSource
    settings: Settings = field(default_factory=Settings)
    _: KW_ONLY

    # How to read the inputs
    fixed_modality: str | None = None
    moving_modality: str | None = None
    fixed_series: str | int | None = None
    moving_series: str | int | None = None
    point_coordinates: str | None = None
    nifti_form: str | None = None
    allow_different_patients: bool = False

    # Data that is warped or scored, and that never influences the registration
    moving_labels: LabelSource | None = None
    fixed_labels: LabelSource | None = None
    moving_points: PointSource | None = None
    fixed_points: PointSource | None = None
    moving_doses: Sequence[VolumeSource] = ()
    fixed_doses: Sequence[VolumeSource] = ()
    moving_images: Sequence[VolumeSource] = ()
    fixed_images: Sequence[VolumeSource] = ()

    # Guidance
    initial_transform: PathSource | Sequence[PathSource] | Transform | None = None
    previous: PathSource | Result | PreviousResult | None = None
    landmarks: Sequence[PointSource] | None = None
    guide_contours: Sequence[LabelSource] | None = None
    rigid: Sequence[RegionSource] = ()
    focus: Sequence[RegionSource] = ()
    ignore: Sequence[RegionSource] = ()
    target: str | None = None
    tumor: RegionSource | None = None
    ablation_zone: RegionSource | None = None

    # The report
    tolerances: PathSource | Mapping[str, float] | Tolerances | None = None
    reviewer: str = ""
    comment: str = ""
    accuracy_level: int | None = None
    identify: bool = False

    @property
    def input_paths(self) -> tuple[Path, ...]:
        """The user's files, which no output may replace. A previous result may be corrected in place."""
        values = [getattr(self, entry.name) for entry in fields(self) if not entry.name.endswith(_NON_PATH_SUFFIXES)]
        return tuple(_iter_paths(values))


def _iter_paths(value: object) -> Iterator[Path]:
    if isinstance(value, str | PathLike):
        yield Path(value)
    elif isinstance(value, list | tuple):
        is_region = len(value) > 1 and isinstance(value[0], str) and value[0] in ("fixed", "moving")
        for item in value[1:2] if is_region else value:
            yield from _iter_paths(item)
