"""Text files, and tables as spreadsheets save them."""

import csv
import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from .paths import require_path

MAX_TEXT_BYTES = 50_000_000
_DELIMITERS = ";\t,"
_MAX_TITLE_LINE_COUNT = 1000


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_text(path: str | Path) -> str:
    try:
        if require_path(path).stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"the file exceeds the limit of {MAX_TEXT_BYTES // 10**6} MB for text", path=path)
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError("this is not UTF-8 text; from a spreadsheet, save it as 'CSV UTF-8'", path=path) from error
    except OSError as error:
        raise InputError(str(error.strerror), path=path) from error


def read_table(path: str | Path, is_header: Callable[[list[str]], bool]) -> tuple[Row | None, list[Row]]:
    """Return the header, and the rows below it that are not blank, comments or repetitions of the header.

    The delimiter is the one under which a line satisfies ``is_header``, and the lines above that are a title. Without
    a header, the first row decides the delimiter.
    """
    text = read_text(path)
    lines = text.split("\n", _MAX_TITLE_LINE_COUNT)[:_MAX_TITLE_LINE_COUNT]
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            if any(is_header(row.cells) for row in split_rows(line, delimiter, path)):
                header, *rows = split_rows(text.split("\n", index)[index], delimiter, path, index)
                return header, [row for row in rows if row.cells != header.cells and not _is_comment(row)]
    first = next((line for line in lines if line.strip() and not line.startswith(("#", "sep="))), "")
    delimiter = next((delimiter for delimiter in _DELIMITERS if delimiter in first), ",")
    return None, [row for row in split_rows(text, delimiter, path) if not _is_comment(row)]


def split_rows(text: str, delimiter: str, path: str | Path, line_offset: int = 0) -> list[Row]:
    """The rows of ``text`` that are not blank, with their cells stripped."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [Row(line_offset + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"this is not a table ({error})", path=path) from error
    return [row for row in rows if any(cell.strip(_DELIMITERS) for cell in row.cells)]


def escape_formula(cell: str) -> str:
    """``cell`` in a form that no spreadsheet evaluates as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _is_comment(row: Row) -> bool:
    return row.cells[0].startswith(("#", "sep=")) and not any(row.cells[1:])
