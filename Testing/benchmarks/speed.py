"""Time our presets beside other registration programs, and print Markdown tables. Run it on an idle machine."""

import argparse
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import torch

from dualstream.core.grid import Grid
from dualstream.core.volume import Volume
from dualstream.io.case_list import Case
from dualstream.settings import PRESETS
from dualstream.workflows.process import configure_process

from .baselines.elastix_parameters import write_parameter_files
from .cases import add_case_arguments, read_pair, select_cases
from .measure_commands import measure_commands
from .pairs import Pair
from .tables import format_error, format_table
from .timing import PairTiming, time_method

WARM, COMMAND, CONCURRENT = INTERFACES = ("warm", "command", "concurrent")
BASELINE_PACKAGES = {"elastix": "itk", "ants-syn": "ants", "convexadam": "convexAdam"}
ELASTIX_PROGRAM = "elastix-program"
SCAN_COLUMNS = ("fixed", "moving", "fixed_modality", "moving_modality", "fixed_series", "moving_series", "nifti_form")
"""The columns that say how to read the scans. Labels, points and guidance are not part of a timed run."""


@dataclass
class Timing:
    case: str
    interface: str
    method: str
    seconds: float | None = None
    """For a TimeoutError, a lower bound."""
    error: Exception | None = None
    details: dict[str, object] = field(default_factory=dict)
    stage_seconds: dict[str, float] = field(default_factory=dict)


def find_installed_baselines() -> list[str]:
    libraries = [name for name, package in BASELINE_PACKAGES.items() if find_spec(package)]
    return libraries + [ELASTIX_PROGRAM] * bool(shutil.which("elastix"))


def make_warm_up_pair(method: str) -> Pair | None:
    """The cheapest pair whose registration loads all that `method` needs. The ITK programs do so at import."""
    if method == "convexadam":
        noise = Volume(np.random.default_rng(0).random((24, 24, 24)), Grid.from_parts((24, 24, 24), 2.0))
        return Pair(noise, noise)
    return Pair.from_phantom("tiny") if method in PRESETS else None


def time_warm_runs(method: str, pairs: dict[str, Pair], arguments: argparse.Namespace) -> Iterator[Timing]:
    is_preset = method in PRESETS
    for name, outcome in time_method(
        method,
        pairs,
        arguments.device,
        warm_up_pair=make_warm_up_pair(method),
        run_count=arguments.repeats if is_preset else 1,
        timeout=arguments.timeout,
        count_operators=is_preset,
    ):
        timing = Timing(name, WARM, method)
        if isinstance(outcome, PairTiming):
            timing.seconds = median(run.seconds for run in outcome.runs)
            if is_preset:
                report = outcome.runs[-1].report
                timing.details = {"Operators": outcome.operator_count, "Verdict": report["verdict"]}
                timing.stage_seconds = report["seconds"]
        else:
            timing.error = outcome
        yield timing


def make_command(method: str, case: Case, device: str, output_directory: Path) -> list[object]:
    output_directory.mkdir()
    if method == ELASTIX_PROGRAM:
        rigid, spline = write_parameter_files(output_directory, align_centres=True, write_image=True)
        scans = ["-f", case.inputs["fixed"], "-m", case.inputs["moving"]]
        return ["elastix", *scans, "-p", rigid, "-p", spline, "-out", output_directory]
    options = case.inputs | {"preset": method, "device": device, "out": output_directory}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    return [sys.executable, "-m", "dualstream", "register", *flags]


def time_commands(method: str, case: Case, interface: str, arguments: argparse.Namespace) -> Timing:
    timing = Timing(case.name, interface, method)
    with tempfile.TemporaryDirectory() as directory:
        names = ["first", "second"] if interface == CONCURRENT else ["only"]
        commands = [make_command(method, case, arguments.device, Path(directory, name)) for name in names]
        try:
            timing.seconds, peak_bytes = measure_commands(commands, arguments.timeout)
            timing.details = {"Peak GB": round(peak_bytes / 1e9, 2)}
        except (RuntimeError, TimeoutError) as error:
            timing.error = error
    return timing


def run_benchmark(cases: list[Case], arguments: argparse.Namespace) -> Iterator[Timing]:
    """Time our presets before the slower baselines, so that an interrupted run has printed the most useful rows."""
    pairs = {case.name: read_pair(case) for case in cases} if WARM in arguments.interfaces else {}
    for method in [*arguments.presets, *arguments.baselines]:
        if pairs and method != ELASTIX_PROGRAM:
            # Our child process inherits the settings of the command and the Slicer worker; a baseline keeps its own.
            with patch.dict(os.environ):
                if method in PRESETS:
                    configure_process()
                yield from time_warm_runs(method, pairs, arguments)
        interfaces = {COMMAND, CONCURRENT} if method in PRESETS else {COMMAND} if method == ELASTIX_PROGRAM else set()
        for case in cases:
            for interface in sorted(interfaces & set(arguments.interfaces)):
                yield time_commands(method, case, interface, arguments)


def make_row(timing: Timing, timings: list[Timing]) -> dict[str, object]:
    """`timing` beside our first method's time for the same case: warm for a warm run, else of one command."""
    interface = WARM if timing.interface == WARM else COMMAND
    candidates = (t for t in timings if (t.case, t.interface) == (timing.case, interface) and t.method in PRESETS)
    if timing.interface == CONCURRENT:
        candidates = (candidate for candidate in candidates if candidate.method == timing.method)
    reference = next(candidates, None)
    row = {"Case": timing.case, "Interface": timing.interface, "Method": timing.method}
    if timing.seconds is None:
        return row | {"Seconds": format_error(timing.error)}
    prefix = "> " if timing.error else ""
    ratio = f"{prefix}{timing.seconds / reference.seconds:.2f}" if reference and not reference.error else ""
    return row | {"Seconds": f"{prefix}{timing.seconds:.2f}", "Relative time": ratio} | timing.details


def main(argv: list[str] | None = None) -> int:
    installed_baselines = find_installed_baselines()
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_arguments(parser)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS[:1])
    parser.add_argument("--baselines", nargs="*", choices=installed_baselines, default=installed_baselines)
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--repeats", type=int, default=1, help="warm runs of a preset per case; default: %(default)s")
    parser.add_argument("--timeout", type=float, default=300, help="seconds until a run is ended; default: %(default)s")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    arguments = parser.parse_args(argv)

    print(f"Python {platform.python_version()}, torch {torch.__version__}, {arguments.device},", end=" ")
    print(f"{torch.get_num_threads()} threads on {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}\n")
    timings = []
    with tempfile.TemporaryDirectory() as directory:
        cases = [
            Case(case.name, {column: case.inputs[column] for column in SCAN_COLUMNS if column in case.inputs})
            for case in select_cases(arguments, Path(directory))
        ]
        for timing in run_benchmark(cases, arguments):
            if isinstance(timing.error, TimeoutError):
                timing.seconds = arguments.timeout
            timings.append(timing)
            print(*make_row(timing, timings).values(), sep=", ", file=sys.stderr, flush=True)

    timings.sort(key=lambda timing: (timing.case, INTERFACES.index(timing.interface)))
    print(format_table([make_row(timing, timings) for timing in timings]))
    if stage_rows := [{"Case": t.case, "Preset": t.method} | t.stage_seconds for t in timings if t.stage_seconds]:
        print(format_table(stage_rows))
    return int(any(timing.error and timing.method in PRESETS for timing in timings))


if __name__ == "__main__":
    sys.exit(main())
