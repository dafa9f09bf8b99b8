"""Reports progress and times the stages."""

import time

import numpy as np
import torch

from ..core.result import ProgressCallback

STAGE_FRACTIONS = {
    "prepare": 0.0,
    "anatomy": 0.06,
    "align": 0.2,
    "translate": 0.3,
    "streams": 0.38,
    "refine": 0.46,
    "compose": 0.86,
    "verdict": 0.94,
}
"""The typical completed fraction of a run when each stage starts."""


class StageTimer:
    def __init__(self, progress: ProgressCallback | None, device: torch.device) -> None:
        self._progress, self._device = progress, device
        self._start_times: dict[str, float] = {}

    def start_stage(self, stage: str) -> None:
        """End the current stage, and call the progress callback."""
        if self._device.type == "cuda":
            torch.cuda.synchronize()
        self._start_times[stage] = time.perf_counter()
        if self._progress:
            self._progress(stage, STAGE_FRACTIONS[stage])

    def get_seconds(self) -> dict[str, float]:
        """Return the duration of each stage so far, and their ``total``."""
        times = [*self._start_times.values(), time.perf_counter()]
        seconds = dict(zip(self._start_times, np.diff(times).tolist(), strict=True)) | {"total": times[-1] - times[0]}
        return {stage: round(duration, 3) for stage, duration in seconds.items()}
