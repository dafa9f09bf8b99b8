"""The application around a scripted module, as far as the extension may rely on it."""

import importlib
import os
import sys
import time
import unittest
from types import ModuleType, SimpleNamespace

import slicer
from PyQt5 import QtWidgets

from . import qt, widgets
from .proxy import Proxy, unwrap
from .scene import start_scene

MODULE = "DualStreamRegistration"


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent = parent


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        self.parent, self.layout = parent, parent.layout()

    def setup(self):
        """The real one adds the developer's buttons."""


class ScriptedLoadableModuleLogic:
    def getParameterNode(self):
        node = slicer.mrmlScene.GetSingletonNode(MODULE, "vtkMRMLScriptedModuleNode")
        if node is None:
            node = slicer.vtkMRMLScriptedModuleNode()
            node.SetSingletonTag(MODULE)
            node = slicer.mrmlScene.AddNode(node)
        return node


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        print(message)


class Application:
    applicationName = "Slicer"

    def __init__(self):
        self.startup_slots, self.exit_status = [], None
        self.restart_count = 0
        self.options = SimpleNamespace(runPythonAndExit=True)

    def connect(self, signal, slot):
        assert signal == "startupCompleted()"
        self.startup_slots.append(slot)

    def processEvents(self):
        qt.QApplication.processEvents()

    def applicationLogic(self):
        return start_scene()

    def testingEnabled(self):
        return False

    def restart(self):
        self.restart_count += 1

    def layoutManager(self):
        return None

    def topLevelWidgets(self):
        return ()

    def commandOptions(self):
        return self.options

    def exit(self, status):
        self.exit_status = status


def _add_module(name, **members):
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members)


def start_qt():
    """Start Qt, and provide the modules that only the application has."""
    if "qt" not in sys.modules:
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
        qt.application = QtWidgets.QApplication([])
        sys.modules["qt"] = qt
        _add_module("slicer.i18n", tr=lambda text: text, translate=lambda context, text: text)
        bases = {name: value for name, value in globals().items() if name.startswith("ScriptedLoadableModule")}
        _add_module("slicer.ScriptedLoadableModule", **bases)


def open_module():
    """Build the module's widget as Slicer does when the user first selects it."""
    parent = widgets.qMRMLWidget()
    QtWidgets.QVBoxLayout(parent).setContentsMargins(0, 0, 0, 0)
    widget = getattr(importlib.import_module(MODULE), MODULE + "Widget")(Proxy(parent))
    widget.setup()
    parent.show()
    widget.enter()
    return widget


def close_module(widget):
    widget.cleanup()
    widget.panel.widget.setMRMLScene(None)
    unwrap(widget.parent).close()


def wait_until(condition, timeout_seconds=600):
    """Process events until ``condition()``. The timeout only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        qt.QApplication.processEvents()
        time.sleep(0.005)


def click_and_wait(panel, button):
    """Click, and wait for the job that this starts, if any."""
    assert button.enabled and button.visible, panel.ui.statusLabel.text
    button.click()
    wait_until(lambda: panel.runner.job is None)
