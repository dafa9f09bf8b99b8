import sys
from importlib import metadata
from types import SimpleNamespace

import pytest
import slicer

from dualstream.errors import InputError
from DualStreamRegistrationLib.logic import dependencies
from slicer_extension.harness.application import click_and_wait, wait_until


class FakePackages:
    """Installed versions, which the stand-ins for pip and for the PyTorch extension change."""

    def __init__(self):
        self.versions, self.calls = {"tqdm": "4.66", "numpy": "2.4.6"}, []
        self.torch_version, self.after_torch_install = "2.9.0+cu121", lambda: None

    def get_version(self, name):
        if name not in self.versions:
            raise metadata.PackageNotFoundError(name)
        return self.versions[name]

    def installTorch(self, askConfirmation, torchVersionRequirement):
        self.calls.append("torch" + torchVersionRequirement)
        self.versions["torch"] = self.torch_version
        self.after_torch_install()

    def pip_install(self, arguments):
        self.calls.append(arguments)
        self.versions |= {"numpy": "1.26.4"} if arguments[1].startswith("numpy") else {"safetensors": "0.5.0"}


@pytest.fixture
def packages(monkeypatch, dialogs):
    packages, dialogs.agree = FakePackages(), True
    fake_metadata = SimpleNamespace(version=packages.get_version, PackageNotFoundError=metadata.PackageNotFoundError)
    monkeypatch.setattr(dependencies, "metadata", fake_metadata)
    monkeypatch.setitem(sys.modules, "PyTorchUtils", SimpleNamespace(PyTorchUtilsLogic=lambda: packages))
    monkeypatch.setattr(slicer.util, "pip_install", packages.pip_install)
    return packages


@pytest.fixture
def running_panel(panel, worker):
    worker.is_paused = True
    panel.ui.registerButton.click()
    wait_until(lambda: panel.ui.statusLabel.text.startswith("Refining"))
    return panel


def test_running_job_shows_progress(running_panel):
    ui = running_panel.ui
    assert (ui.cancelButton.visible, ui.progressBar.value, ui.registerButton.enabled) == (True, 50, False)


def test_cancel_leaves_panel_ready(running_panel):
    ui = running_panel.ui
    ui.cancelButton.click()
    assert (ui.statusLabel.text, ui.registerButton.enabled, ui.resultSection.visible) == ("Cancelled.", True, False)


def test_closing_scene_stops_job(running_panel, scene):
    scene.Clear()
    wait_until(lambda: running_panel.runner.job is None)
    assert "was removed" in running_panel.ui.statusLabel.text


def test_worker_error_names_control_instead_of_keyword(panel, pipeline):
    pipeline.verdicts = [InputError("set `fixed_modality`", parameter="fixed_labels")]
    click_and_wait(panel, panel.ui.registerButton)
    assert panel.ui.statusLabel.text == "Fixed contours: set Fixed modality."


def test_opening_panel_installs_and_starts_nothing(packages, panel, dialogs, worker):
    assert not (dialogs.questions or packages.calls or worker.warm_up_settings)


def test_declined_installation_installs_nothing(packages, panel, dialogs):
    dialogs.agree = False
    click_and_wait(panel, panel.ui.registerButton)
    assert "torch>=2.2, safetensors" in dialogs.questions[0] and not packages.calls and panel.result is None


def test_packages_are_installed_without_dependencies(packages, panel):
    click_and_wait(panel, panel.ui.registerButton)
    assert packages.calls == [["--no-deps", "safetensors>=0.4"], "torch>=2.2"] and panel.result


def test_second_click_during_installation_is_ignored(packages, panel, dialogs):
    statuses = []

    def click_again():
        slicer.app.processEvents()
        panel.update_controls()
        panel.ui.registerButton.click()
        statuses.append(panel.ui.statusLabel.text)

    packages.after_torch_install = click_again
    click_and_wait(panel, panel.ui.registerButton)
    assert len(dialogs.questions) == len(statuses) == 1 and statuses[0].startswith("Installing")


def test_import_error_after_torch_installation_does_not_stop_registration(packages, panel):
    def fail_to_import():
        raise ImportError("DLL load failed")

    packages.after_torch_install = fail_to_import
    click_and_wait(panel, panel.ui.registerButton)
    assert "safetensors" in packages.versions and panel.result


def test_torch_2_2_gets_numpy_1_and_a_restart(packages, panel, application):
    packages.torch_version = "2.2.2"
    click_and_wait(panel, panel.ui.registerButton)
    assert (packages.versions["numpy"], application.restart_count, panel.result) == ("1.26.4", 1, None)
    click_and_wait(panel, panel.ui.registerButton)
    assert panel.result


def test_missing_pytorch_extension_is_reported_with_remedy(packages, panel, monkeypatch):
    monkeypatch.setitem(sys.modules, "PyTorchUtils", None)
    click_and_wait(panel, panel.ui.registerButton)
    assert "Extensions Manager" in panel.ui.statusLabel.text


def test_old_torch_is_not_replaced(packages, panel):
    packages.versions["torch"] = "1.13.1"
    click_and_wait(panel, panel.ui.registerButton)
    assert "1.13.1 is too old" in panel.ui.statusLabel.text and packages.versions["torch"] == "1.13.1"
