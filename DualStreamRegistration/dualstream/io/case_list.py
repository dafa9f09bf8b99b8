"""Case lists for ``batch`` and ``evaluate``: a table from a spreadsheet, or the Learn2Reg AbdomenMRCT directory."""

from __future__ import annotations

import difflib
import os
import re
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..core.guidance import ABLATION_KINDS, OPPOSITE_SIDE, REGION_KINDS, SIDES, parse_organ_name
from ..errors import InputError
from ..settings import MODALITIES
from .csv_tables import read_table
from .nifti import NIFTI_FORMS
from .paths import require_path
from .points import COORDINATE_SYSTEMS

SUMMARY = "summary.csv"
MAX_CASE_COUNT = 100_000
_PATH_INPUTS = ("", "labels", "points")
_LIST_INPUTS = ("doses", "images")
_PAIRED_INPUTS = ("landmarks", "guide_contours")
_SIDED_INPUTS = (*_PATH_INPUTS, *_LIST_INPUTS, *_PAIRED_INPUTS, *REGION_KINDS, *ABLATION_KINDS, "series")
"""Each has a column for either side, such as ``fixed_rigid`` and ``moving_rigid``."""
_CHOICES = {
    "fixed_modality": MODALITIES,
    "moving_modality": MODALITIES,
    "point_coordinates": COORDINATE_SYSTEMS,
    "nifti_form": NIFTI_FORMS,
}
_COLUMNS = (
    *("case", "suite", "initial_transform", "target", *_CHOICES),
    *(f"{side}_{kind}".rstrip("_") for side in SIDES for kind in _SIDED_INPUTS),
)
_HEADINGS = (
    {column.replace("_", ""): column for column in _COLUMNS}
    | dict.fromkeys(("caseid", "casename"), "case")
    | {side + word: side for side in SIDES for word in ("image", "scan")}
    | {side + word: f"{side}_{column}" for side in SIDES for word, column in (("dose", "doses"), ("tumour", "tumor"))}
)
_MIN_MISSPELLING_SIMILARITY = 0.85
_EMPTY_CELLS = ("", "-", "na", "n/a", "#n/a", "nan", "none", "null")
_LIST_SEPARATOR = "|"
_MAX_DIRECTORY_NAME_BYTES = 120
"""Leaves room for the result's own file names within Windows' limit on a path."""
_LEARN2REG_VALIDATION_CASES = (6, 7, 8)


@dataclass(frozen=True)
class Case:
    name: str
    inputs: dict[str, Any]
    """Keyword arguments of a registration request, with absolute paths."""
    suite: str = ""

    @property
    def directory_name(self) -> str:
        """The name as one path component that is valid on every system."""
        name = re.sub(r'[\x00-\x1f\x7f<>:"/\\|?*]', "_", self.name)
        name = name.encode()[:_MAX_DIRECTORY_NAME_BYTES].decode(errors="ignore")
        name = re.sub(r"^[. ]+|[. ]+$", lambda match: "_" * len(match[0]), name)
        is_reserved = name.lower() == SUMMARY or re.fullmatch(r"(?i)(con|prn|aux|nul|com\d|lpt\d) *(\..*)?", name)
        return f"_{name}" if is_reserved else name

    def swap_sides(self) -> Case:
        """The same case with fixed and moving exchanged."""
        if "initial_transform" in self.inputs:
            raise InputError("a case has an initial transform, so its scans cannot be exchanged")
        inputs = {}
        for key, value in self.inputs.items():
            if key in _PAIRED_INPUTS:
                value = value[::-1]
            elif key in ABLATION_KINDS:
                value = (OPPOSITE_SIDE[value[0]], *value[1:])
            elif key in REGION_KINDS:
                value = tuple((OPPOSITE_SIDE[side], *rest) for side, *rest in value)
            inputs[re.sub("^(fixed|moving)", lambda match: OPPOSITE_SIDE[match[0]], key)] = value
        return replace(self, inputs=inputs)


def read_cases(path: str | Path) -> tuple[list[Case], list[str]]:
    """Return the cases, and the headings of the columns that were not recognised."""
    path = require_path(path)
    if path.is_dir():
        return _read_learn2reg(path), []
    header, rows = read_table(path, lambda cells: set(SIDES) <= set(map(_find_column, cells)))
    if header is None:
        raise InputError("no line names the columns 'fixed' and 'moving'; a case list needs both", path=path)
    if not 0 < len(rows) <= MAX_CASE_COUNT:
        raise InputError(f"a case list holds 1 to {MAX_CASE_COUNT} cases, not {len(rows)}", path=path)
    cases, line = [], header.line
    directory_lines: dict[str, int] = {}
    try:
        columns = _parse_header(header.cells)
        for number, (line, cells) in enumerate(rows, 1):
            if any(cells[len(columns) :]):
                raise InputError("there are more cells than headings; put quotes around a cell with a delimiter")
            values = {"case": "" if "case" in columns else f"case_{number:03}"}
            values |= {column: cell for column, cell in zip(columns, cells, strict=False) if column}
            cases.append(_parse_case(values, path.absolute().parent))
            # Windows and macOS treat names that differ only in case or in Unicode normalisation as one directory.
            key = unicodedata.normalize("NFC", cases[-1].directory_name).casefold()
            if directory_lines.setdefault(key, line) != line:
                raise InputError(
                    f"this case would share its directory with that of line {directory_lines[key]}; rename it"
                )
    except InputError as error:
        error.path, error.line = path, line
        raise
    return cases, [heading for heading, column in zip(header.cells, columns, strict=True) if heading and not column]


