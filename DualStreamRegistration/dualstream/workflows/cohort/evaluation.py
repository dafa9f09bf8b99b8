"""Scores cases against their labels and points, which the registration never sees."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...core.field import Field
from ...core.grid import Grid
from ...errors import InputError, attribute_errors
from ...io import result_directory
from ...io.transforms import read_transform
from ...quality.evaluation import Scores, score_transform
from ...resampling.fields import convert_to_field
from ..fingerprint import validate_same_pair
from ..inputs import RegistrationInputs, read_inputs
from ..register import Pipeline, register_to_directory
from ..result import load_result
from .case_task import CaseTask


def score_inputs(
    inputs: RegistrationInputs, forward: Field, inverse: Field | None = None, label_names: Sequence[str] = ()
) -> Scores:
    return score_transform(
        inputs.fixed,
        inputs.moving.grid,
        forward,
        inverse,
        fixed_labels=inputs.fixed_labels,
        moving_labels=inputs.moving_labels,
        landmarks=inputs.landmark_pairs,
        label_names=label_names,
    )


def register_and_score(task: CaseTask, pipeline: Pipeline, label_names: Sequence[str]) -> Scores:
    result = register_to_directory(task.request, pipeline, task.directory, task.overwrite, task.save_options)
    return score_inputs(result.inputs, result.transform, result.inverse, label_names) | _summarize_run(result.report)


def score_saved_transform(task: CaseTask, label_names: Sequence[str]) -> Scores:
    """Score the case's result directory, or a transform that any program saved in or beside it."""
    directory = task.directory
    if (directory / result_directory.REPORT).exists():
        inputs = read_inputs(task.request)
        with attribute_errors("out"):
            result = load_result(directory)
            validate_same_pair(result.report, inputs.fixed, inputs.moving, "was it made with or without `swap`?")
        return score_inputs(inputs, result.transform, result.inverse, label_names) | _summarize_run(result.report)
    paths = [
        directory / result_directory.TRANSFORM,
        *(Path(f"{directory}{end}") for end in (".h5", ".nrrd", ".nii.gz")),
    ]
    path = next(filter(Path.exists, paths), None)
    if path is None:
        raise InputError("there is no transform to score", path=paths[0], parameter="out")
    inputs, inverse_path = read_inputs(task.request), directory / result_directory.INVERSE
    inverse = _read_field(inverse_path, inputs.moving.grid) if inverse_path.exists() else None
    return score_inputs(inputs, _read_field(path, inputs.fixed.grid), inverse, label_names)


def _read_field(path: Path, grid: Grid) -> Field:
    with attribute_errors("out"):
        return convert_to_field(read_transform(path, grid).mapping, grid)


def _summarize_run(report: dict[str, Any]) -> Scores:
    return {"verdict": report["verdict"], "seconds": report["seconds"]["total"]}
