"""Keeps the panel's widgets and the parameter node equal, so that the user's choices are saved with the scene."""

from collections.abc import Callable
from typing import Any

import slicer
import vtk
from slicer.i18n import tr as _

from dualstream.core.guidance import ORGAN_NAMES
from dualstream.settings import DEVICES, PRESETS

from ..logic.validation import OUTPUT_CLASSES
from ..scene import mrml
from ..scene.mrml import Node

# Scenes store these names and the keys of the menus. A widget is called <name>Selector, <name>Check, <name>Path or
# <name>Menu.
NODES = ("fixed", "moving", "fixedContours", "fixedLandmarks", "movingLandmarks", *OUTPUT_CLASSES)
NODE_LISTS = ("carry", "carryFromFixed")
CHECKS = ("guideContours", "guideLandmarks", "keepAlignment", "translated", "streams", "jacobian", "organs")
PATHS = ("weights", "tolerances")
_CHECKED_BY_DEFAULT = ("guideLandmarks",)

# Selectors observe the scene at priorities from -10 to 10.
BEFORE_SELECTORS_PRIORITY, AFTER_SELECTORS_PRIORITY = 20.0, -20.0


def _get_menus() -> dict[str, dict[str, str]]:
    presets = {
        "accurate": _("Deformable"),
        "fast": _("Deformable, fast"),
        "paper": _("Deformable, as published"),
        "rigid": _("Rigid"),
    }
    devices = {"auto": _("Automatic"), "cuda": _("GPU (CUDA)"), "cpu": _("CPU")}
    modalities = {"": _("Automatic"), "ct": _("CT"), "mr": _("MR")}
    return {
        "preset": {key: presets[key] for key in PRESETS},
        "device": {key: devices[key] for key in DEVICES},
        "fixedModality": modalities,
        "movingModality": modalities,
        "target": {"": _("None")} | {name: name.capitalize() for name in ORGAN_NAMES},
    }


def migrate_parameters(node: Node) -> None:
    """Convert the choices of version 0.2, which were an MR, a CT, which of them moves, and whether that is binding."""
    modalities = ("ct", "mr") if node.GetParameter("moves") == "mr" else ("mr", "ct")
    for side, modality in zip(("fixed", "moving"), modalities, strict=True):
        if scan := node.GetNodeReference(modality):
            mrml.set_references(node, side, scan)
            mrml.set_references(node, modality)
        if node.GetParameter("kinds") == "stated":
            node.SetParameter(f"{side}Modality", modality)
    for name in ("moves", "kinds"):
        node.UnsetParameter(name)


