"""A segment selector with a button for each kind of region, and the list of regions marked so far."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import slicer
import vtk
from slicer.i18n import tr as _

from dualstream.core.guidance import ABLATION_KINDS, Side

from ..scene import mrml
from ..scene.mrml import Node
from ..scene.request import SegmentRegion
from ..scene.sides import find_side
from .parameter_binding import BEFORE_SELECTORS_PRIORITY, ParameterBinding, make_slot

_SIDES: tuple[Side, ...] = ("moving", "fixed")


class _Region(NamedTuple):
    kind: str
    node: Node
    segment_id: str
    side: Side


class RegionPicker(slicer.util.VTKObservationMixin):
    def __init__(
        self, ui: Any, binding: ParameterBinding, name: str, kinds: Sequence[str], on_change: Callable[[], None]
    ) -> None:
        """The widgets are <name>Selector, <name>SideMenu, <name>ListLabel, <name>ClearButton and <kind>Button.

        The regions are stored in the parameter <name>s, and their nodes in the references <name>0, <name>1, ...
        """
        super().__init__()
        self._binding, self._name, self._on_change = binding, name, on_change
        self._selector, self._side_menu, self._label, self._clear_button = (
            getattr(ui, name + suffix) for suffix in ("Selector", "SideMenu", "ListLabel", "ClearButton")
        )
        self._buttons = [getattr(ui, f"{kind}Button") for kind in kinds]
        self._side_menu.addItems([_("the moving scan"), _("the fixed scan")])
        self._selector.connect("currentSegmentChanged(QString)", on_change)
        # No segment signal is emitted when the new node is None, or has a segment with the same ID.
        self._selector.connect("currentNodeChanged(vtkMRMLNode*)", self._on_node_changed)
        for button, kind in zip(self._buttons, kinds, strict=True):
            button.connect("clicked()", make_slot(self._add_region, kind))
        self._clear_button.connect("clicked()", self.clear_regions)
        scene = slicer.mrmlScene
        self.addObserver(scene, scene.NodeAboutToBeRemovedEvent, self._on_removal, priority=BEFORE_SELECTORS_PRIORITY)

    def get_regions(self, kind: str) -> list[SegmentRegion]:
        return [(node, key, side) for region_kind, node, key, side in self._load_regions() if region_kind == kind]

    def clear_regions(self) -> None:
        self._save_regions([])

    def update_controls(self) -> None:
        texts = {
            "rigid": _("Rigid: {name}"),
            "focus": _("Focus: {name}"),
            "ignore": _("Ignored: {name}"),
            "tumor": _("Tumour: {name}"),
            "ablation_zone": _("Ablation zone: {name}"),
        }
        side_texts = {"fixed": _("on the fixed scan"), "moving": _("on the moving scan")}
        lines = [
            f"{texts[kind].format(name=_get_segment(node, segment_id).GetName())}, {side_texts[side]}"
            for kind, node, segment_id, side in self._load_regions()
        ]
        self._label.text = "\n".join(lines)
        self._label.visible = self._clear_button.visible = bool(lines)
        node = self._selector.currentNode()
        for button in self._buttons:
            button.enabled = _get_segment(node, self._selector.currentSegmentID()) is not None
        side = node and self._find_side(node)
        self._side_menu.enabled = node is not None and side is None
        if side:
            self._side_menu.currentIndex = _SIDES.index(side)

    def _find_side(self, node: Node) -> Side | None:
        binding = self._binding
        if side := find_side(node, binding["fixed"], binding["moving"]):
            return side
        if node in (binding["fixedContours"], *binding["carryFromFixed"]):
            return "fixed"
        return "moving" if node in binding["carry"] else None

    def _load_regions(self) -> list[_Region]:
        """Return the stored regions whose segments still exist."""
        stored = self._binding.get_parameter_node()
        regions = [
            _Region(kind, stored.GetNodeReference(f"{self._name}{index}"), segment_id, side)
            for index, (kind, segment_id, side) in enumerate(json.loads(stored.GetParameter(f"{self._name}s") or "[]"))
        ]
        return [region for region in regions if _get_segment(region.node, region.segment_id)]

    def _save_regions(self, regions: list[_Region]) -> None:
        stored = self._binding.get_parameter_node()
        stored.SetParameter(f"{self._name}s", json.dumps([(kind, key, side) for kind, _node, key, side in regions]))
        for index, region in enumerate(regions):
            mrml.set_references(stored, f"{self._name}{index}", region.node)
        self._on_change()

    def _add_region(self, kind: str) -> None:
        segment = self._selector.currentNode(), self._selector.currentSegmentID()
        regions = [region for region in self._load_regions() if (region.node, region.segment_id) != segment]
        if kind in ABLATION_KINDS:
            regions = [region for region in regions if region.kind != kind]
        self._save_regions([*regions, _Region(kind, *segment, _SIDES[self._side_menu.currentIndex])])

    def _on_node_changed(self) -> None:
        self._side_menu.currentIndex = 0
        self._on_change()

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_removal(self, scene: Any, event: str, node: Node) -> None:
        if self._selector.currentNode() is node:
            self._selector.setCurrentNode(None)


def _get_segment(node: Node | None, segment_id: str) -> Any:
    return node.GetSegmentation().GetSegment(segment_id) if node and segment_id else None
