"""The handler of ``dualstream evaluate``."""

import argparse
import json
from dataclasses import replace

from ..atomic_write import validate_output_paths, write_atomically
from ..errors import InputError, WeightsError
from ..io.result_directory import validate_result_directory
from ..quality.evaluation import Scores, score_missing_case, summarize_scores
from ..workflows.cohort.case_task import CaseTask, describe_failure
from ..workflows.cohort.evaluation import register_and_score, score_saved_transform
from ..workflows.library_warnings import silence_library_warnings
from ..workflows.torch_pipeline import get_shared_pipeline
from . import BAD_INPUT, DONE, OTHER_ERROR
from .common import read_tasks

FORMAT_VERSION = 1
MIN_NAME_WIDTH, MIN_CELL_WIDTH = 24, 6
_COLUMNS = {
    "dice_before": ("before", ".3f"),
    "dice": ("Dice", ".3f"),
    "hd95_mm": ("HD95", ".2f"),
    "tre_before_mm": ("before", ".1f"),
    "tre_mm": ("TRE", ".2f"),
    "jacobian_at_points": ("J at pts", ".3f"),
    "sd_log_jacobian": ("SD log J", ".3f"),
    "folded_percent": ("folded %", ".3f"),
    "folded_voxels": ("folds", "d"),
    "inverse_folded_voxels": ("inv.folds", "d"),
    "inverse_mm": ("inverse", ".3f"),
    "seconds": ("seconds", ".1f"),
    "verdict": ("verdict", "s"),
}
"""The heading and the format of each score."""
_EXTREMES = {"worst_dice": "worst Dice", "worst_tre_mm": "worst TRE", "missing": "cases without a result:"}


def run(arguments: argparse.Namespace) -> int:
    silence_library_warnings()
    tasks = _select_tasks(arguments)
    width = max(MIN_NAME_WIDTH, *(len(task.case.name) for task in tasks))
    print(_format_row("Distances in mm", width, {key: heading for key, (heading, _) in _COLUMNS.items()}), flush=True)
    suites: dict[str, dict[str, Scores]] = {}
    status = DONE
    for task in tasks:
        try:
            if arguments.score_only:
                scores = score_saved_transform(task, arguments.labels)
            else:
                scores = register_and_score(task, arguments.pipeline or get_shared_pipeline(), arguments.labels)
        except WeightsError:
            raise
        except Exception as error:
            failure = describe_failure(error)
            status = OTHER_ERROR if failure.status == "error" else status or BAD_INPUT
            scores = score_missing_case("fixed_labels" in task.case.inputs, "fixed_points" in task.case.inputs)
            scores["error"] = failure.cells["reasons"]
        suites.setdefault(task.case.suite or "all", {})[task.case.name] = scores
        _print_case(task.case.name, width, scores)
    results = {name: {"cases": cases, "mean": summarize_scores(list(cases.values()))} for name, cases in suites.items()}
    print()
    for name, suite in results.items():
        mean = suite["mean"]
        extremes = ", ".join(f"{text} {mean[key]:.4g}" for key, text in _EXTREMES.items() if key in mean)
        print(_format_row(f"{name}, mean of {len(suites[name])}", width, mean) + f"  ({extremes})")
    if arguments.json:
        arguments.json.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(arguments.json) as path:
            path.write_text(json.dumps({"format_version": FORMAT_VERSION, "suites": results}, indent=2) + "\n")
    return status


def _select_tasks(arguments: argparse.Namespace) -> list[CaseTask]:
    """Return the selected tasks, after every check that can be made before time is spent."""
    tasks, selected_tasks = read_tasks(arguments), []
    for name in set(arguments.only) - {name for task in tasks for name in (task.case.name, task.case.suite)}:
        raise InputError(f"there is no suite or case {name!r}", path=arguments.cases)
    for number, task in enumerate(tasks, 1):
        if arguments.only and not {task.case.name, task.case.suite} & set(arguments.only):
            continue
        if not any({f"fixed_{kind}", f"moving_{kind}"} <= task.case.inputs.keys() for kind in ("labels", "points")):
            raise InputError(f"case {number} has no labels or points on both scans; use 'dualstream batch'")
        if not arguments.score_only:
            validate_result_directory(task.directory, task.overwrite, task.request.input_paths)
        selected_tasks.append(replace(task, case=task.case.swap_sides()) if arguments.swap else task)
    if arguments.json:
        validate_output_paths(arguments.json.parent, [arguments.json], arguments.overwrite, [arguments.cases])
    return selected_tasks


def _format_row(name: str, width: int, scores: Scores) -> str:
    cells = [name.ljust(width)]
    for key, (heading, format_spec) in _COLUMNS.items():
        value = scores.get(key, "")
        cell = value if isinstance(value, str) else format(value, format_spec)
        cells.append(cell.rjust(max(len(heading), MIN_CELL_WIDTH)))
    return " ".join(cells).rstrip()


def _print_case(name: str, width: int, scores: Scores) -> None:
    lines = [_format_row(name, width, scores) + (f"  {scores['error']}" if "error" in scores else "")]
    for organ, organ_scores in scores.get("organs", {}).items():
        lines.append(_format_row(f"  label {organ}" if organ.isdigit() else f"  {organ}", width, organ_scores))
    print("\n".join(lines), flush=True)
