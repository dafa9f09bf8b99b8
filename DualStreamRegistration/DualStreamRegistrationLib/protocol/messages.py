"""The tasks that Slicer sends to the worker, and the replies. Positions are in LPS millimetres.

*Node coordinates* are those of a node's own data. *World coordinates* are where the views show it, after its parent
transforms.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dualstream.core.field import Transform
from dualstream.core.guidance import Side
from dualstream.core.segmentation import Segmentation, SpatialData
from dualstream.core.volume import Volume
from dualstream.settings import Settings


@dataclass(frozen=True, eq=False)
class NodeData[T]:
    """A node's ``data`` in node coordinates, with its parent transforms, which are too slow to apply in Slicer."""

    data: T
    node_to_world: Transform
    world_to_node: Transform


@dataclass(frozen=True, eq=False)
class CarriedData:
    node: NodeData[Any]
    side: Side
    """The scan on which the data lies."""
    is_dose: bool = False
    source_files: tuple[Path, ...] = ()
    """For an export: the DICOM files of the image or dose from which the data was warped."""


@dataclass(frozen=True, eq=False)
class PreviousData:
    """What a correction needs of the result that it starts from, besides its transform."""

    report: dict[str, Any]
    guidance: bytes | None
    """Serialized; ``None`` if there was none or it was not stored."""
    keep_guidance: bool


@dataclass(frozen=True, eq=False)
class RegistrationTask:
    fixed: NodeData[Volume]
    moving: NodeData[Volume]
    settings: Settings
    carried: list[CarriedData]
    initial_transforms: tuple[Transform, ...]
    """Applied in order, they map fixed to moving world coordinates. Empty for the automatic search."""
    previous: PreviousData | None
    """The result to correct; `initial_transforms` then holds its transform."""
    guide_with_contours: bool
    optional_outputs: frozenset[str]
    """Any of ``translated``, ``jacobian`` and ``organs``."""
    request_options: dict[str, Any]
    """Keywords of `RegistrationRequest`, in which a `NodeData` stands for its data in world coordinates."""


@dataclass(frozen=True, eq=False)
class RegistrationReply:
    """On the fixed side everything is in world coordinates; on the moving side, in the moving node's coordinates."""

    fixed_to_moving: Transform
    moving_to_fixed: Transform
    extra_transforms: dict[str, Transform]
    """Fixed to moving, by role: ``rigid``, ``phi_o`` and ``phi_s``."""
    maps: dict[str, Volume]
    """By role: ``confidence``, ``estimated_error`` and ``jacobian``."""
    warped: Volume
    translated: Volume | None
    carried: list[SpatialData]
    """Each item of the task's ``carried``, on the other scan."""
    organs: dict[Side, Segmentation]
    report: dict[str, Any]
    page: str
    guidance: bytes


@dataclass(frozen=True, eq=False)
class ExportTask:
    output_directory: Path
    overwrite: bool
    export_failed: bool
    report: dict[str, Any]
    fixed: NodeData[Volume]
    moving: NodeData[Volume]
    fixed_files: tuple[Path, ...]
    moving_files: tuple[Path, ...]
    fixed_to_moving: Transform
    """From world coordinates to the moving node's coordinates."""
    warped: Volume
    carried: list[CarriedData]
    """The warped nodes as they are in the scene now."""


@dataclass(frozen=True)
class ExportReply:
    paths: list[Path]
    losses: list[str]
    """A sentence for each structure or image that DICOM could not hold whole."""
