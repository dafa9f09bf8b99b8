"""A cohort's summary table, for a spreadsheet."""

import csv
import hashlib
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...atomic_write import validate_output_paths, write_atomically
from ...errors import InputError
from ...io.case_list import SUMMARY, Case
from ...io.csv_tables import escape_formula
from .case_task import CaseOutcome

FORMAT_VERSION = 1
COLUMNS = (
    *("case", "folder", "status", "verdict", "reasons", "dice", "tre_mm", "outside_tolerance"),
    *("seconds", "preset", "device", "version", "format_version"),
)
CHECKSUM_FILE = ".summary.sha256"
"""The checksum of the summary as it was last written, which reveals an edit."""


def validate_summary_path(directory: Path, overwrite: bool, case_list: Path) -> None:
    """Raise `InputError` if the summary's name is taken by a file with other columns."""
    path = directory / SUMMARY
    validate_output_paths(directory, [path], True, [case_list])
    if path.exists() and not overwrite and next(_parse_rows(path.read_bytes()), None) != list(COLUMNS):
        raise InputError("this file has other columns than a summary, and would be replaced; move it first", path=path)


def write_summary(directory: Path, cases: Sequence[Case], outcomes: Sequence[CaseOutcome]) -> Path | None:
    """Write the summary. If the existing one was edited or lists other cases, return the copy that preserves it."""
    text = io.StringIO()
    csv.writer(text).writerow(COLUMNS)
    # Quotes keep a cell whole where the list separator is a semicolon.
    writer = csv.DictWriter(text, COLUMNS, quoting=csv.QUOTE_NONNUMERIC)
    for case, outcome in zip(cases, outcomes, strict=True):
        cells = {"case": case.name, "folder": case.directory_name, "status": outcome.status, **outcome.cells}
        cells = {column: escape_formula(cell) if isinstance(cell, str) else cell for column, cell in cells.items()}
        writer.writerow(cells | {"format_version": FORMAT_VERSION})
    # Excel reads UTF-8 only after a byte-order mark.
    content = text.getvalue().encode("utf-8-sig", "replace")
    directory.mkdir(parents=True, exist_ok=True)
    backup_path = _preserve_existing_summary(directory, content)
    with write_atomically(directory / SUMMARY) as path:
        path.write_bytes(content)
    (directory / CHECKSUM_FILE).write_bytes(hashlib.sha256(content).digest())
    return backup_path


def _preserve_existing_summary(directory: Path, new_content: bytes) -> Path | None:
    path, checksum_path = directory / SUMMARY, directory / CHECKSUM_FILE
    if not path.exists():
        return None
    content = path.read_bytes()
    if checksum_path.exists() and checksum_path.read_bytes() == hashlib.sha256(content).digest():
        old_cases, new_cases = ({row[0] for row in _parse_rows(table)} for table in (content, new_content))
        if old_cases <= new_cases:
            return None
    candidates = (directory / f"summary_previous_{number}.csv" for number in itertools.count(1))
    backup_path = next(path for path in candidates if not path.exists() or path.read_bytes() == content)
    backup_path.write_bytes(content)
    return backup_path


def _parse_rows(content: bytes) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(content.decode("utf-8-sig", "replace"), newline=""))
