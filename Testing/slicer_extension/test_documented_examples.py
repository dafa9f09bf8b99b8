"""The examples of docs/slicer-scripting.md, as version 0.2.0 published them."""

import json
import os
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import slicer

import dualstream
import DualStreamRegistrationLib
from dualstream.io.images import write_volume
from dualstream.phantom import make_phantom
from DualStreamRegistrationLib.scene import mrml
from slicer_extension import factories
from support.factories import run_tool
from support.fake_pipeline import REASON

ROOT = Path(__file__).resolve().parents[2]
MODULE_DIRECTORY = ROOT / "DualStreamRegistration"
CONSOLE_EXAMPLE = """
import DualStreamRegistrationLib

result = DualStreamRegistrationLib.register(fixed=getNode("MR"), moving=getNode("CT"), segmentation=getNode("Organs"))
print(result.verdict.level, result.verdict.reasons)
slicer.util.setSliceViewerLayers(background=result.fixed, foreground=result.volume, foregroundOpacity=0.5)
"""


@pytest.fixture
def console(scans):
    """The globals of Slicer's Python console, with the nodes that the examples name."""
    scans[0].SetName("MR"), scans[1].SetName("CT")
    factories.add_segmentation(scans[1], name="Organs")
    return {"slicer": slicer, "getNode": slicer.util.getNode}


def test_console_example_shows_warped_scan(console, scans, capsys):
    exec(CONSOLE_EXAMPLE, console)
    assert capsys.readouterr().out.startswith(f"good ({REASON!r}")
    assert factories.get_view_layers() == (scans[0], console["result"].volume, 0.5)


def test_every_python_example_of_current_page_runs(console, scans, tmp_path, monkeypatch):
    factories.add_segmentation(scans[0], {"Tumor": factories.BALLS["core"]}, "MR contours")
    factories.add_segmentation(scans[1], {"Zone": factories.BALLS["tumor"]}, "CT contours")
    monkeypatch.chdir(tmp_path)
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "slicer-scripting.md").read_text("utf-8"), re.S):
        exec(example, console)
    assert (tmp_path / "report.html").is_file()


def test_logic_accepts_every_published_keyword(application, scans, tmp_path):
    from DualStreamRegistration import DualStreamRegistrationLogic

    on_fixed, on_moving = map(factories.add_segmentation, scans)
    stages = []
    result = DualStreamRegistrationLogic().register(
        fixed=scans[0],
        moving=scans[1],
        segmentation=on_moving,
        carry=[factories.add_points(factories.POINTS)],
        **{"preset": "fast", "device": "cpu", "weights": tmp_path, "fixed_modality": "mr", "moving_modality": "ct"},
        **dict.fromkeys(("keep_alignment", "translated", "streams", "jacobian", "guide_with_contours"), True),
        **dict.fromkeys(("allow_different_patients", "accept_failed"), True),
        outputs={"transform": slicer.mrmlScene.AddNewNodeByClass(mrml.GRID_TRANSFORM)},
        previous=DualStreamRegistrationLib.register(*scans),
        fixed_segmentation=on_fixed,
        landmarks=(factories.add_points(factories.POINTS), factories.add_points(factories.POINTS)),
        guide_with_landmarks=False,
        rigid=[(on_moving, "core", "moving")],
        focus=[(on_fixed, "id9", "fixed")],
        ignore=[(on_fixed, "node", "fixed")],
        progress=lambda stage, fraction: stages.append(stage),
    )
    names = "transform inverse volume segmentation carried confidence table page translated phi_o phi_s jacobian"
    assert all(getattr(result, name) for name in f"{names} fixed moving verdict report".split()) and stages


def test_result_of_recovers_result_from_saved_scene(scans, tmp_path):
    expected = DualStreamRegistrationLib.register(*scans).report
    factories.reload_scene(tmp_path)
    assert DualStreamRegistrationLib.Result.of(slicer.util.getNode("ct to mr")).report == expected


def test_bad_input_raises_public_error(scans):
    with pytest.raises(dualstream.InputError):
        DualStreamRegistrationLib.register(scans[0], scans[0])


def test_export_dicom_accepts_published_keywords(database, tmp_path):
    scans = [database.load_series(factories.make_ramp(factories.FIXED_GRID), modality) for modality in ("MR", "CT")]
    result = DualStreamRegistrationLib.register(*scans)
    paths = DualStreamRegistrationLib.export_dicom(result=result, folder=str(tmp_path), overwrite=False)
    assert {tmp_path / "registration.dcm", tmp_path / "warped_series"} <= set(paths)


@pytest.fixture
def run_batch_script(application, dialogs, monkeypatch, tmp_path):
    """Runs the batch script as ``--python-script`` does, and returns the status that Slicer would exit with."""

    def run_batch_script(*arguments):
        monkeypatch.setattr(sys, "argv", [str(MODULE_DIRECTORY / "DualStreamRegistrationLib" / "batch.py"), *arguments])
        runpy.run_path(sys.argv[0], run_name="__main__")
        assert not dialogs.questions and not application.options.runPythonAndExit
        return application.exit_status

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return run_batch_script


@pytest.fixture
def phantom(tmp_path):
    phantom = make_phantom(6.0)
    write_volume(phantom.mr, tmp_path / "mr.nii.gz")
    write_volume(phantom.ct, tmp_path / "ct.nii.gz")
    return phantom


def test_batch_script_saves_transform_that_slicer_loads(run_batch_script, phantom, scene, tmp_path):
    assert run_batch_script("--", "--fixed", "mr.nii.gz", "--moving", "ct.nii.gz", "--out", "result") == 0
    transform = slicer.modules.transforms.logic().AddTransform(str(tmp_path / "result" / "transform.h5"), scene)
    errors = factories.transform_between(None, transform, phantom.mr_points) - phantom.ct_points
    assert np.linalg.norm(errors, axis=1).mean() < 3


def test_batch_script_runs_cohort(run_batch_script, phantom, tmp_path):
    (tmp_path / "cases.csv").write_text("case,fixed,moving\nfirst,mr.nii.gz,ct.nii.gz\n")
    assert run_batch_script("--", "batch", "cases.csv", "--out", "results", "--preset", "fast") == 0
    assert json.loads((tmp_path / "results" / "first" / "report.json").read_text())["preset"] == "fast"


def test_batch_script_exits_with_2_for_missing_file(run_batch_script, capsys):
    assert run_batch_script("--", "--fixed", "Größe 患者.nii.gz", "--moving", "ct.nii.gz", "--out", "result") == 2
    assert "Größe 患者.nii.gz: no such file" in capsys.readouterr().out


def test_batch_script_exits_with_1_if_python_cannot_start(run_batch_script, monkeypatch):
    monkeypatch.setattr(sys, "executable", "no-such-python")
    assert run_batch_script("--help") == 1


def test_module_directory_on_python_path_provides_command(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(os.environ, "PYTHONPATH", str(MODULE_DIRECTORY))
    assert "--moving" in run_tool(sys.executable, "-m", "dualstream", "register", "--help")
