"""Runs one job or installation at a time, and shows its progress and errors in the status line."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from dualstream.errors import DualStreamError

from ..logic import dependencies
from ..logic.job import Job
from ..logic.worker_client import WorkerClient
from .status_text import format_error, format_stage

POLL_INTERVAL_MS = 20


class JobRunner:
    def __init__(self, ui: Any, worker: WorkerClient, on_change: Callable[[], None]) -> None:
        self.job: Job[Any] | None = None
        self.notice = ""
        """The outcome of the last action, for the status line."""
        self._ui, self._worker, self._on_change = ui, worker, on_change
        self._on_finished: Callable[[Any], None] | None = None
        self._on_error: Callable[[Exception], bool] | None = None
        self._is_advancing = self._is_installing = False
        self._timer = qt.QTimer()
        self._timer.interval = POLL_INTERVAL_MS
        self._timer.connect("timeout()", self._advance_job)

    @property
    def is_busy(self) -> bool:
        return self.job is not None or self._is_installing

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Show an error in the status line, not in a dialog. An unexpected one is also raised, for the log."""
        self.notice = ""
        try:
            yield
        except Exception as error:
            self.notice = format_error(error)
            if not isinstance(error, DualStreamError | OSError):
                raise
        finally:
            self._on_change()

    def start_job[T](
        self, job: Job[T], on_finished: Callable[[T], None], on_error: Callable[[Exception], bool] | None = None
    ) -> None:
        """``on_error`` returns whether it has handled the error, which is otherwise reported."""
        self.job, self._on_finished, self._on_error = job, on_finished, on_error
        self._timer.start()

    def cancel_job(self) -> None:
        self._timer.stop()
        job, self.job = self.job, None
        if job and not self._is_advancing:
            job.cancel()

    def update_controls(self, validation_error: str) -> None:
        """``validation_error`` says why a registration cannot start."""
        ui = self._ui
        ui.cancelButton.visible = ui.progressBar.visible = self.job is not None
        if self.job:
            self._show_progress(self.job)
        elif self._is_installing:
            ui.statusLabel.text = _("Installing Python packages; this can take several minutes\N{HORIZONTAL ELLIPSIS}")
        else:
            ui.statusLabel.text = "\n".join(dict.fromkeys(filter(None, (self.notice, validation_error))))
        ui.statusLabel.visible = bool(ui.statusLabel.text)

    def install_missing_packages(self) -> bool:
        """Ask, install, and return whether a registration can start."""
        # The installed version of torch decides whether numpy must change, hence the loop.
        while requirements := dependencies.find_missing_requirements():
            replaces_numpy = dependencies.NUMPY_1 in requirements
            question = _("Registration needs these Python packages: {names}. PyTorch can be several gigabytes.")
            if replaces_numpy:
                question = _("This PyTorch needs numpy 1.26, which replaces Slicer's numpy for all modules: {names}.")
            names = ", ".join(map(str, requirements))
            if not slicer.util.confirmOkCancelDisplay(f"{question.format(names=names)} {_('Download them?')}"):
                return False
            self._worker.stop()
            # pip processes events while it runs, so the buttons must be disabled.
            self._is_installing = True
            try:
                self._on_change()
                with slicer.util.WaitCursor():
                    dependencies.install_requirements(requirements)
            finally:
                self._is_installing = False
            if replaces_numpy:
                self.notice = _("Save your work and restart Slicer, which has the former numpy loaded.")
                if slicer.util.confirmOkCancelDisplay(_("Restart Slicer now? Unsaved changes will be lost.")):
                    slicer.util.restart()
                return False
        return True

    def _advance_job(self) -> None:
        # Adding nodes can process events, and so re-enter this slot.
        if self.job is None or self._is_advancing:
            return
        job, self._is_advancing = self.job, True
        try:
            is_done = job.advance_steps()
        except Exception as error:
            with self._finish_job():
                if not (self._on_error and self._on_error(error)):
                    raise
            return
        self._is_advancing = False
        if not is_done:
            self._show_progress(job)
            return
        with self._finish_job():
            assert self._on_finished
            self._on_finished(job.result)

    def _finish_job(self) -> AbstractContextManager[None]:
        self._timer.stop()
        self.job, self._is_advancing = None, False
        return self.report_errors()

    def _show_progress(self, job: Job[Any]) -> None:
        self._ui.statusLabel.text = format_stage(job.progress.stage)
        self._ui.progressBar.value = round(100 * job.progress.fraction)
