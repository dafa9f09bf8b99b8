"""The fixtures of these tests. `conftest` imports them only where slicer-core is installed."""

import sys
import tempfile

import pytest
import slicer
import vtk

from dualstream.workflows.computed_result import ComputedResult
from DualStreamRegistrationLib.logic import worker_client
from slicer_extension import factories

from . import application as app
from .dicom_database import DicomDatabase
from .scene import start_scene
from .workers import InProcessWorker, KnownPipeline

# At import, because test modules import the widget package.
app.start_qt()


@pytest.fixture(autouse=True)
def scene(monkeypatch, tmp_path):
    """An empty scene. Errors that VTK or Qt would only print fail the test, and so do temporary files left behind."""
    start_scene()
    slicer.mrmlScene.Clear()
    output, uncaught_errors = vtk.vtkStringOutputWindow(), []
    vtk.vtkOutputWindow.SetInstance(output)
    monkeypatch.setattr(sys, "excepthook", lambda error_class, error, traceback: uncaught_errors.append(error))
    temporary_directory = tmp_path / "Größe 患者 temp"
    temporary_directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    yield slicer.mrmlScene
    if uncaught_errors:
        raise uncaught_errors[0]
    assert "ERROR" not in output.GetOutput(), output.GetOutput()
    assert not list(temporary_directory.glob("dualstream-*"))


@pytest.fixture
def pipeline():
    return KnownPipeline()


@pytest.fixture(autouse=True)
def report_page(monkeypatch):
    """Replaces the report page, whose figures take most of a fake run's time. Override it to get the real page."""
    monkeypatch.setattr(ComputedResult, "render_page", lambda result: f"<h1>{result.verdict.level}</h1>")


@pytest.fixture(autouse=True)
def worker(pipeline, monkeypatch):
    """The default worker of the console and the panel."""
    worker = InProcessWorker(pipeline)
    monkeypatch.setattr(worker_client, "get_default_worker", lambda: worker)
    return worker


@pytest.fixture
def scans():
    """The fixed MR and the moving CT."""
    return factories.add_scans()


@pytest.fixture
def database(monkeypatch, tmp_path):
    database = DicomDatabase(tmp_path / "DICOM ü 患者")
    monkeypatch.setattr(slicer, "dicomDatabase", database, raising=False)
    return database


@pytest.fixture
def application(monkeypatch):
    monkeypatch.setattr(slicer, "app", app.Application(), raising=False)
    return slicer.app


class Dialogs:
    """Records the questions put to the user, and answers with `agree`."""

    def __init__(self):
        self.questions, self.agree = [], False

    def show_message_box(self, text, **options):
        self.questions.append(text)
        return app.qt.QMessageBox.Ok if self.agree else app.qt.QMessageBox.Cancel


@pytest.fixture
def dialogs(application, monkeypatch):
    dialogs = Dialogs()
    monkeypatch.setattr(slicer.util, "messageBox", dialogs.show_message_box)
    return dialogs


@pytest.fixture
def empty_panel(dialogs, worker):
    widget = app.open_module()
    yield widget.panel
    app.close_module(widget)


@pytest.fixture
def panel(scans, empty_panel):
    """The panel, with `scans` selected."""
    assert empty_panel.ui.registerButton.enabled
    return empty_panel
