import numpy as np
import pytest

from dualstream.registration.diagnostics import Diagnostics
from dualstream.registration.parameters.verdict import RULES
from dualstream.registration.verdict import RunSummary, compute_verdict

SCAN_NAMES = ("moving MR", "fixed CT")
IDEAL_MEASURES = {rule.measure: 0.0 if rule.violation == "above" else 1e4 for rule in RULES} | {
    "estimated_error_mm": 1.0
}


def make_verdict(run=None, organ_volumes_ml=None, **measures):
    regions = {"liver": 1.0, "spleen": 2.0}
    diagnostics = Diagnostics(IDEAL_MEASURES | measures, regions, organ_volumes_ml or {}, None, None)
    return compute_verdict(diagnostics, run or RunSummary(SCAN_NAMES))


@pytest.fixture(params=RULES, ids=lambda rule: f"{rule.level}-{rule.measure}")
def rule(request):
    return request.param


def test_compute_verdict_applies_rule_beyond_limit(rule):
    value = np.nextafter(rule.limit, np.inf if rule.violation == "above" else -np.inf)
    assert make_verdict(**{rule.measure: value}).level == rule.level


def test_compute_verdict_skips_rule_at_limit(rule):
    assert make_verdict(**{rule.measure: rule.limit}).level not in (rule.level, "failed")


def test_compute_verdict_does_not_fail_unrefined_result_for_its_error():
    assert make_verdict(RunSummary(SCAN_NAMES, is_refined=False), worst_region_error_mm=30.0).level == "check"


def test_compute_verdict_fails_on_nan():
    assert make_verdict(worst_region_error_mm=np.nan).level == "failed"


@pytest.mark.parametrize(("has_focus", "expected_level"), [(False, "check"), (True, "good")])
def test_compute_verdict_checks_high_mean_error_unless_focus_decides(has_focus, expected_level):
    run = RunSummary(SCAN_NAMES, has_focus=has_focus)
    assert make_verdict(run, worst_region_error_mm=5.4, estimated_error_mm=12.2).level == expected_level


def test_compute_verdict_names_worst_region():
    assert make_verdict(worst_region_error_mm=8.0).reasons == ("The error in the spleen may be 8.0 mm or more.",)


def test_compute_verdict_names_mirrored_scan():
    verdict = make_verdict(RunSummary(SCAN_NAMES, mirrored_scans=(1,)))
    assert verdict.level == "failed" and "header of the fixed CT seems to be mirrored" in verdict.reasons[0]


def test_compute_verdict_is_limited_by_warning():
    verdict = make_verdict(RunSummary(SCAN_NAMES, warnings=["A warning."]))
    assert (verdict.level, verdict.reasons) == ("check", ("A warning.",))


def test_compute_verdict_names_scan_with_smaller_organ():
    (reason,) = make_verdict(organ_volumes_ml={"liver": (1351.0, 1000.0)}).reasons
    assert "1351 ml in the moving MR and 1000 ml in the fixed CT" in reason


def test_compute_verdict_accepts_organ_at_volume_limit():
    assert make_verdict(organ_volumes_ml={"liver": (1350.0, 1000.0)}).level == "good"


@pytest.mark.parametrize(
    ("is_abdomen", "length_mm", "correlation", "expected"),
    [(True, 69, 0.59, "check"), (True, 70, 0.59, "good"), (True, 69, 0.6, "good"), (False, 69, 0.59, "good")],
)
def test_compute_verdict_needs_clear_match_in_short_abdomen(is_abdomen, length_mm, correlation, expected):
    run = RunSummary(SCAN_NAMES, is_abdomen=is_abdomen)
    assert make_verdict(run, overlap_length_mm=length_mm, structure_correlation=correlation).level == expected