class ParameterBinding(slicer.util.VTKObservationMixin):
    def __init__(
        self,
        ui: Any,
        get_parameter_node: Callable[[], Node],
        on_change: Callable[[str], None],
        on_reload: Callable[[], None],
    ) -> None:
        """``on_change`` gets the name of each changed choice; ``on_reload`` follows closing or loading a scene."""
        super().__init__()
        self.get_parameter_node = get_parameter_node
        self._ui, self._on_change, self._on_reload = ui, on_change, on_reload
        self._is_loading = self.is_scene_changing = False
        self._parameters_before_import: Node | None = None
        self._menu_keys = {}
        for name, menu in _get_menus().items():
            self._menu_keys[name] = list(menu)
            getattr(ui, f"{name}Menu").addItems(list(menu.values()))
        for names, suffix, signal in (
            (self._menu_keys, "Menu", "currentIndexChanged(int)"),
            (NODES, "Selector", "currentNodeChanged(vtkMRMLNode*)"),
            (NODE_LISTS, "Selector", "checkedNodesChanged()"),
            (CHECKS, "Check", "toggled(bool)"),
            (PATHS, "Path", "currentPathChanged(QString)"),
        ):
            for name in names:
                getattr(ui, name + suffix).connect(signal, make_slot(self._save_value, name))
        scene = slicer.mrmlScene
        for event, observer, priority in (
            (scene.StartBatchProcessEvent, self._on_batch_start, BEFORE_SELECTORS_PRIORITY),
            (scene.StartImportEvent, self._on_import_start, BEFORE_SELECTORS_PRIORITY),
            (scene.EndBatchProcessEvent, self._on_batch_end, AFTER_SELECTORS_PRIORITY),
            (scene.NodeAboutToBeRemovedEvent, self._on_node_removal, BEFORE_SELECTORS_PRIORITY),
        ):
            self.addObserver(scene, event, observer, priority=priority)

    def __getitem__(self, name: str) -> Any:
        """Return the value that the panel shows."""
        if name in NODES:
            return getattr(self._ui, f"{name}Selector").currentNode()
        if name in NODE_LISTS:
            return list(getattr(self._ui, f"{name}Selector").checkedNodes())
        if name in CHECKS:
            return getattr(self._ui, f"{name}Check").checked
        if name in PATHS:
            return getattr(self._ui, f"{name}Path").currentPath
        return self._menu_keys[name][getattr(self._ui, f"{name}Menu").currentIndex]

    def __setitem__(self, name: str, value: Any) -> None:
        if name in NODES:
            getattr(self._ui, f"{name}Selector").setCurrentNode(value)
        elif name in NODE_LISTS:
            selector = getattr(self._ui, f"{name}Selector")
            for node in {*self[name], *value}:
                (selector.check if node in value else selector.uncheck)(node)
        elif name in CHECKS:
            getattr(self._ui, f"{name}Check").checked = value
        elif name in PATHS:
            getattr(self._ui, f"{name}Path").currentPath = value
        else:
            keys = self._menu_keys[name]
            getattr(self._ui, f"{name}Menu").currentIndex = keys.index(value) if value in keys else 0

    def load_values(self) -> None:
        """Show what the parameter node holds."""
        stored = self.get_parameter_node()
        migrate_parameters(stored)
        self._is_loading = True
        try:
            for name in NODES:
                self[name] = stored.GetNodeReference(name)
            for name in NODE_LISTS:
                self[name] = mrml.get_references(stored, name)
            for name in CHECKS:
                self[name] = (stored.GetParameter(name) or str(name in _CHECKED_BY_DEFAULT)) == "True"
            for name in (*PATHS, *self._menu_keys):
                self[name] = stored.GetParameter(name)
        finally:
            self._is_loading = False

    def _save_value(self, name: str) -> None:
        if self._is_loading or self.is_scene_changing:
            return
        stored, value = self.get_parameter_node(), self[name]
        if name in (*NODES, *NODE_LISTS):
            mrml.set_references(stored, name, *(value if name in NODE_LISTS else [value]))
        else:
            stored.SetParameter(name, str(value))
        self._on_change(name)

    def _on_batch_start(self, scene: Any, event: str) -> None:
        # IsBatchProcessing() is already false while the selectors rebuild their lists and briefly hold None.
        self.is_scene_changing = True

    def _on_import_start(self, scene: Any, event: str) -> None:
        # The parameter node is a singleton, which an imported scene overwrites with its own.
        stored = self.get_parameter_node()
        if any(map(stored.GetNodeReference, ("fixed", "moving"))):
            self._parameters_before_import = stored.NewInstance()
            self._parameters_before_import.Copy(stored)

    def _on_batch_end(self, scene: Any, event: str) -> None:
        kept_parameters, self._parameters_before_import = self._parameters_before_import, None
        if kept_parameters:
            stored = self.get_parameter_node()
            for role in mrml.get_reference_roles(stored, ""):
                mrml.set_references(stored, role)
            stored.Copy(kept_parameters)
        self.is_scene_changing = False
        self._on_reload()

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_node_removal(self, scene: Any, event: str, node: Node) -> None:
        # A selector would move to an adjacent node, which a run could then overwrite.
        for name in NODES:
            if self[name] is node:
                self[name] = None


def make_slot(method: Callable[[Any], None], argument: object) -> Callable[[], None]:
    """Bind ``argument``. PythonQt would pass the signal's arguments to a ``functools.partial``."""
    return lambda: method(argument)
