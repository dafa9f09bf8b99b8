"""A worker without a child process, and the shared fake pipeline with this directory's known transform."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from DualStreamRegistrationLib.logic.job import Progress
from DualStreamRegistrationLib.protocol.channel import read_message, write_message
from DualStreamRegistrationLib.worker.server import run_task
from support.fake_pipeline import FakePipeline

UNCERTAIN_POINTS = [[12.0, -30.0, 44.0], [-8.0, -10.0, 60.0]]


def fixed_to_moving(points):
    return points + np.array([5.0, -4.0, 3.0]) + 3 * np.sin(np.roll(points, 1, -1) / 30)


def moving_to_fixed(points):
    estimates = points
    for _ in range(5):
        estimates = estimates + points - fixed_to_moving(estimates)
    return estimates


class KnownPipeline(FakePipeline):
    def __init__(self):
        super().__init__(fixed_to_moving, moving_to_fixed, spacing_mm=5.0)

    def __call__(self, fixed, moving, settings, guidance, progress=None):
        result = super().__call__(fixed, moving, settings, guidance, progress)
        streams = dict.fromkeys(("phi_o", "phi_s") if settings.keep_streams else (), result.fixed_to_moving)
        return replace(result, streams=streams, report=result.report | {"doubtful_points": UNCERTAIN_POINTS})


class InProcessWorker:
    """Serializes tasks and replies as the real worker does. While `is_paused`, a task stays at the stage "refine"."""

    def __init__(self, pipeline):
        self.pipeline, self.is_paused, self.warm_up_settings = pipeline, False, []

    def run_task(self, task):
        task = yield from _copy_through_file(task)
        while self.is_paused:
            yield Progress("refine", 0.5)
        return (yield from _copy_through_file(run_task(task, self.pipeline, lambda stage, fraction: None)))

    def warm_up(self, settings):
        self.warm_up_settings.append(settings)

    def stop(self):
        """There is no process."""


def _copy_through_file(message):
    with tempfile.TemporaryDirectory() as directory:
        yield from write_message(message, Path(directory, "message"))
        return (yield from read_message(Path(directory, "message")))
