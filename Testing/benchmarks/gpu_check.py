"""Check CUDA against the CPU, train each network for a few steps, and time the presets beside ConvexAdam.

Needs only torch, numpy, safetensors and tqdm, and DIRECTORY from benchmarks.prepare_gpu_check. ConvexAdam also needs
scipy. Each part runs in its own process and reports its own failure. The exit status is 1 if any part failed.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from dualstream.core.field import Field
from dualstream.registration.context import RegistrationContext
from dualstream.registration.pipeline import register_volumes
from dualstream.settings import PRESETS, Settings
from dualstream.tensor_ops.image import TensorImage

from .child_process import ChildProcess
from .pairs import PHANTOM_SHAPES, Pair
from .tables import format_error, format_table
from .timing import PairTiming, time_method

PARTS = ("agreement", "training", "timing")
TRAINING_SET = "training_set.npz"
PAIR_DIRECTORY = "pairs"
TRAINING_ARGUMENTS = (["anatomy"], ["translation"], ["registration"], ["registration", "--method", "paper"])
TOLERANCES = {"Dice": 0.005, "TRE mm": 0.1}
"""The largest accepted difference between the scores on the two devices."""
Row = dict[str, object]


def score_field(fixed_to_moving: Field, pair: Pair) -> dict[str, float]:
    """Mean Dice and mean TRE in torch, because `dualstream.quality` needs scipy and SimpleITK."""
    displacement = TensorImage(torch.tensor(fixed_to_moving.vectors).float().movedim(-1, 0), fixed_to_moving.grid)

    def transform_points(points: np.ndarray) -> torch.Tensor:
        tensor = torch.tensor(points).float()
        return tensor + displacement.sample_points(tensor).movedim(0, -1)

    scores = {}
    if pair.fixed_labels and pair.moving_labels:
        moving = TensorImage(torch.tensor(pair.moving_labels.voxels).float()[None], pair.moving_labels.grid)
        warped = moving.sample_points(transform_points(pair.fixed_labels.grid.points()), "zeros", "nearest")[0].numpy()
        values = set(np.intersect1d(pair.fixed_labels.voxels, pair.moving_labels.voxels)) - {0}
        masks = ((pair.fixed_labels.voxels == value, warped == value) for value in values)
        scores["Dice"] = float(np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks]))
    if pair.fixed_points is not None and pair.moving_points is not None:
        errors = transform_points(pair.fixed_points).numpy() - pair.moving_points
        scores["TRE mm"] = float(np.linalg.norm(errors, axis=1).mean())
    return scores


class Scorer:
    """The child process's side of the comparison on one device."""

    def __init__(self) -> None:
        self.context = RegistrationContext(cache_scans=False)

    def score_pair(self, pair: Pair, settings: Settings) -> Row:
        result = register_volumes(pair.fixed, pair.moving, settings, context=self.context)
        if result.report["device"]["name"] != settings.device:
            raise RuntimeError(f"requested {settings.device}, but ran on {result.report['device']}")
        return score_field(result.fixed_to_moving, pair) | {"Verdict": result.report["verdict"]}


def check_agreement(pairs: dict[str, Pair], arguments: argparse.Namespace) -> Iterator[Row]:
    for preset in arguments.presets:
        with ChildProcess(Scorer) as cpu_child, ChildProcess(Scorer) as device_child:
            for name, pair in pairs.items():
                row = {"Pair": name, "Preset": preset}
                try:
                    expected, actual = (
                        child.call(Scorer.score_pair, pair, Settings(preset, device), timeout=arguments.timeout)
                        for child, device in ((cpu_child, "cpu"), (device_child, arguments.device))
                    )
                except Exception as error:
                    yield row | {"Status": format_error(error)}
                    continue
                differing = [
                    key for key in TOLERANCES if not abs(actual.get(key, 0) - expected.get(key, 0)) <= TOLERANCES[key]
                ]
                row["Status"] = f"failed: {' and '.join(differing)} out of tolerance" if differing else "passed"
                for key in expected:
                    row |= {f"{key}, reference CPU": expected[key], f"{key}, {arguments.device}": actual[key]}
                yield row


def check_training(pairs: dict[str, Pair], arguments: argparse.Namespace) -> Iterator[Row]:
    for training_arguments in TRAINING_ARGUMENTS:
        with tempfile.TemporaryDirectory() as directory:
            output_directory = Path(directory, "weights")
            command = [
                sys.executable,
                "-m",
                "dualstream",
                "train",
                *training_arguments,
                arguments.directory / TRAINING_SET,
            ]
            command += [f"--steps={arguments.steps}", f"--device={arguments.device}", f"--out={output_directory}"]
            start_time, status = time.perf_counter(), "passed"
            try:
                process = subprocess.run(command, capture_output=True, text=True, timeout=arguments.timeout)
                if process.returncode or not any(output_directory.glob("*.safetensors")):
                    print(process.stderr, file=sys.stderr)
                    raise RuntimeError(f"exit status {process.returncode}: {process.stderr[-150:]}")
            except (RuntimeError, subprocess.TimeoutExpired) as error:
                status = format_error(error)
            yield {
                "Network": " ".join(training_arguments),
                "Status": status,
                "Seconds": time.perf_counter() - start_time,
            }


def check_timing(pairs: dict[str, Pair], arguments: argparse.Namespace) -> Iterator[Row]:
    """Each process is warmed up on a phantom that is not timed, so a pair's first run is that of a new patient."""
    warm_up_pair = Pair.from_phantom(arguments.phantoms[0], seed=len(arguments.phantoms))
    for method in [*arguments.presets, *arguments.baselines]:
        for name, timing in time_method(
            method, pairs, arguments.device, warm_up_pair=warm_up_pair, run_count=2, timeout=arguments.timeout
        ):
            row = {"Pair": name, "Method": method}
            if not isinstance(timing, PairTiming):
                yield row | {"Status": format_error(timing)}
                continue
            first, second = timing.runs
            row |= {"Status": "passed", "New pair s": first.seconds, "Repeated s": second.seconds}
            yield row | {"GPU peak GB": first.gpu_peak_bytes / 1e9} | first.report.get("seconds", {})


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=["accurate", "fast"])
    parser.add_argument("--baselines", nargs="*", choices=["convexadam"], default=["convexadam"])
    parser.add_argument(
        "--phantoms", nargs="+", choices=PHANTOM_SHAPES, default=["paper", "paper"], help="one per seed"
    )
    parser.add_argument("--steps", type=int, default=3, help="training steps; default: %(default)s")
    parser.add_argument("--timeout", type=float, default=120, help="seconds until a run is ended; default: %(default)s")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu checks the job itself")
    arguments = parser.parse_args(argv)

    gpu_name = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(f"torch {torch.__version__}, {gpu_name}\n")
    pairs = {f"{size} phantom {seed}": Pair.from_phantom(size, seed) for seed, size in enumerate(arguments.phantoms)}
    pairs |= {path.stem: Pair.load(path) for path in sorted((arguments.directory / PAIR_DIRECTORY).glob("*.npz"))}
    checks = dict(zip(PARTS, (check_agreement, check_training, check_timing), strict=True))
    statuses = set()
    for part in arguments.parts:
        rows = list(checks[part](pairs, arguments))
        print(f"## {part.capitalize()}\n\n{format_table(rows)}", flush=True)
        statuses |= {row["Status"] for row in rows}
    return int(statuses != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
