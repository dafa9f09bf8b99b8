"""The ablation margin through the command line, with the real pipeline and a breathing motion between the scans."""

import json

import numpy as np
import pytest

from dualstream.cli import main
from support.ablation_phantom import make_ablation_phantom
from support.factories import save_volume


@pytest.fixture(scope="module", params=[(0, "fixed"), (3, "moving"), (8, "fixed")], ids="{0[0]} mm, CT {0[1]}".format)
def ablation(request, tmp_path_factory):
    """The phantom and the result directory of one run."""
    margin_mm, ct_side = request.param
    mr_side = "moving" if ct_side == "fixed" else "fixed"
    phantom, directory = make_ablation_phantom(margin_mm, seed=margin_mm), tmp_path_factory.mktemp("ablation")
    ct, mr, tumor, zone = (
        str(save_volume(getattr(phantom, name), directory / f"{name}.nii"))
        for name in ("ct", "mr", "tumor", "ablation_zone")
    )
    arguments = ["register", f"--{ct_side}", ct, f"--{mr_side}", mr, "--device", "cpu", "--target", "liver"]
    arguments += ["--tumor", mr_side, tumor, "--ablation-zone", ct_side, zone, "--out", str(directory / "result")]
    assert main(arguments) == 0
    return phantom, directory / "result"


def read_margin(directory):
    return json.loads((directory / "report.json").read_text())["ablation_margin"]


def test_register_reports_the_margin_within_1_5_mm(ablation):
    phantom, directory = ablation
    assert read_margin(directory)["minimal_mm"] == pytest.approx(phantom.margin_mm, abs=1.5)


def test_register_reports_the_direction_within_30_degrees(ablation):
    phantom, directory = ablation
    assert read_margin(directory)["direction_lps"] @ phantom.margin_direction > np.cos(np.radians(30))


def test_register_puts_the_margin_on_the_page(ablation):
    assert "<td>Minimal ablation margin</td>" in (ablation[1] / "report.html").read_text(encoding="utf-8")
