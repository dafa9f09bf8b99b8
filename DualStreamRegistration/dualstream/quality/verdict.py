"""Caps the verdict of the registration by the rows of the quality table and by data losses."""

from collections.abc import Iterator, Sequence

from ..core.provenance import DataLoss
from ..core.result import Verdict
from .table import Measure, Row, format_structure, format_value

REASON_RULES = {
    "The contours of the two scans do not agree": (Measure.DICE, Measure.MEAN_SURFACE_DISTANCE, Measure.HD95),
    "The landmarks of the two scans do not agree": (Measure.MEAN_TRE, Measure.MAX_TRE),
    "A structure is lost, wholly or mostly, on the grid of the output": (Measure.WARPED_VOLUME,),
    "The transform changes the volume of a structure": (Measure.VOLUME_CHANGE,),
    "The position of a warped structure is uncertain": (Measure.ESTIMATED_ERROR, Measure.MARGIN_ERROR),
    "A warped structure lies mostly outside the region that both scans show": (Measure.OUTSIDE_OVERLAP,),
    "The transform folds": (Measure.FOLD_COUNT,),
    "The transform and its inverse are inconsistent": (Measure.MEAN_INVERSE_ERROR, Measure.MAX_INVERSE_ERROR),
}
"""A reason is given if a row of any of its measures is outside tolerance.

A small ablation margin is a result of the treatment, not a fault of the registration, so it has no rule.
"""


def cap_verdict(verdict: Verdict, rows: Sequence[Row], losses: Sequence[DataLoss]) -> Verdict:
    """Return ``verdict``, at best ``check`` and with further reasons if a rule applies or a loss caps it."""
    reasons = (*(loss.message for loss in losses if loss.caps_verdict), *_iter_reasons(rows))
    if not reasons:
        return verdict
    if verdict.level == "good":
        return Verdict("check", reasons)
    return Verdict(verdict.level, (*verdict.reasons, *reasons))


def _iter_reasons(rows: Sequence[Row]) -> Iterator[str]:
    for reason, measures in REASON_RULES.items():
        details: dict[str, list[str]] = {}
        for row in rows:
            if row["within"] is False and row["measure"] in measures:
                expected = f"expected {row['tolerance']}" if row["tolerance"] else row["note"]
                value = f"{row['measure']} {format_value(row)}" if len(measures) > 1 else format_value(row)
                details.setdefault(format_structure(row), []).append(f"{value}, {expected}")
        if details:
            parts = (f"{name} ({'; '.join(texts)})" if name else "; ".join(texts) for name, texts in details.items())
            yield f"{reason}: {'; '.join(parts)}."
