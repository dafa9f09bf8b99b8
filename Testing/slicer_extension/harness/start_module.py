"""Starts the module from the directory given as an argument, as Slicer would, then runs its sample and self-test."""

import sys
from pathlib import Path
from types import SimpleNamespace

import slicer

from slicer_extension.harness import application, sample_data
from slicer_extension.harness.scene import start_scene

module_directory = Path(sys.argv[1])
sys.path.insert(0, str(module_directory))  # Ahead of an editable install of the checkout.
start_scene()
application.start_qt()
slicer.app = application.Application()
sys.modules["SampleData"] = sample_data

import DualStreamRegistration as module  # noqa: E402

parent = SimpleNamespace()
module.DualStreamRegistration(parent)
assert parent.title and parent.categories == ["Registration"] and not parent.icon.pixmap(32).isNull()
assert "not a medical device" in parent.helpText and parent.acknowledgementText
assert not {"scipy", "SimpleITK", "DualStreamRegistrationLib.scene"} & sys.modules.keys(), "start-up is delayed"

for slot in slicer.app.startup_slots:
    slot()
assert sample_data.downloadSample("AbdomenPhantomCTMR").GetName() == "Phantom MR"
widget = application.open_module()
assert widget.panel.ui.registerButton.enabled and widget.panel.binding["moving"].GetName() == "Phantom CT"
module.DualStreamRegistrationTest().runTest()
application.close_module(widget)

assert "torch" not in sys.modules
own_modules = [loaded for name, loaded in sys.modules.items() if name.lower().startswith("dualstream")]
assert all(Path(loaded.__file__).is_relative_to(module_directory) for loaded in own_modules)
