"""An operation that advances in short steps, so that the application stays responsive."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import slicer

from dualstream.errors import DualStreamError

from ..protocol.channel import Steps
from ..scene.mrml import Node

MAX_STEP_SECONDS = 0.03
POLL_INTERVAL_SECONDS = 0.01


class CancelledError(DualStreamError):
    """The job was stopped, and has added nothing to the scene."""


@dataclass(frozen=True)
class Progress:
    """Yielded by a job's steps while they wait for the worker."""

    stage: str
    fraction: float


class Job[T]:
    def __init__(self, steps: Steps[T], required_nodes: list[Node]) -> None:
        """The job is cancelled if any of ``required_nodes`` leaves the scene."""
        self.result: T | None = None
        self.progress = Progress("copy", 0.0)
        self._steps, self._required_nodes = steps, required_nodes
        self._is_cancelled = False

    def advance_steps(self) -> bool:
        """Run steps for up to `MAX_STEP_SECONDS`, and return whether the job is done. Its errors are raised here."""
        if self._is_cancelled or any(node.GetScene() is None for node in self._required_nodes):
            self._steps.close()
            raise CancelledError("cancelled" if self._is_cancelled else "stopped, because an input node was removed")
        deadline = time.monotonic() + MAX_STEP_SECONDS
        try:
            while not isinstance(progress := next(self._steps), Progress):
                if time.monotonic() > deadline:
                    return False
        except StopIteration as stop:
            self.result = stop.value
            return True
        self.progress = progress
        return False

    def cancel(self) -> None:
        self._is_cancelled = True
        self._steps.close()

    def wait_for_result(self, report_progress: Callable[[str, float], None] | None = None) -> T:
        """Run to the end, processing the application's events meanwhile if there is one."""
        reported_progress = None
        try:
            while not self.advance_steps():
                if report_progress and reported_progress != self.progress:
                    reported_progress = self.progress
                    report_progress(self.progress.stage, self.progress.fraction)
                if application := getattr(slicer, "app", None):
                    application.processEvents()
                time.sleep(POLL_INTERVAL_SECONDS)
        finally:
            self._steps.close()
        assert self.result is not None
        return self.result
