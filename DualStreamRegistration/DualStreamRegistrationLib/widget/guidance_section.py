"""The sections in which the user adds what is known: contours, landmarks, regions, and an ablation's structures."""

from collections.abc import Callable
from typing import Any

import slicer
from slicer.i18n import tr as _

from dualstream.core.guidance import ABLATION_KINDS, REGION_KINDS
from dualstream.errors import InputError

from ..scene import mrml
from ..scene.mrml import Node
from ..scene.result import PREFIX
from .parameter_binding import ParameterBinding, make_slot
from .region_picker import RegionPicker

_FOLLOWS_VIEW_ATTRIBUTE = PREFIX + "followsView"
_MOVING_LANDMARK_COLOR = (0.3, 0.8, 1.0)


class GuidanceSection:
    def __init__(
        self, ui: Any, binding: ParameterBinding, on_change: Callable[[], None], show_scan: Callable[[str], None]
    ) -> None:
        """``show_scan`` shows the ``fixed`` scan, the ``moving`` one as warped, or the ``original`` moving one."""
        self._binding, self._show_scan = binding, show_scan
        self._regions = RegionPicker(ui, binding, "region", REGION_KINDS, on_change)
        self._ablation = RegionPicker(ui, binding, "ablation", ABLATION_KINDS, on_change)
        for side in ("fixed", "moving"):
            getattr(ui, f"{side}PlaceButton").connect("clicked()", make_slot(self._start_placement, side))

    def cleanup(self) -> None:
        self._regions.removeObservers()
        self._ablation.removeObservers()

    def get_options(self) -> dict[str, Any]:
        """Return keywords of a `Request`."""
        binding = self._binding
        landmarks = binding["fixedLandmarks"], binding["movingLandmarks"]
        if any(landmarks) and not all(landmarks):
            raise InputError(_("place the landmarks on both scans, or on neither"))
        options: dict[str, Any] = {kind: next(iter(self._ablation.get_regions(kind)), None) for kind in ABLATION_KINDS}
        if any(options.values()) and not all(options.values()):
            raise InputError(_("an ablation margin needs both a tumour and an ablation zone"))
        return {
            "fixed_segmentation": binding["fixedContours"],
            "guide_with_contours": binding["guideContours"] and binding["fixedContours"] is not None,
            "landmarks": landmarks if all(landmarks) else None,
            "guide_with_landmarks": binding["guideLandmarks"],
            "target": binding["target"] or None,
            **{kind: self._regions.get_regions(kind) for kind in REGION_KINDS},
            **options,
        }

    def clear_guidance(self) -> None:
        for name in ("fixedContours", "fixedLandmarks", "movingLandmarks"):
            self._binding[name] = None
        self._regions.clear_regions()
        self._ablation.clear_regions()

    def update_controls(self) -> None:
        self._regions.update_controls()
        self._ablation.update_controls()

    def set_displayed_transform(self, transform: Node | None) -> None:
        """Put the moving landmarks that this panel created under the transform through which their scan is shown.

        They then stay on their anatomy, and Slicer stores a click on the warped scan in the original's coordinates.
        """
        landmarks = self._binding["movingLandmarks"]
        if landmarks and landmarks.GetAttribute(_FOLLOWS_VIEW_ATTRIBUTE):
            mrml.set_parent_transform(landmarks, transform)

    def _start_placement(self, side: str) -> None:
        node = self._binding[f"{side}Landmarks"]
        if node is None:
            node = mrml.add_node("vtkMRMLMarkupsFiducialNode", _("Fixed") if side == "fixed" else _("Moving"))
            node.CreateDefaultDisplayNodes()
            if side == "moving":
                node.SetAttribute(_FOLLOWS_VIEW_ATTRIBUTE, "true")
                node.GetDisplayNode().SetSelectedColor(*_MOVING_LANDMARK_COLOR)
            self._binding[f"{side}Landmarks"] = node
        self._show_scan("original" if side == "moving" and not node.GetAttribute(_FOLLOWS_VIEW_ATTRIBUTE) else side)
        markups_logic = slicer.modules.markups.logic()
        markups_logic.SetActiveList(node)
        markups_logic.StartPlaceMode(False)
