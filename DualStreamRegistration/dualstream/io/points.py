"""Points: Slicer's markups files, tables, and the point structures of an RTSTRUCT."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..atomic_write import write_atomically
from ..core.points import Points
from ..core.provenance import DataLoss
from ..errors import InputError
from .csv_tables import Row, escape_formula, read_table, read_text, split_rows
from .dicom.headers import find_object, read_header
from .dicom.rtstruct_reader import read_rtstruct_points
from .paths import require_path

COORDINATE_SYSTEMS = ("lps", "ras")
_SIGNS_TO_LPS = {"lps": np.ones(3), "ras": np.array([-1.0, -1.0, 1.0])}
_MARKUPS_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
_MARKUP_KEYS, _CONTROL_POINT_KEYS = ("type", "locked", "display"), ("label", "selected", "locked", "visibility")
"""What is copied from a source markups file. Names and descriptions can identify a patient."""
_FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_SUMMARY_LABEL = re.compile(
    r"(grand |sub-? ?)?(totals?|sum|summe|gesamt|somme|totale?|average|avg|mean|mittelwert|moyenne)\W*", re.IGNORECASE
)
_SUM_TOLERANCE_MM = 0.011


def read_points(path: str | Path, coordinates: str | None = None) -> Points:
    """Read points as LPS millimetres. ``coordinates`` is ``lps`` or ``ras``, for a table that does not state it."""
    if coordinates not in (None, *COORDINATE_SYSTEMS):
        raise InputError(
            f"{coordinates!r} is not one of {', '.join(COORDINATE_SYSTEMS)}", parameter="point_coordinates"
        )
    path = require_path(path)
    if path.is_dir() or read_header(path):
        return read_rtstruct_points(*find_object(path, ("RTSTRUCT",)))
    if path.suffix.lower() == ".json":
        return _read_markups(path)
    return _read_fcsv(path) if path.suffix.lower() == ".fcsv" else _read_csv(path, coordinates)


def write_points(points: Points, path: str | Path) -> None:
    """Write ``.mrk.json``, ``.fcsv`` or ``.csv`` atomically. The file states that it is LPS."""
    path = Path(path)
    if path.suffix not in (".json", ".fcsv", ".csv"):
        raise InputError("a points file's name must end in .mrk.json, .fcsv or .csv", path=path)
    labels, positions = points.labels or ("",) * len(points.positions), points.positions.round(4).tolist()
    rows = list(zip(map(escape_formula, labels), positions, strict=True))
    with write_atomically(path) as partial_path, open(partial_path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        if path.suffix == ".json":
            source = points.document or {
                "markups": [{"type": "Fiducial", "controlPoints": [{"label": x} for x in labels]}]
            }
            json.dump(_make_markups(source, iter(positions)), file, indent=2)
        elif path.suffix == ".fcsv":
            file.write(
                f"# Markups fiducial file version = 5.0\n# CoordinateSystem = LPS\n# columns = {_FCSV_COLUMNS}\n"
            )
            for number, (label, position) in enumerate(rows, 1):
                writer.writerow([number, *position, 0, 0, 0, 1, 1, 1, 0, label, "", ""])
        else:
            writer.writerows([["label", *"lps"], *([label, *position] for label, position in rows)])


def _read_markups(path: Path) -> Points:
    positions, labels = [], []
    try:
        document = json.loads(read_text(path))
        for markup in document["markups"]:
            if markup["type"] in ("ROI", "Plane"):
                raise InputError(f"a markup of type {markup['type']} cannot be warped; use points or curves", path=path)
            units = markup.get("coordinateUnits", "mm")
            if (units if isinstance(units, str) else units[0]) != "mm":
                raise InputError(f"coordinateUnits is {units!r}, not 'mm'", path=path)
            signs = _SIGNS_TO_LPS[markup.get("coordinateSystem", "LPS").lower()]
            for point in markup.get("controlPoints", []):
                labels.append(str(point.get("label") or ""))
                if point.get("positionStatus", "defined") != "defined":
                    raise InputError(f"point {len(labels)} has not been placed; place or delete it", path=path)
                positions.append(np.array(point["position"], float).reshape(3) * signs)
    except json.JSONDecodeError as error:
        raise InputError(f"this is not valid JSON ({error.msg})", path=path, line=error.lineno) from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError("this is not a Slicer markups file with LPS or RAS positions", path=path) from error
    return Points(np.array(positions), tuple(labels), str(path), document)


def _make_markups(source: dict[str, Any], positions: Iterator[list[float]]) -> dict[str, Any]:
    markups = []
    for markup in source["markups"]:
        control_points = [
            {key: point[key] for key in _CONTROL_POINT_KEYS if key in point} | {"position": next(positions)}
            for point in markup.get("controlPoints", [])
        ]
        copied = {key: markup[key] for key in _MARKUP_KEYS if key in markup}
        markups.append(copied | {"coordinateSystem": "LPS", "controlPoints": control_points})
    return {"@schema": _MARKUPS_SCHEMA, "markups": markups}


def _read_fcsv(path: Path) -> Points:
    text = read_text(path)
    matches = (re.match(r'"?#\s*(\w+)\s*=\s*(.*?)[",]*$', line.strip().lower()) for line in text.splitlines())
    fields = {match[1]: match[2] for match in matches if match}
    # Older Slicer releases wrote RAS, as 0 or without this line.
    stated = fields.get("coordinatesystem", "ras")
    system = {"0": "ras", "1": "lps"}.get(stated, stated)
    columns = [name.strip('" ') for name in fields.get("columns", _FCSV_COLUMNS).split(",")]
    if system not in COORDINATE_SYSTEMS or not set("xyz") <= set(columns):
        raise InputError("the header must give the columns x, y and z, and the coordinate system LPS or RAS", path=path)
    # Slicer 5 writes two more values than its header names.
    rows = [Row(line, cells[: len(columns)]) for line, cells in split_rows(text, ",", path) if cells[0][:1] != "#"]
    return _parse_rows(rows, columns, "xyz", system, path)


def _normalize_headings(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s_]*[(\[]?mm[)\]]?$|^#\s*", "", cell.lower()) for cell in cells]


def _find_axes(cells: list[str]) -> str | None:
    columns = set(_normalize_headings(cells))
    return next((axes for axes in (*COORDINATE_SYSTEMS, "xyz") if set(axes) <= columns), None)


def _read_csv(path: Path, coordinates: str | None) -> Points:
    header, rows = read_table(path, lambda cells: _find_axes(cells) is not None)
    if header is None and any(len(row.cells) != 3 for row in rows):
        raise InputError("no row names the columns; add l,p,s or r,a,s above the coordinates", path=path)
    columns = _normalize_headings(header.cells) if header else list("xyz")
    axes = _find_axes(columns) or "xyz"
    system = coordinates if axes == "xyz" else axes
    if system is None and rows:
        message = "the file does not state LPS or RAS; name the columns l,p,s or r,a,s, or set `point_coordinates`"
        raise InputError(message, path=path)
    losses = []
    while rows and any(
        _SUMMARY_LABEL.fullmatch(cell) for cell in rows[-1].cells[:1] + _get_label_cells(rows[-1], columns)
    ):
        message = f"Line {rows.pop().line} of the points file is a total or a mean, not a point."
        losses.append(DataLoss(message, caps_verdict=False))
    points = _parse_rows(rows, columns, axes, system or "lps", path, tuple(losses))
    *others, last = points.positions
    is_unlabelled_sum = not points.labels[-1] and np.abs(np.sum(others, 0) - last).max() <= _SUM_TOLERANCE_MM
    if is_unlabelled_sum and len(others) > 1 and np.all(last):
        raise InputError(
            "this row is the sum of the rows above; delete it, or give it a label", path=path, line=rows[-1].line
        )
    for row, label in zip(rows, points.labels, strict=True):
        if _SUMMARY_LABEL.fullmatch(label):
            raise InputError(
                f"{label!r} is a total or a mean between the points; delete or rename it", path=path, line=row.line
            )
    return points


def _get_label_cells(row: Row, columns: list[str]) -> list[str]:
    return [cell for column, cell in zip(columns, row.cells, strict=False) if column in ("label", "name")]


def _parse_rows(
    rows: list[Row], columns: list[str], axes: str, system: str, path: Path, losses: tuple[DataLoss, ...] = ()
) -> Points:
    if any(columns.count(axis) > 1 for axis in axes):
        raise InputError("two columns name the same coordinate; delete one", path=path)
    positions, labels = [], []
    for line, cells in rows:
        if any(cells[len(columns) :]):
            raise InputError(f"there are {len(cells)} values for {len(columns)} columns", path=path, line=line)
        values = dict(zip(columns, cells, strict=False))
        if values.get("defined") == "0":
            raise InputError("this point has not been placed; place or delete it", path=path, line=line)
        positions.append([_parse_coordinate(values.get(axis, ""), axis, path, line) for axis in axes])
        labels.append(values.get("label", values.get("name", "")))
    return Points(np.reshape(positions, (-1, 3)) * _SIGNS_TO_LPS[system], tuple(labels), str(path), losses=losses)


def _parse_coordinate(cell: str, axis: str, path: Path, line: int) -> float:
    """A comma is a decimal mark: coordinates in millimetres are too small for digit grouping."""
    text = cell.replace("\N{MINUS SIGN}", "-").replace(",", ".")
    if not re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text):
        raise InputError(f"{axis} is {cell!r}; write a plain number of millimetres", path=path, line=line)
    return float(text)
