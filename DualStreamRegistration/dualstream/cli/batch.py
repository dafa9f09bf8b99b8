"""The handler of ``dualstream batch``."""

import argparse
from collections import Counter
from contextlib import suppress

from ..io.case_list import SUMMARY
from ..workflows.cohort.case_task import CaseOutcome
from ..workflows.cohort.runners import run_locally, run_on_cluster
from ..workflows.cohort.summary import validate_summary_path, write_summary
from ..workflows.library_warnings import silence_library_warnings
from ..workflows.torch_pipeline import get_shared_pipeline
from . import BAD_INPUT, DONE, FAILED_CHECKS, OTHER_ERROR
from .common import read_tasks

_EXIT_STATUSES = {"error": OTHER_ERROR, "bad input": BAD_INPUT, "failed": FAILED_CHECKS}
"""By priority."""


def run(arguments: argparse.Namespace) -> int:
    silence_library_warnings()
    tasks = read_tasks(arguments)
    validate_summary_path(arguments.out, arguments.overwrite, arguments.cases)
    cases, outcomes = [task.case for task in tasks], [CaseOutcome("not run")] * len(tasks)

    def update_summary() -> None:
        if backup_path := write_summary(arguments.out, cases, outcomes):
            print(f"The earlier summary may have edits or other cases, so it was kept as {backup_path.name}")

    print(f"Cases: {len(tasks)}" + (", for the cluster's workers" if arguments.scheduler else ""), flush=True)
    if arguments.scheduler:
        completed = run_on_cluster(tasks, arguments.scheduler, arguments.pipeline)
    else:
        completed = run_locally(tasks, arguments.pipeline or get_shared_pipeline())
    for count, (index, outcome) in enumerate(completed, 1):
        outcomes[index] = outcome
        verdict = outcome.cells.get("verdict")
        # A case's name can identify the patient, so the log has its position in the list.
        line = f"[{count}/{len(tasks)}] case {index + 1}: {outcome.status}" + (f", {verdict}" if verdict else "")
        print(line if verdict == "good" else f"{line}: {outcome.cells['reasons']}", flush=True)
        if outcome.status != "kept":
            # Windows refuses while a spreadsheet has the file open, which must not stop the cohort.
            with suppress(OSError):
                update_summary()
    update_summary()
    counts = Counter(outcome.cells.get("verdict", outcome.status) for outcome in outcomes)
    print(f"{', '.join(f'{count} {kind}' for kind, count in counts.most_common())}; see {arguments.out / SUMMARY}")
    return next((status for kind, status in _EXIT_STATUSES.items() if counts[kind]), DONE)
