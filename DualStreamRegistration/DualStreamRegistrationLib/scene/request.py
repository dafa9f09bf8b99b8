"""A registration request in terms of nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dualstream.core.guidance import ABLATION_KINDS, REGION_KINDS, Side
from dualstream.core.volume import Modality
from dualstream.settings import Settings

from .mrml import Node
from .result import Result
from .sides import find_side

type SegmentRegion = tuple[Node, str, Side]
"""A segmentation node, a segment's name or ID, and the scan that it was drawn on."""


@dataclass(frozen=True, eq=False)
class Request:
    """The keywords of `register`, which ``docs/slicer-scripting.md`` describes."""

    fixed: Node
    moving: Node
    segmentation: Node | None = None
    carry: Sequence[Node] = ()
    carry_from_fixed: Sequence[Node] = ()
    preset: str = Settings.preset
    device: str = Settings.device
    weights: str | Path | None = None
    fixed_modality: Modality | None = None
    moving_modality: Modality | None = None
    keep_alignment: bool = False
    previous: Result | None = None
    replace_previous: bool = False
    keep_guidance: bool = True
    fixed_segmentation: Node | None = None
    guide_with_contours: bool = False
    landmarks: tuple[Node, Node] | None = None
    guide_with_landmarks: bool = True
    rigid: Sequence[SegmentRegion] = ()
    focus: Sequence[SegmentRegion] = ()
    ignore: Sequence[SegmentRegion] = ()
    target: str | None = None
    tumor: SegmentRegion | None = None
    ablation_zone: SegmentRegion | None = None
    tolerances: str | Path | Mapping[str, Any] | None = None
    outputs: Mapping[str, Node] = field(default_factory=dict)
    translated: bool = False
    streams: bool = False
    jacobian: bool = False
    organs: bool = False
    allow_different_patients: bool = False
    accept_failed: bool = False

    @property
    def carried(self) -> list[Node]:
        nodes = (self.segmentation, *self.carry, *self.carry_from_fixed)
        return list(dict.fromkeys(node for node in nodes if node is not None))

    @property
    def regions(self) -> list[tuple[str, SegmentRegion]]:
        regions = [(kind, region) for kind in REGION_KINDS for region in getattr(self, kind)]
        return regions + [(kind, getattr(self, kind)) for kind in ABLATION_KINDS if getattr(self, kind)]

    @property
    def input_nodes(self) -> list[Node]:
        nodes = [self.fixed, self.moving, *self.carried, self.fixed_segmentation, *(self.landmarks or ())]
        nodes += [region[0] for _, region in self.regions]
        return [node for node in nodes if node is not None]

    @property
    def settings(self) -> Settings:
        return Settings(self.preset, self.device, resolve_path(self.weights) if self.weights else None, self.streams)

    def get_scan(self, side: Side) -> Node:
        return self.fixed if side == "fixed" else self.moving

    def get_carried_side(self, node: Node) -> Side:
        """Return the scan that a carried node lies on. What the scene records overrides the keyword that gave it."""
        return find_side(node, self.fixed, self.moving) or ("fixed" if node in self.carry_from_fixed else "moving")


def resolve_path(path: str | Path) -> Path:
    """Make ``path`` absolute, because the worker keeps the working directory that Slicer had when it started it."""
    return Path(path).expanduser().resolve()
