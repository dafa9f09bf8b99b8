"""Files to files through the real pipeline."""

import json

import numpy as np
import pytest
from PIL import Image

from dualstream.cli import demo, main
from dualstream.phantom import make_phantom


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    """The demo, run where its default directory is taken, on a coarser phantom."""
    directory = tmp_path_factory.mktemp("demo")
    (directory / "dualstream-demo").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setattr(demo, "make_phantom", lambda: make_phantom(5.0))
        assert main(["demo", "--device", "cpu"]) == 0
    return directory / "dualstream-demo-2"


def test_demo_leaves_existing_directory_alone(demo_directory):
    assert not any(demo_directory.with_name("dualstream-demo").iterdir())


def test_demo_draws_overlay(demo_directory):
    assert np.asarray(Image.open(demo_directory / "overlay.png")).std() > 30


def test_demo_registers_phantom_that_its_case_list_names(demo_directory, tmp_path):
    (tmp_path / "phantom.h5").write_bytes((demo_directory / "transform.h5").read_bytes())
    cases, scores = demo_directory / "phantom/cases.csv", tmp_path / "scores.json"
    main(["evaluate", str(cases), "--score-only", "--out", str(tmp_path), "--json", str(scores)])
    mean = json.loads(scores.read_text())["suites"]["all"]["mean"]
    assert mean["tre_mm"] < 3 and mean["tre_before_mm"] > 15
