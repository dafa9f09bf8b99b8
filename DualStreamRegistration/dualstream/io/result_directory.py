"""The files of a result directory. ``report.json`` arrives last, so its presence means that the result is complete."""

import itertools
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..atomic_write import STAGING_PREFIX, stage_outputs, validate_output_paths
from ..core.grid_operations import deserialize_grid
from ..core.result import REPORT_FORMAT
from ..errors import InputError

REPORT, REPORT_PAGE = "report.json", "report.html"
TRANSFORM, INVERSE, RIGID = "transform.h5", "inverse.h5", "rigid.h5"
NRRD_TRANSFORM, NRRD_INVERSE = "transform.nrrd", "inverse.nrrd"
WARPED, TRANSLATED = "warped.nii.gz", "translated.nii.gz"
CONFIDENCE, ESTIMATED_ERROR = "confidence.nii.gz", "estimated_error.nii.gz"
LABEL_MAP, SEGMENTATION = "warped_labels.nii.gz", "warped_labels.seg.nrrd"
CROPPED_LABEL_MAP = "warped_labels_cropped.nii.gz"
POINT_FILES = {".json": "warped_points.mrk.json", ".fcsv": "warped_points.fcsv", ".csv": "warped_points.csv"}
GUIDANCE = "guidance.npz"
DICOM_DIRECTORY, REGISTRATION = "exported_dicom", "registration.dcm"
FILE_INDEX = "result_files.json"
"""Lists the result's files with their sizes in bytes. Only these are ever removed."""
SLICE_PATTERN = "[0-9][0-9][0-9][0-9].dcm"
_UNINDEXED_PATTERNS = (
    *(REPORT, REPORT_PAGE, TRANSFORM, INVERSE, NRRD_TRANSFORM, NRRD_INVERSE, WARPED, TRANSLATED, CONFIDENCE),
    *(LABEL_MAP, SEGMENTATION, CROPPED_LABEL_MAP, *POINT_FILES.values()),
    *(f"{DICOM_DIRECTORY}/{name}" for name in (REGISTRATION, "rtstruct.dcm", f"warped_series/{SLICE_PATTERN}")),
)
"""The files of a result without an index, as releases up to 0.2.0 wrote it."""


def validate_result_directory(directory: Path, overwrite: bool, input_paths: Iterable[Path] = ()) -> None:
    """Raise `InputError` if a result cannot be written to ``directory``."""
    paths = list_result_files(directory) + ([] if overwrite else _match_unindexed_files(directory))
    validate_output_paths(directory, paths, overwrite, input_paths)


@contextmanager
def stage_result(directory: Path, overwrite: bool, input_paths: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield a staging directory whose files, with an index of them, replace the result in ``directory``."""
    validate_result_directory(directory, overwrite, input_paths)
    with stage_outputs(directory, REPORT, overwrite, list_result_files, input_paths) as staging_directory:
        yield staging_directory
        paths = filter(Path.is_file, sorted(staging_directory.rglob("*")))
        sizes = {path.relative_to(staging_directory).as_posix(): path.stat().st_size for path in paths}
        (staging_directory / FILE_INDEX).write_text(json.dumps(sizes, indent=2) + "\n")


def list_result_files(directory: Path) -> list[Path]:
    """Return the existing files in ``directory`` that belong to its result."""
    if sizes := _read_file_index(directory):
        return [directory / name for name in (*sizes, FILE_INDEX) if (directory / name).is_file()]
    return _match_unindexed_files(directory) if (directory / REPORT).exists() or is_interrupted(directory) else []


def is_interrupted(directory: Path) -> bool:
    """Return whether a run was killed while it moved its files into ``directory``."""
    return not (directory / REPORT).exists() and any(directory.glob(f"{STAGING_PREFIX}*/{REPORT}"))


def is_intact(directory: Path) -> bool:
    """Return whether every file of the result exists, and its transforms have the size that they were written with."""
    sizes = _read_file_index(directory)
    return bool(sizes) and all(
        (directory / name).is_file() and (not name.endswith(".h5") or (directory / name).stat().st_size == size)
        for name, size in sizes.items()
    )


def archive_result(directory: Path) -> None:
    """Move the result's files into a new subdirectory ``superseded_N``, the report last."""
    archive = next(path for number in itertools.count(1) if not (path := directory / f"superseded_{number}").exists())
    for path in sorted(list_result_files(directory), key=lambda path: (path.name == REPORT, path.name == FILE_INDEX)):
        (archive / path.relative_to(directory)).parent.mkdir(parents=True, exist_ok=True)
        path.rename(archive / path.relative_to(directory))
        for parent in path.relative_to(directory).parents[:-1]:
            with suppress(OSError):
                (directory / parent).rmdir()


def read_report(directory: Path) -> dict[str, Any]:
    path = directory / REPORT
    if not path.is_file():
        raise InputError(f"there is no {REPORT}, so this is not a complete result directory", path=directory)
    try:
        report = json.loads(path.read_bytes())
        if report["format_version"] > REPORT_FORMAT:
            raise InputError("this result was made by a newer release; upgrade to read it", path=path)
        if report["verdict"] not in ("good", "check", "failed"):
            raise ValueError(report["verdict"])
        for side in ("fixed", "moving"):
            deserialize_grid(report["grids"][side])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{REPORT} is corrupt", path=directory) from error
    return report


def _read_file_index(directory: Path) -> dict[str, int]:
    try:
        sizes = dict(json.loads((directory / FILE_INDEX).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    return {name: size for name, size in sizes.items() if not Path(name).anchor and ".." not in Path(name).parts}


def _match_unindexed_files(directory: Path) -> list[Path]:
    return [path for pattern in _UNINDEXED_PATTERNS for path in sorted(directory.glob(pattern))]
