"""The worker's main loop. Each line of its standard input is a command: ``warm_up``, ``prepare`` or ``run``."""

import json
import os
import queue
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from dualstream.core.result import ProgressCallback
from dualstream.errors import DualStreamError
from dualstream.settings import Settings
from dualstream.workflows.library_warnings import silence_library_warnings
from dualstream.workflows.register import Pipeline
from dualstream.workflows.torch_pipeline import TorchPipeline

from ..protocol.channel import REPLY_FILE, TASK_FILE, read_message, run_steps, write_event, write_message
from ..protocol.messages import ExportTask, RegistrationTask
from .dicom_export import run_export_task
from .registration import run_registration_task

IDLE_TIMEOUT_SECONDS = 20.0
"""After this time without a task, the worker releases the last scans and its GPU buffers."""

type Command = tuple[str, dict[str, Any]]


class TorchImportError(DualStreamError):
    """The client does not know this class, so it stops the worker, and the next run imports torch again."""


def run_task(task: RegistrationTask | ExportTask, pipeline: Pipeline, progress: ProgressCallback) -> object:
    if isinstance(task, ExportTask):
        return run_export_task(task, progress)
    return run_registration_task(task, pipeline, progress)


def serve_commands(
    pipeline: Any, validate_libraries: Callable[[], None], idle_seconds: float = IDLE_TIMEOUT_SECONDS
) -> None:
    """Run commands until standard input is closed. ``pipeline`` has the methods of `TorchPipeline`."""
    commands: queue.Queue[Command] = queue.Queue()
    # On Windows, loading a DLL blocks while another thread reads standard input, so a duplicate is read instead.
    control_descriptor = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_read_commands, args=(control_descriptor, commands), daemon=True).start()
    timeout = None
    while True:
        try:
            command, arguments = commands.get(timeout=timeout)
        except queue.Empty:
            pipeline.release_memory()
            timeout = None
            continue
        if command == "run":
            _run_task_file(Path(arguments["directory"]), pipeline, validate_libraries)
            timeout = idle_seconds
            continue
        # The first task repeats whatever fails here, and reports it.
        with suppress(Exception):
            weights = arguments.pop("weights")
            pipeline.warm_up(Settings(weights=weights and Path(weights), **arguments))


def _read_commands(control_descriptor: int, commands: queue.Queue[Command]) -> None:
    """Exit when Slicer closes the pipe, whether it cancelled, quit or crashed.

    Killing the process is not enough, because the process that Slicer started is only this one's launcher.
    """
    directory = None
    with open(control_descriptor, "rb") as lines:
        for command, arguments in map(json.loads, lines):
            if command == "prepare":
                directory = arguments["directory"]
            else:
                commands.put((command, arguments))
    # Twice, because the main thread may add a file during the first pass.
    for _ in range(2 if directory else 0):
        shutil.rmtree(str(directory), ignore_errors=True)
    os._exit(0)


def _run_task_file(directory: Path, pipeline: Pipeline, validate_libraries: Callable[[], None]) -> None:
    def report_progress(stage: str, fraction: float) -> None:
        write_event(directory, stage=stage, fraction=float(fraction))

    try:
        task = run_steps(read_message(directory / TASK_FILE))
        if isinstance(task, RegistrationTask):
            validate_libraries()
        run_steps(write_message(run_task(task, pipeline, report_progress), directory / REPLY_FILE))
    except DualStreamError as error:
        arguments = {"message": error.message, "path": error.path and str(error.path), "parameter": error.parameter}
        write_event(directory, error=type(error).__name__, arguments=arguments)
    except Exception as error:
        message = f"the worker process failed ({type(error).__name__}: {error})"
        write_event(directory, error=type(error).__name__, arguments={"message": message})
    else:
        write_event(directory, done=True)


def validate_torch() -> None:
    try:
        import torch

        # A torch that was built for another numpy can be imported, and fails only here.
        torch.zeros(1).numpy()
    except Exception as error:
        raise TorchImportError(
            f"PyTorch does not load ({type(error).__name__}: {error}); reinstall it in the PyTorch Utils module"
        ) from error


if __name__ == "__main__":
    silence_library_warnings()
    serve_commands(TorchPipeline(keep_last_pair=True), validate_torch)
