"""One case of a cohort, from its files to its row of the summary. It is the same locally and on a cluster."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from ...errors import DualStreamError, InputError, WeightsError, attribute_errors
from ...io import result_directory
from ...io.case_list import Case
from ...io.images import list_source_files
from ...io.paths import require_path
from ...quality.table import Measure, select_rows
from ...resources import find_resource
from ...settings import Settings
from ...version import __version__
from ..computed_result import SaveOptions
from ..inputs import RegistrationInputs, read_inputs
from ..register import Pipeline, run_registration
from ..request import RegistrationRequest

DIGEST_KEY = "inputs_sha256"
"""The key in ``report.json`` by which a later run knows that a result belongs to the same files and settings."""


@dataclass(frozen=True)
class CaseOutcome:
    status: Literal["done", "kept", "bad input", "error", "not run"]
    cells: dict[str, Any] = field(default_factory=dict)
    """Its row of the summary, by column."""


@dataclass(frozen=True, eq=False)
class LoadedCase:
    inputs: RegistrationInputs
    digest: str
    is_superseding: bool
    """The directory has a stale result of the same inputs, which is archived."""


@dataclass(frozen=True)
class CaseTask:
    case: Case
    cohort_directory: Path
    """Absolute, since a cluster's workers have another working directory."""
    settings: Settings
    request_options: dict[str, Any] = field(default_factory=dict)
    """Fields of the request that apply to every case whose own cell is empty."""
    save_options: SaveOptions = field(default_factory=SaveOptions)
    overwrite: bool = False

    @property
    def directory(self) -> Path:
        return self.cohort_directory / self.case.directory_name

    @property
    def request(self) -> RegistrationRequest:
        return RegistrationRequest(settings=self.settings, **self.request_options | self.case.inputs)

    def load_inputs(self) -> LoadedCase | CaseOutcome:
        """Read the inputs, unless the case is finished already or cannot be registered."""
        try:
            digest = self._compute_digest()
            is_superseding = not self.overwrite and (self.directory / result_directory.REPORT).exists()
            if is_superseding:
                with attribute_errors("out"):
                    report = result_directory.read_report(self.directory)
                if report.get(DIGEST_KEY) != digest:
                    raise InputError(
                        "its directory has a result of other files or settings; move it or set `overwrite`"
                    )
                if result_directory.is_intact(self.directory) and self._is_current(report):
                    return CaseOutcome("kept", _summarize_report(report))
            may_replace = self.overwrite or is_superseding or result_directory.is_interrupted(self.directory)
            result_directory.validate_result_directory(self.directory, may_replace, self.request.input_paths)
            return LoadedCase(read_inputs(self.request), digest, is_superseding)
        except Exception as error:
            return describe_failure(error)

    def register_and_save(self, loaded: LoadedCase | CaseOutcome, pipeline: Pipeline) -> CaseOutcome:
        """Raises only what would stop every other case too."""
        if isinstance(loaded, CaseOutcome):
            return loaded
        try:
            result = run_registration(loaded.inputs, pipeline)
            result.report_additions[DIGEST_KEY] = loaded.digest
            may_replace = self.overwrite or loaded.is_superseding or result_directory.is_interrupted(self.directory)
            with result_directory.stage_result(self.directory, may_replace, loaded.inputs.paths) as staging_directory:
                result.write_files(staging_directory, self.save_options)
                if loaded.is_superseding:
                    result_directory.archive_result(self.directory)
            return CaseOutcome("done", _summarize_report(result.report))
        except WeightsError:
            raise
        except Exception as error:
            return describe_failure(error)

    def _is_current(self, report: dict[str, Any]) -> bool:
        """Return whether this release, with the weights that it would load, made the result."""
        directories = filter(None, (find_resource("model_weights"), self.settings.weights))
        paths = {path.name: path for directory in directories for path in directory.glob("*.safetensors")}
        return report["version"] == __version__ and all(
            name in paths and _compute_checksums([paths[name]]) == [checksum]
            for name, checksum in report["weights"].items()
        )

    def _compute_digest(self) -> str:
        """Hash contents, not names or dates, so that a cohort can be moved. Stored reports fix what is hashed."""
        parts: list[object] = [self.settings.preset, self.save_options.export_failed]
        if self.settings.weights:
            parts.append(_compute_checksums(self.settings.weights.glob("*.safetensors")))
        inputs = self.request_options | self.case.inputs
        inputs |= {"no_dicom": not self.save_options.dicom, "save_organs": self.save_options.save_organs}
        for column, value in sorted(inputs.items()):
            if value and column != "allow_different_patients":
                with attribute_errors(column):
                    parts.append((column, self._replace_paths_by_checksums(value)))
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def _replace_paths_by_checksums(self, value: object) -> object:
        if isinstance(value, list | tuple):
            return [self._replace_paths_by_checksums(item) for item in value]
        if isinstance(value, Path):
            paths = list_source_files(require_path(value))
            return _compute_checksums(path for path in paths if self.directory not in path.parents)
        return value


def describe_failure(error: BaseException) -> CaseOutcome:
    """Paths can contain a patient's name, so a file is called by its column."""
    if isinstance(error, DualStreamError):
        return CaseOutcome("bad input", {"reasons": error.format("<{}>".format, include_path=False)})
    detail = error.strerror if isinstance(error, OSError) and error.strerror else " ".join(str(error).split())
    # Other libraries put paths into their messages.
    detail = "" if re.search(r"[/\\]", detail.replace("Input/output", "")) else f": {detail}"
    return CaseOutcome("error", {"reasons": type(error).__name__ + detail})


def _compute_checksums(paths: Iterable[Path]) -> list[str]:
    checksums = []
    for path in filter(Path.is_file, paths):
        with open(path, "rb") as file:
            checksums.append(hashlib.file_digest(file, "sha256").hexdigest())
    return sorted(checksums)


def _summarize_report(report: dict[str, Any]) -> dict[str, Any]:
    cells = {key: report[key] for key in ("verdict", "preset", "version")}
    cells |= {"reasons": " ".join(report["reasons"]), "device": report["device"]["name"]}
    cells["outside_tolerance"] = sum(row["within"] is False for row in report["quality"])
    cells["seconds"] = round(report["seconds"]["total"], 1)
    for column, measure in (("dice", Measure.DICE), ("tre_mm", Measure.MEAN_TRE)):
        if rows := select_rows(report["quality"], measure, independent_only=True):
            cells[column] = round(fmean(row["value"] or 0 for row in rows), 3)
    return cells
