"""Times registrations of volumes in memory. Needs only torch, numpy, safetensors and the baseline that it times."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dualstream.registration.context import RegistrationContext
from dualstream.registration.pipeline import register_volumes
from dualstream.settings import Settings

from .baselines import BASELINES, load_baseline
from .child_process import ChildProcess
from .pairs import Pair


@dataclass(frozen=True)
class Measurement:
    seconds: float
    gpu_peak_bytes: int
    """The most CUDA memory that torch had reserved during the run; 0 on the CPU."""
    report: dict
    """The engine's report; empty for a baseline."""


@dataclass(frozen=True)
class PairTiming:
    runs: list[Measurement]
    """The first is the pair's first run in a warm process."""
    operator_count: int | None


class OperatorCounter(TorchDispatchMode):
    """Counts the torch operators that are dispatched, except views, which launch no kernel."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += not function.is_view
        return function(*args, **(kwargs or {}))


class Runner:
    """The child process's side: one method, and the pair that it registers next."""

    def __init__(self) -> None:
        self.context = RegistrationContext(cache_scans=False)
        self.register: Callable = lambda: None

    def load_pair(self, method: str, pair: Pair, device: str, temporary_directory: Path) -> None:
        if method in BASELINES:
            translation = pair.moving.grid.centre - pair.fixed.grid.centre
            self.register = load_baseline(method)(
                pair.fixed, pair.moving, translation, device, temporary_directory
            ).register
        else:
            settings = Settings(preset=method, device=device)
            self.register = partial(register_volumes, pair.fixed, pair.moving, settings, context=self.context)

    def measure_run(self) -> Measurement:
        if torch.cuda.is_initialized():
            torch.cuda.reset_peak_memory_stats()
        start_time = time.perf_counter()
        # Every method returns numpy arrays, so the GPU has finished when the call returns.
        result = self.register()
        seconds = time.perf_counter() - start_time
        peak_bytes = torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else 0
        return Measurement(seconds, peak_bytes, result.report if result else {})

    def count_operators(self) -> int:
        with OperatorCounter() as counter:
            self.register()
        return counter.count


def time_method(
    method: str,
    pairs: Mapping[str, Pair],
    device: str,
    *,
    warm_up_pair: Pair | None,
    run_count: int,
    timeout: float,
    count_operators: bool = False,
) -> Iterator[tuple[str, PairTiming | Exception]]:
    """Yield each pair's name with its timing or its error. After an error, the next pair gets a new process.

    `method` is a preset or a key of `BASELINES`. Each process first registers `warm_up_pair`, untimed. A run that
    exceeds `timeout` seconds gives a TimeoutError.
    """
    child = None
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name, pair in pairs.items():
            try:
                if child is None:
                    child = stack.enter_context(ChildProcess(Runner))
                    if warm_up_pair:
                        child.call(Runner.load_pair, method, warm_up_pair, device, directory)
                        child.call(Runner.measure_run)
                child.call(Runner.load_pair, method, pair, device, directory)
                runs = [child.call(Runner.measure_run, timeout=timeout) for _ in range(run_count)]
                yield name, PairTiming(runs, child.call(Runner.count_operators) if count_operators else None)
            except Exception as error:
                if child:
                    child.shutdown()
                child = None
                yield name, error
