"""Starts and drives the worker: a child process that holds torch and the networks between tasks."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO, Any

from dualstream.errors import DualStreamError, FailedRegistrationError, InputError, WeightsError
from dualstream.settings import Settings
from dualstream.workflows.process import get_environment_defaults

from ..protocol.channel import REPLY_FILE, TASK_FILE, Steps, read_last_event, read_message, write_message
from .job import Progress

SERVER_MODULE = "DualStreamRegistrationLib.worker.server"
EXIT_TIMEOUT_SECONDS = 0.15
"""A process that holds gigabytes is slow to exit, and the application must not wait for that."""
MAX_QUOTED_OUTPUT_LENGTH = 200

_USER_ERRORS = {error.__name__: error for error in (DualStreamError, InputError, WeightsError, FailedRegistrationError)}


class WorkerError(DualStreamError):
    """The worker could not start, exited, or raised an error that the input does not explain."""


def start_python(module: str, *arguments: str, **streams: Any) -> subprocess.Popen[bytes]:
    """Run ``module`` in Slicer's Python, whose search path lacks a directory that was added as a module path."""
    paths = [str(Path(__file__).resolve().parents[2]), os.environ.get("PYTHONPATH")]
    return subprocess.Popen(
        [shutil.which("PythonSlicer") or sys.executable, "-P", "-u", "-m", module, *arguments],
        env=get_environment_defaults()
        | os.environ
        | {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "PYTHONIOENCODING": "utf-8"},
        stderr=subprocess.STDOUT,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        **streams,
    )


class WorkerClient:
    """A child process that runs ``module``. It is started on demand, and again after it has exited."""

    def __init__(self, module: str = SERVER_MODULE) -> None:
        self.module = module
        self.process: subprocess.Popen[bytes] | None = None
        self._output: IO[bytes] | None = None
        self._is_busy = False

    def run_task(self, task: object) -> Steps[Any]:
        """Return the reply to ``task``. Closing the generator cancels the task."""
        if self._is_busy:
            raise WorkerError("another task is still running; wait for it or cancel it")
        directory = Path(tempfile.mkdtemp(prefix="dualstream-"))
        self._is_busy, is_reusable = True, False
        try:
            process = self._ensure_process()
            # Sent first, so that the worker removes the directory if Slicer crashes while writing to it.
            _send_command(process, "prepare", directory=str(directory))
            yield from write_message(task, directory / TASK_FILE)
            del task
            _send_command(process, "run", directory=str(directory))
            event = yield from self._wait_for_completion(process, directory)
            # Any other error, such as a CUDA error, may have corrupted the process's state.
            is_reusable = "error" not in event or event["error"] in _USER_ERRORS
            if "error" in event:
                raise _USER_ERRORS.get(event["error"], WorkerError)(**event["arguments"])
            return (yield from read_message(directory / REPLY_FILE))
        except OSError as error:
            raise WorkerError(f"the data could not be passed to the worker process: {error.strerror}") from error
        finally:
            if not is_reusable:
                self.stop()
            shutil.rmtree(directory, ignore_errors=True)
            self._is_busy = False

    def warm_up(self, settings: Settings) -> None:
        """Start loading torch and the networks in the background."""
        if self.process is None:
            weights = settings.weights and str(settings.weights)
            # The first task reports a worker that cannot start.
            with contextlib.suppress(OSError):
                process = self._ensure_process()
                _send_command(process, "warm_up", preset=settings.preset, device=settings.device, weights=weights)

    def stop(self) -> None:
        process, self.process = self.process, None
        if process and process.stdin and self._output:
            process.stdin.close()
            process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(EXIT_TIMEOUT_SECONDS)
            self._output.close()

    def _ensure_process(self) -> subprocess.Popen[bytes]:
        if self.process is None or self.process.poll() is not None:
            self.stop()
            self._output = tempfile.TemporaryFile()  # noqa: SIM115
            self.process = start_python(self.module, stdin=subprocess.PIPE, stdout=self._output, bufsize=0)
        return self.process

    def _wait_for_completion(self, process: subprocess.Popen[bytes], directory: Path) -> Steps[dict[str, Any]]:
        while True:
            exit_status = process.poll()
            event = read_last_event(directory)
            if "done" in event or "error" in event:
                return event
            if exit_status is not None:
                raise WorkerError(
                    f"the worker process exited unexpectedly (status {exit_status}, last output: "
                    f"{self._read_last_output_line()}); it may have run out of memory, so close other programs"
                )
            yield Progress(event.get("stage", "start"), event.get("fraction", 0.0))

    def _read_last_output_line(self) -> str:
        if self._output is None or self._output.closed:
            return "none"
        self._output.seek(0)
        lines = self._output.read().decode(errors="replace").strip().splitlines()
        return lines[-1][:MAX_QUOTED_OUTPUT_LENGTH] if lines else "none"


def _send_command(process: subprocess.Popen[bytes], command: str, **arguments: object) -> None:
    assert process.stdin
    # If the process has exited, waiting for its reply reports that.
    with contextlib.suppress(OSError, ValueError):
        process.stdin.write(json.dumps([command, arguments]).encode("ascii") + b"\n")


@functools.cache
def get_default_worker() -> WorkerClient:
    """Return the worker that the panel and the console share, so that torch and the networks are loaded once."""
    return WorkerClient()
