"""Markdown output."""

from collections.abc import Mapping, Sequence


def format_table(rows: Sequence[Mapping[str, object]]) -> str:
    """A Markdown table with one column per key, in order of first use. Floats get four significant digits."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[format_cell(row.get(column, "")) for column in columns] for row in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in (columns, ["---"] * len(columns), *cells))


def format_cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value).replace("|", r"\|")


def format_error(error: BaseException) -> str:
    """One line for a table cell."""
    return f"failed: {type(error).__name__}: {' '.join(str(error).split())[:200]}"
