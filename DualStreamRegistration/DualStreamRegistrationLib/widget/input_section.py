"""The section with the two scans and the nodes to carry."""

from collections.abc import Callable
from typing import Any

import slicer
from slicer.i18n import tr as _

from dualstream.core.modality import guess_modality
from dualstream.errors import InputError

from ..logic.validation import validate_scan_node
from ..scene import dicom_database, mrml
from ..scene.mrml import Node
from ..scene.result import get_owning_result
from ..scene.sides import find_side
from .parameter_binding import ParameterBinding

_CARRY_LISTS = {"fixed": "carryFromFixed", "moving": "carry"}


class InputSection:
    def __init__(self, ui: Any, binding: ParameterBinding, clear_guidance: Callable[[], None]) -> None:
        self._ui, self._binding, self._clear_guidance = ui, binding, clear_guidance
        self._last_scans: dict[str, Node | None] = {}
        ui.swapButton.connect("clicked()", self._swap_scans)

    @property
    def scans(self) -> tuple[Node | None, Node | None]:
        """The fixed and the moving scan."""
        return self._binding["fixed"], self._binding["moving"]

    def get_options(self) -> dict[str, Any]:
        """Return keywords of a `Request`."""
        binding = self._binding
        if None in self.scans:
            raise InputError(_("choose a fixed and a moving scan"))
        return {
            "fixed": binding["fixed"],
            "moving": binding["moving"],
            # The lists offer every volume, and the moving scan is warped in any case.
            "carry": [node for node in binding["carry"] if node is not binding["moving"]],
            "carry_from_fixed": binding["carryFromFixed"],
            "fixed_modality": binding["fixedModality"] or None,
            "moving_modality": binding["movingModality"] or None,
        }

    def reset_scan_history(self) -> None:
        self._last_scans = dict(zip(_CARRY_LISTS, self.scans, strict=True))

    def clear_choices_of_former_scan(self, side: str) -> None:
        """Contours and landmarks of another scan would otherwise be carried or used without any sign of it."""
        scan, last_scan = self._binding[side], self._last_scans.get(side)
        self._last_scans[side] = scan or last_scan
        if scan is not None and last_scan not in (None, scan):
            self._binding[_CARRY_LISTS[side]], self._binding[f"{side}Modality"] = [], ""
            self._clear_guidance()

    def select_default_scans(self) -> None:
        """Fill an empty selector with the scene's only MR or CT: by default the MR is fixed."""
        scans = _find_unique_scans() if None in self.scans else {}
        for side, modalities in (("fixed", ("mr", "ct")), ("moving", ("ct", "mr"))):
            preferred, other = map(scans.get, modalities)
            scan = other if preferred and preferred in self.scans else preferred
            if self._binding[side] is None and scan not in self.scans:
                self._binding[side] = scan

    def update_controls(self) -> None:
        texts = {
            "fixed": _("{name} belongs to the fixed scan, so it is carried onto the moving scan."),
            "moving": _("{name} belongs to the moving scan, so it is carried onto the fixed scan."),
        }
        lines = [
            texts[found_side].format(name=node.GetName())
            for side, name in _CARRY_LISTS.items()
            for node in self._binding[name]
            if node not in self.scans and (found_side := find_side(node, *self.scans)) and found_side != side
        ]
        self._ui.carryLabel.text, self._ui.carryLabel.visible = "\n".join(lines), bool(lines)

    def _swap_scans(self) -> None:
        binding = self._binding
        pairs = [("fixed", "moving"), ("carryFromFixed", "carry"), ("fixedModality", "movingModality")]
        values = [(binding[first], binding[second]) for first, second in pairs]
        for (first, second), (first_value, second_value) in zip(pairs, values, strict=True):
            binding[first], binding[second] = second_value, first_value


def _find_unique_scans() -> dict[str, Node]:
    """Return the scan of each modality of which the scene has exactly one. Outputs of a registration do not count."""
    scans: dict[str, list[Node]] = {}
    for node in slicer.util.getNodesByClass(mrml.SCALAR_VOLUME):
        try:
            validate_scan_node(node, "")
        except InputError:
            continue
        if not (node.GetHideFromEditors() or get_owning_result(node)):
            # A dose or a PET looks like an MR by its intensities, but not by its header.
            identity = dicom_database.read_identity(node)
            modality = identity.modality.lower() if identity else guess_modality(mrml.get_volume_view(node).voxels)
            scans.setdefault(modality, []).append(node)
    return {modality: nodes[0] for modality, nodes in scans.items() if len(nodes) == 1}
