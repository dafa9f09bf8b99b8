"""The cases that a benchmark runs on: rows of case lists, and phantoms written as files."""

import argparse
from pathlib import Path

from dualstream.core.points import Points
from dualstream.io.case_list import Case, read_cases
from dualstream.io.images import write_volume
from dualstream.io.points import write_points
from dualstream.workflows.inputs import RegistrationInputs, read_inputs
from dualstream.workflows.request import RegistrationRequest

from .pairs import PHANTOM_SHAPES, Pair


def add_case_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cases", type=Path, nargs="+", default=[], metavar="CSV", help="case lists")
    parser.add_argument(
        "--select", nargs="+", default=[], metavar="NAME", help="only these cases or suites of the lists"
    )
    parser.add_argument("--phantoms", nargs="+", default=[], choices=PHANTOM_SHAPES, help="phantoms of these sizes")


def select_cases(arguments: argparse.Namespace, temporary_directory: Path) -> list[Case]:
    """The cases that the options of `add_case_arguments` name. Phantoms are written to `temporary_directory`."""
    cases = [case for path in arguments.cases for case in read_cases(path)[0]]
    if unknown_names := set(arguments.select) - {name for case in cases for name in (case.name, case.suite)}:
        raise SystemExit(f"--select: --cases has no case or suite named {', '.join(sorted(unknown_names))}")
    cases = [case for case in cases if not arguments.select or {case.name, case.suite} & set(arguments.select)]
    cases += [write_phantom(size, temporary_directory) for size in arguments.phantoms]
    if not cases:
        raise SystemExit("give --cases or --phantoms")
    return cases


def write_phantom(size: str, directory: Path) -> Case:
    paths = {}
    for name, value in vars(Pair.from_phantom(size)).items():
        if name.endswith("_points"):
            paths[name] = directory / f"{size}_{name}.mrk.json"
            write_points(Points(value), paths[name])
        else:
            paths[name] = directory / f"{size}_{name}.nii.gz"
            write_volume(value, paths[name])
    return Case(size, paths, size)


def read_case(case: Case) -> RegistrationInputs:
    """Read and validate every column of `case`, as ``dualstream batch`` does."""
    return read_inputs(RegistrationRequest(**case.inputs))


def read_pair(case: Case) -> Pair:
    inputs = read_case(case)
    labels = [segmentation and segmentation.layers[0] for segmentation in (inputs.fixed_labels, inputs.moving_labels)]
    points = [points and points.positions for points in (inputs.fixed_points, inputs.moving_points)]
    return Pair(inputs.fixed, inputs.moving, *labels, *points)
