"""Input paths: existence, suffixes and directory listings."""

from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError


def require_path(path: str | Path) -> Path:
    if not Path(path).exists():
        raise InputError("no such file or directory", path=path)
    return Path(path)


def find_suffix(path: Path, suffixes: Iterable[str]) -> str | None:
    """The first of ``suffixes`` that ends the name of ``path``, ignoring case."""
    return next((suffix for suffix in suffixes if path.name.lower().endswith(suffix)), None)


def list_files(path: Path) -> list[Path]:
    """``path`` itself, or the files in and below a directory. Hidden files, such as macOS's ``._*``, are skipped."""
    if not path.is_dir():
        return [path]
    visible = (file for file in path.rglob("*") if not any(part[0] == "." for part in file.relative_to(path).parts))
    return sorted(file for file in visible if file.is_file())


def make_corrupt_file_error(path: Path) -> InputError:
    return InputError("the file is truncated or corrupt; copy or export it again", path=path)
