import base64
import io
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from dualstream.core.guidance import Region
from dualstream.core.provenance import DataLoss
from dualstream.core.result import Verdict
from dualstream.core.segmentation import Segmentation
from dualstream.core.volume import Volume
from dualstream.quality import html
from dualstream.quality.review import Review
from support.quality_factories import (
    CENTER,
    FIXED,
    MOVING,
    SHIFT,
    assess_pair,
    make_labels,
    make_organ_labels,
    make_sphere,
)


class Page(HTMLParser):
    """The tags of a rendered report, and its text outside hidden elements."""

    def __init__(self, assessment, review=None):
        super().__init__()
        self.tags, self.text, self._hidden_tag = [], "", None
        self.feed(html.render_report(assessment, review))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if "hidden" in dict(attributes):
            self._hidden_tag = tag

    def handle_endtag(self, tag):
        if tag == self._hidden_tag:
            self._hidden_tag = None

    def handle_data(self, data):
        self.text += "" if self._hidden_tag else data

    def get_links(self):
        return [value for _, attributes in self.tags for key, value in attributes.items() if key in ("src", "href")]


@pytest.fixture(scope="module")
def page(quality_phantom, phantom_registration):
    report = phantom_registration.report | {"weights": {"net.safetensors": "ab" * 32}}
    registration = replace(phantom_registration, report=report, doubtful_points=quality_phantom.mr_points[:1])
    scans = replace(quality_phantom.mr, name="Doe_Jane.nii"), quality_phantom.ct
    return Page(assess_pair(registration, scans, moving_labels=Segmentation.from_label_map(quality_phantom.ct_labels)))


def test_render_report_embeds_every_image(page):
    data = [base64.b64decode(link.removeprefix("data:image/jpeg;base64,")) for link in page.get_links()]
    assert sum(np.ptp(np.asarray(Image.open(io.BytesIO(item)))) > 100 for item in data) == 6 * 3 + 4 * 6 + 1


@pytest.mark.parametrize(
    "expected",
    [
        "Verdict: good",
        "ab" * 32,
        "accurate",
        "label 4",
        " ml",
        "Estimated error",
        "Reviewer",
        "Accuracy was not measured",
    ],
)
def test_render_report_shows(page, expected):
    assert expected in page.text


@pytest.mark.parametrize("unexpected", ["Doe", "Ablation margin", "$"])
def test_render_report_omits(page, unexpected):
    assert unexpected not in page.text


def render_with_text(text):
    assessment = assess_pair(**make_organ_labels(text, radii=(8, 8))).add_losses([DataLoss(text, text)])
    return Page(assessment, Review(text, text, 1, {text: text}))


@pytest.fixture(scope="module")
def plain_page():
    return render_with_text("plain")


@pytest.mark.parametrize("text", ["<script>alert(1)</script>", '"><img src=x onerror=a()>', "肝 &amp; $level {x} \\1"])
def test_render_report_keeps_user_text_as_text(plain_page, text):
    page = render_with_text(text)
    assert page.tags == plain_page.tags
    assert page.text.count(text) == plain_page.text.count("plain")


def test_render_report_marks_a_lost_structure(plain_page):
    assert "plainlost or truncated" in plain_page.text


def test_render_report_counts_independent_contours_as_measured(plain_page):
    assert "Accuracy was not measured" not in plain_page.text


def test_render_report_does_not_count_guidance_as_measured():
    assert "Accuracy was not measured" in Page(assess_pair(**make_organ_labels(), guided_before=["contours"])).text


def test_render_report_states_omitted_images(monkeypatch):
    monkeypatch.setattr(html, "MAX_ILLUSTRATED_STRUCTURE_COUNT", 1)
    labels = make_labels(**{f"lesion {radius}": make_sphere(MOVING, CENTER + SHIFT, radius) for radius in (5, 6, 7)})
    assert "2 more structures" in Page(assess_pair(moving_labels=labels)).text


@pytest.mark.parametrize(("zone_radius", "is_uncertain"), [(10.5, True), (16, False)])
def test_render_report_warns_of_a_margin_below_the_estimated_error(zone_radius, is_uncertain):
    tumor, zone = make_sphere(FIXED, CENTER, 10), make_sphere(MOVING, CENTER + SHIFT, zone_radius)
    text = Page(assess_pair(tumor=Region(tumor, "fixed"), ablation_zone=Region(zone, "moving"))).text
    assert ("may be larger than the margin" in text) == is_uncertain


def test_render_report_of_a_failed_run_without_overlap(phantom_registration):
    overlap = Volume(0 * phantom_registration.overlap.voxels, phantom_registration.overlap.grid)
    registration = replace(phantom_registration, overlap=overlap, verdict=Verdict("failed", ("No overlap.",)))
    assert "Do not use this result" in Page(assess_pair(registration, **make_organ_labels())).text
