"""Rows of the quality table and their text. Imports only the standard library, for use in Slicer's own process."""

from collections.abc import Iterable
from enum import StrEnum
from typing import TypedDict

COLUMNS = ("Measure", "Value", "Tolerance", "Within tolerance", "Notes")
GUIDANCE_NOTE = "used as guidance, not independent"
_DECIMALS_BY_UNIT = {"": 3, "mm": 2, "ml": 2, "%": 1, "voxels": 0}


class Measure(StrEnum):
    """Row identifiers. The values are stored in ``report.json`` and must not change."""

    MIN_JACOBIAN = "Jacobian, lowest"
    MAX_JACOBIAN = "Jacobian, highest"
    FOLD_COUNT = "Folded voxels"
    MEAN_INVERSE_ERROR = "Inverse consistency, mean"
    MAX_INVERSE_ERROR = "Inverse consistency, largest"
    VOLUME = "Volume"
    WARPED_VOLUME = "Warped volume"
    VOLUME_CHANGE = "Volume change"
    ESTIMATED_ERROR = "Estimated error"
    OUTSIDE_OVERLAP = "Outside the overlap"
    DICE = "Dice"
    MEAN_SURFACE_DISTANCE = "Mean surface distance"
    HD95 = "HD95"
    MEAN_TRE = "TRE, mean"
    MAX_TRE = "TRE, largest"
    DATA_LOSS = "Data loss"
    MINIMAL_MARGIN = "Minimal ablation margin"
    SURFACE_BELOW_MARGIN = "Tumour surface below the required margin"
    UNCOVERED_VOLUME = "Tumour outside the ablation zone"
    MARGIN_ERROR = "Estimated error at the minimal margin"


MARGIN_MEASURES = (Measure.MINIMAL_MARGIN, Measure.SURFACE_BELOW_MARGIN, Measure.UNCOVERED_VOLUME, Measure.MARGIN_ERROR)


class Row(TypedDict):
    """One measurement, as JSON values."""

    measure: str
    """The value of a `Measure`."""
    structure: str
    """The segment name, or an empty string."""
    value: float | None
    """``None`` if it could not be measured; `note` gives the reason."""
    unit: str
    tolerance: str
    within: bool | None
    """``None`` if no tolerance applies."""
    independent: bool
    """False if the measured data also guided the registration."""
    note: str


def create_row(
    measure: Measure,
    value: float | None,
    unit: str = "",
    tolerance: str = "",
    within: bool | None = None,
    note: str = "",
) -> Row:
    """Return an independent row with no structure, converting numpy scalars to JSON values."""
    return Row(
        measure=measure.value,
        structure="",
        value=None if value is None else round(float(value), 4),
        unit=unit,
        tolerance=tolerance,
        within=None if within is None else bool(within),
        independent=True,
        note=note,
    )


def create_distance_row(measure: Measure, distance_mm: float, limit_mm: float | None) -> Row:
    """Return a row that compares ``distance_mm``, rounded as it is displayed, with ``limit_mm`` if there is one."""
    if limit_mm is None:
        return create_row(measure, distance_mm, "mm")
    return create_row(measure, distance_mm, "mm", f"at most {limit_mm:g} mm", round(distance_mm, 2) <= limit_mm)


def select_rows(rows: Iterable[Row], *measures: Measure, independent_only: bool = False) -> list[Row]:
    """Return the rows of ``measures`` that have a value."""
    return [
        row
        for row in rows
        if row["measure"] in measures and row["value"] is not None and (row["independent"] or not independent_only)
    ]


def format_value(row: Row) -> str:
    """Return the value with its unit."""
    if row["value"] is None:
        return "" if row["measure"] == Measure.DATA_LOSS else "not measured"
    return f"{row['value']:z.{_DECIMALS_BY_UNIT[row['unit']]}f} {row['unit']}".strip()


def format_structure(row: Row) -> str:
    """Return the segment name on one line."""
    return " ".join(row["structure"].split())


def format_cells(row: Row) -> tuple[str, ...]:
    """Return one string per entry of `COLUMNS`. None starts with user text, so none is a spreadsheet formula."""
    return (
        ": ".join(filter(None, [row["measure"], format_structure(row)])),
        format_value(row),
        row["tolerance"],
        {True: "yes", False: "NO", None: ""}[row["within"]],
        "; ".join(filter(None, ["" if row["independent"] else GUIDANCE_NOTE, row["note"]])),
    )


def format_summary(rows: Iterable[Row]) -> list[str]:
    """Return one line per Dice, mean TRE, estimated error and ablation margin row."""
    lines = []
    for row in select_rows(rows, Measure.DICE, Measure.MEAN_TRE, Measure.ESTIMATED_ERROR, *MARGIN_MEASURES):
        label = ", ".join(filter(None, [row["measure"], format_structure(row)]))
        note = format_cells(row)[-1]
        lines.append(f"{label}: {format_value(row)}" + (f" ({note})" if note else ""))
    return lines