def _normalize_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _find_column(heading: str) -> str | None:
    return _HEADINGS.get(_normalize_heading(heading))


def _parse_header(headings: list[str]) -> list[str | None]:
    columns = [_find_column(heading) for heading in headings]
    for heading, column in zip(headings, columns, strict=True):
        if column and columns.count(column) > 1:
            raise InputError(f"two columns are named {column!r}")
        # A misspelt heading would otherwise drop an input from every case.
        similar = difflib.get_close_matches(_normalize_heading(heading), _HEADINGS, 1, _MIN_MISSPELLING_SIMILARITY)
        if not column and similar and _HEADINGS[similar[0]] not in columns:
            raise InputError(f"there is no column {heading!r}; did you mean {_HEADINGS[similar[0]]!r}?")
        if (name := re.sub(r"\W+", "_", heading.lower())) in (*_PAIRED_INPUTS, *REGION_KINDS, *ABLATION_KINDS):
            raise InputError(f"the column {heading!r} needs a side: 'fixed_{name}' or 'moving_{name}'")
    return columns


def _parse_case(values: dict[str, str], root: Path) -> Case:
    def resolve_path(text: str) -> Path:
        # Lists move between Windows and a cluster.
        return root / os.path.expanduser(text.replace("\\", "/"))

    name, suite = values.pop("case"), values.pop("suite", "")
    cells = {column: cell for column, cell in values.items() if cell.casefold() not in _EMPTY_CELLS}
    for column, cell in (("case", name), *((side, cells.get(side)) for side in SIDES)):
        if not cell:
            raise InputError(f"the column {column!r} is empty")
    inputs: dict[str, Any] = {}
    for column, cell in cells.items():
        side, _, kind = column.partition("_")
        parts = [part.strip() for part in cell.split(_LIST_SEPARATOR) if part.strip()] or [cell]
        if column in _CHOICES:
            inputs[column] = "mr" if cell.lower() == "mri" else cell.lower()
            if inputs[column] not in _CHOICES[column]:
                raise InputError(f"{column} is {cell!r}; choose from {', '.join(_CHOICES[column])}")
        elif column == "target":
            inputs[column] = parse_organ_name(cell)
        elif column == "initial_transform":
            inputs[column] = tuple(map(resolve_path, parts)) if len(parts) > 1 else resolve_path(cell)
        elif kind == "series":
            # pandas writes 12 as 12.0 in a column with empty cells, and a spreadsheet may write 7.1 as 7,1.
            inputs[column] = re.sub(r"^(\d+),(\d+)$", r"\1.\2", re.sub(r"^(\d+)[.,]0+$", r"\1", cell))
        elif kind in _PATH_INPUTS:
            inputs[column] = resolve_path(cell)
        elif kind in _LIST_INPUTS:
            inputs[column] = tuple(map(resolve_path, parts))
        elif kind in _PAIRED_INPUTS:
            if (partner := f"{OPPOSITE_SIDE[side]}_{kind}") not in cells:
                raise InputError(f"{column} is given, so {partner} is needed too")
            inputs[kind] = tuple(resolve_path(cells[f"{side}_{kind}"]) for side in SIDES)
        elif kind in REGION_KINDS:
            inputs[kind] = (*inputs.get(kind, ()), (side, resolve_path(parts[0]), *parts[1:]))
        elif kind in inputs:
            raise InputError(f"fixed_{kind} and moving_{kind} are both given; give only one")
        else:
            inputs[kind] = (side, resolve_path(parts[0]), *parts[1:])
    return Case(" ".join(name.split()), inputs, " ".join(suite.split()))


def _read_learn2reg(root: Path) -> list[Case]:
    """Channel 0000 is the fixed MR and 0001 the moving CT. Numbers from 1000 on are unpaired scans."""
    cases = []
    for mr_path in sorted(root.absolute().glob("imagesTr/AbdomenMRCT_0[0-9][0-9][0-9]_0000.nii.gz")):
        name = mr_path.name.removesuffix("_0000.nii.gz")
        inputs: dict[str, Any] = {"fixed_modality": "mr", "moving_modality": "ct"}
        for channel, side in enumerate(SIDES):
            inputs[side] = mr_path.with_name(f"{name}_{channel:04}.nii.gz")
            inputs[f"{side}_labels"] = mr_path.parents[1] / "labelsTr" / inputs[side].name
        cases.append(Case(name, inputs, "validation" if int(name[-4:]) in _LEARN2REG_VALIDATION_CASES else "training"))
    if not cases:
        raise InputError(
            "this directory has no imagesTr/AbdomenMRCT_0001_0000.nii.gz or the like; "
            "give a case list, or the AbdomenMRCT directory of Learn2Reg",
            path=root,
        )
    return cases
