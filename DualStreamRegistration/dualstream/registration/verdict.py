"""Converts the diagnostics of a registration into a verdict and its reasons."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..core.guidance import ORGAN_NAMES
from ..core.result import Verdict, VerdictLevel
from .diagnostics import Diagnostics
from .parameters.organ_weights import ORGANS
from .parameters.verdict import MAX_MEAN_ERROR_MM, MIN_ABDOMEN_LENGTH_MM, MIN_SHORT_OVERLAP_CORRELATION, RULES


@dataclass(frozen=True)
class RunSummary:
    """What the verdict needs to know besides the diagnostics."""

    scan_names: tuple[str, str]
    """Of the reference and the floating scan, such as "fixed MR" and "moving CT"."""
    mirrored_scans: tuple[int, ...] = ()
    """See `Pose.mirrored_scans`."""
    warnings: Sequence[str] = ()
    """Sentences on guidance and stages. Each limits the verdict to ``check``."""
    is_refined: bool = True
    is_abdomen: bool = False
    better_position_mm: float = 0.0
    """See `Alignment.better_position_mm`."""
    has_focus: bool = False


def _apply_rules(diagnostics: Diagnostics, run: RunSummary, level: VerdictLevel) -> Iterator[str]:
    fixed, moving = sorted(run.scan_names)
    region = max(diagnostics.region_errors_mm, key=diagnostics.region_errors_mm.__getitem__, default="overlap")
    for rule in (rule for rule in RULES if run.is_refined or not rule.needs_refinement):
        value = diagnostics.measures[rule.measure]
        # Negated, so that NaN violates a rule.
        if rule.level == level and not (value <= rule.limit if rule.violation == "above" else value >= rule.limit):
            yield rule.reason.format(
                value=value, region=region, fixed=fixed, moving=moving, reference=run.scan_names[0]
            )


def _describe_wrong_pose(run: RunSummary) -> Iterator[str]:
    if run.better_position_mm:
        yield (
            f"The initial transform seems to be wrong: the scans match better {run.better_position_mm:.0f} mm away. "
            "Register without it, or confirm it with landmarks."
        )
    if run.mirrored_scans:
        scans = " or the ".join(sorted(run.scan_names[index] for index in run.mirrored_scans))
        yield (
            f"The header of the {scans} seems to be mirrored: the scans match better after a reflection. "
            "Correct its orientation, or convert it from DICOM again."
        )


def _describe_organ_differences(diagnostics: Diagnostics, run: RunSummary) -> Iterator[str]:
    for name, volumes in diagnostics.organ_volumes_ml.items():
        (small, small_scan), (large, large_scan) = sorted(zip(volumes, run.scan_names, strict=True))
        if large > ORGANS[ORGAN_NAMES.index(name)].resection_ratio * small:
            yield (
                f"The {name} measures about {large:.0f} ml in the {large_scan} and {small:.0f} ml in the {small_scan}: "
                "it may have been operated on, or be hard to see in one of them."
            )


def _describe_short_overlap(diagnostics: Diagnostics, run: RunSummary) -> Iterator[str]:
    if not run.is_abdomen:
        return
    length_mm, correlation = (diagnostics.measures[name] for name in ("overlap_length_mm", "structure_correlation"))
    if length_mm < MIN_ABDOMEN_LENGTH_MM and correlation < MIN_SHORT_OVERLAP_CORRELATION:
        yield f"The scans share about {length_mm:.0f} mm of the abdomen, too little to verify sliding."


def _describe_mean_error(diagnostics: Diagnostics, run: RunSummary) -> Iterator[str]:
    error_mm = diagnostics.measures["estimated_error_mm"]
    if error_mm > MAX_MEAN_ERROR_MM and not run.has_focus:
        yield f"Part of the overlap may be far off: the mean bound on the error is {error_mm:.0f} mm."


def compute_verdict(diagnostics: Diagnostics, run: RunSummary) -> Verdict:
    if failures := [*_describe_wrong_pose(run), *_apply_rules(diagnostics, run, "failed")]:
        return Verdict("failed", tuple(dict.fromkeys(failures)))
    warnings = [*run.warnings, *_apply_rules(diagnostics, run, "check"), *_describe_organ_differences(diagnostics, run)]
    warnings += _describe_short_overlap(diagnostics, run)
    if warnings := warnings or list(_describe_mean_error(diagnostics, run)):
        return Verdict("check", tuple(dict.fromkeys(warnings)))
    regions = diagnostics.region_errors_mm
    scope = f"the {next(iter(regions))}" if len(regions) == 1 else "any region"
    bound = diagnostics.measures["worst_region_error_mm"]
    return Verdict("good", (f"The typical 90% bound on the error in {scope} is at most {bound:.1f} mm.",))
