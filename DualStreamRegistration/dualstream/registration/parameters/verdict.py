"""The verdict's rules on the measures of `Diagnostics`, which the report lists under ``evidence``."""

from typing import Literal, NamedTuple

from ...core.result import VerdictLevel


class Rule(NamedTuple):
    """Gives ``level`` if ``measure`` is strictly ``violation`` (above or below) ``limit``."""

    level: VerdictLevel
    measure: str
    violation: Literal["above", "below"]
    limit: float
    reason: str
    """A format string with ``value``, ``region`` (the worst one), ``fixed``, ``moving`` and ``reference``."""
    needs_refinement: bool = False
    """Whether it is skipped for a preset without refinement, which is not expected to follow breathing."""


MIN_ABDOMEN_LENGTH_MM, MIN_SHORT_OVERLAP_CORRELATION = 70.0, 0.6
"""In a shorter overlap, the body wall looks alike at several heights, so the edges must agree this well."""
MAX_MEAN_ERROR_MM = 9.0
"""Of the bound over the whole overlap. A region's median hides a minority of its voxels that is far off."""

_NO_OVERLAP = "The {fixed} and the {moving} have almost no part of the body in common."
_NO_MATCH = "The {fixed} and the {moving} do not seem to show the same anatomy, or could not be aligned."
_ERROR = "The error in the {region} may be {value:.1f} mm or more."
_DISPLACED = "A structure inside an organ, perhaps a lesion, would match better at another position."
_DISTORTION = "The {moving} is stretched or compressed more than breathing and posture explain."

RULES = (
    Rule("failed", "overlap_ml", "below", 20.0, _NO_OVERLAP),
    Rule("failed", "overlap_fraction", "below", 0.12, _NO_OVERLAP),
    Rule("failed", "outline_dice", "below", 0.6, _NO_MATCH),
    Rule("failed", "match_score", "below", 0.36, _NO_MATCH),
    Rule("failed", "worst_region_error_mm", "above", 30.0, _ERROR, needs_refinement=True),
    Rule("check", "worst_region_error_mm", "above", 5.5, _ERROR),
    Rule("check", "organ_shift_gain", "above", 0.3, _DISPLACED, needs_refinement=True),
    Rule("check", "noise_level", "above", 0.1, "The {reference} is so noisy that it may hide a misalignment."),
    Rule("check", "structure_correlation", "below", 0.47, "The edges of the {fixed} and the {moving} agree poorly."),
    Rule("check", "overlap_fraction", "below", 0.2, "Only {value:.0%} of the smaller scan's body is in the overlap."),
    Rule("check", "outline_dice", "below", 0.88, "The body's outline differs between the {fixed} and the {moving}."),
    Rule("check", "sd_log_jacobian", "above", 0.3, _DISTORTION),
    Rule("check", "affine_log_scale", "above", 0.15, _DISTORTION),
    Rule("check", "inverse_error_mm", "above", 1.0, "The transform and its inverse disagree by {value:.1f} mm."),
)
