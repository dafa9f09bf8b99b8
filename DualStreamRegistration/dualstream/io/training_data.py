"""Lists the scans, labels and pairs of a training directory or of a list of pairs."""

from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from ..core.volume import Modality, Volume
from ..errors import InputError
from .csv_tables import read_table
from .images import read_volume
from .itk import READABLE_SUFFIXES
from .paths import find_suffix
from .segmentations import read_segmentation

LABELS_SUFFIX = "_labels"
BOOLEAN_CELLS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False, "": False}


class TrainingFile(NamedTuple):
    path: Path
    labels_path: Path | None = None
    modality: Modality | None = None
    """``None`` leaves it to be inferred from the intensities."""
    is_abdomen: bool = True
    style: int = 0

    def read(self) -> tuple[Volume, Volume | None]:
        """Return the scan and its label map."""
        scan = read_volume(self.path, modality=self.modality)
        return scan, None if self.labels_path is None else read_segmentation(self.labels_path, scan).layers[0]


def _list_scans(directory: Path, modality: Modality | None, pattern: str = "*") -> list[TrainingFile]:
    if not directory.is_dir():
        raise InputError("there is no such directory; training needs ct/ and mr/ directories", path=directory)
    paths = {
        path.name.removesuffix(find_suffix(path, READABLE_SUFFIXES) or ""): path
        for path in sorted(directory.iterdir())
        if not path.name.startswith(".") and (path.is_dir() or find_suffix(path, READABLE_SUFFIXES))
    }
    files = [
        TrainingFile(path, paths.get(name + LABELS_SUFFIX), modality, is_abdomen=modality is not None)
        for name, path in paths.items()
        if not name.endswith(LABELS_SUFFIX) and fnmatch(path.name, pattern)
    ]
    if not files:
        raise InputError("holds no scans" + (f" that match {pattern!r}" if pattern != "*" else ""), path=directory)
    return files


def list_training_files(
    directory: Path,
    mr_pattern: str = "*",
    other_directory: Path | None = None,
    style_patterns: Sequence[str] = ("*",),
) -> list[TrainingFile]:
    """List ``ct/`` and ``mr/`` of `directory`, then `other_directory`, which holds other body parts.

    An MR's style is the index of the first of `style_patterns` that its file name matches.
    """
    files = _list_scans(directory / "ct", "ct")
    for file in _list_scans(directory / "mr", "mr", mr_pattern):
        styles = [index for index, pattern in enumerate(style_patterns) if fnmatch(file.path.name, pattern)]
        if not styles:
            raise InputError(
                "matches none of the patterns in `styles`; add one, or exclude it with `mr`", path=file.path
            )
        files.append(file._replace(style=styles[0]))
    return files + (_list_scans(other_directory, None) if other_directory else [])


def read_pair_list(path: Path, files: Sequence[TrainingFile]) -> tuple[list[TrainingFile], list[tuple[int, int, bool]]]:
    """Read a table with the columns ``fixed``, ``moving`` and optionally ``aligned``; paths are relative to it.

    Returns:
        `files` followed by the listed scans that it lacks, and for each row two indices into that and ``aligned``.
    """
    header, rows = read_table(path, lambda cells: "fixed" in map(str.lower, cells))
    columns = [cell.lower() for cell in header.cells] if header else []
    if not rows or columns.count("fixed") != 1 or columns.count("moving") != 1:
        raise InputError("needs a header row with the columns fixed and moving, and at least one pair", path=path)
    files_by_path, pairs = {file.path.resolve(): file for file in files}, []
    for line, cells in rows:
        row = dict(zip(columns, cells, strict=False))
        if (aligned := row.get("aligned", "").lower()) not in BOOLEAN_CELLS:
            raise InputError(f"aligned must be yes or no, not {aligned!r}", path=path, line=line)
        indices = []
        for column in ("fixed", "moving"):
            if not row.get(column) or not (scan_path := (path.parent / row[column]).resolve()).exists():
                raise InputError(f"the {column} scan does not exist", path=path, line=line)
            files_by_path.setdefault(scan_path, TrainingFile(scan_path))
            indices.append(list(files_by_path).index(scan_path))
        pairs.append((indices[0], indices[1], BOOLEAN_CELLS[aligned]))
    return list(files_by_path.values()), pairs
