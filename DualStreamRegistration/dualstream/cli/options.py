"""The options of every command. This module loads no third-party library, so that ``--help`` is immediate."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

from ..errors import InputError
from ..settings import DEVICES, MODALITIES, PRESETS, Settings
from ..version import __version__
from .train_options import add_train_options

DEMO_DIRECTORY = "dualstream-demo"
APPLY_KINDS = {
    "image": "a scan; its minimum lies outside it",
    "dose": "an RTDOSE or an image file; 0 lies outside it",
    "labels": "a label map, .seg.nrrd, RTSTRUCT or DICOM SEG",
    "points": ".mrk.json, .fcsv, CSV or the points of an RTSTRUCT",
}
_SIDES = ("fixed", "moving")
_REGION: dict[str, Any] = {"nargs": "+", "metavar": ("SIDE FILE", "SEGMENT")}


class _StoreOnce(argparse.Action):
    """Refuses a second, different value, where argparse would silently keep the last one."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        if vars(namespace).setdefault("given_values", {}).setdefault(self.dest, values) != values:
            parser.error(f"{option} is given twice with different values; give it once")
        setattr(namespace, self.dest, values)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _StoreOnce)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see '{self.prog} --help'")


def format_option(parameter: str) -> str:
    return f"--{parameter.replace('_', '-')}"


def select_fields(arguments: argparse.Namespace, cls: Any) -> dict[str, Any]:
    """Return the options that were given and that are fields of the dataclass ``cls``."""
    values = {entry.name: getattr(arguments, entry.name, None) for entry in fields(cls)}
    return {name: value for name, value in values.items() if value is not None}


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="dualstream", description="Deformable CT-MR registration. Not a medical device.")
    parser.add_argument("--version", action="version", version=f"dualstream {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name, add_options in {
        "register": _add_register_options,
        "apply": _add_apply_options,
        "review": _add_review_command_options,
        "batch": _add_batch_options,
        "evaluate": _add_evaluate_options,
        "demo": _add_demo_options,
        "train": add_train_options,
    }.items():
        description = add_options.__doc__ or ""
        add_options(commands.add_parser(name, help=description.partition("\n")[0], description=description))
    return parser


def _add_register_options(parser: argparse.ArgumentParser) -> None:
    """Register one scan to another and write the results to a directory.

    A scan is a NIfTI, NRRD or MetaImage file, or a DICOM directory. The exit status is 0 when done, 2 for bad input,
    3 if the registration failed its checks and 1 for anything else.
    """
    parser.add_argument("--fixed", required=True, type=Path, metavar="SCAN", help="the scan that stays")
    parser.add_argument("--moving", required=True, type=Path, metavar="SCAN", help="the scan that is warped onto it")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="the result directory")
    _add_settings(parser)

    scans = _add_input_options(parser)
    for side in _SIDES:
        scans.add_argument(f"--{side}-modality", type=str.lower, choices=MODALITIES, help="default: from the scan")
        scans.add_argument(f"--{side}-series", metavar="NUMBER", help="which of several DICOM series")

    data = parser.add_argument_group("data to warp or score", "These never influence the registration.")
    for kind in ("labels", "points"):
        data.add_argument(f"--moving-{kind}", type=Path, metavar="FILE", help=f"warped: {APPLY_KINDS[kind]}")
        data.add_argument(f"--fixed-{kind}", type=Path, metavar="FILE", help="their partners, to score the result")
    for side in _SIDES:
        for kind in ("doses", "images"):
            help_text = f"{kind} of the {side} scan, to warp onto the other scan"
            data.add_argument(
                f"--{side}-{kind}", action="extend", nargs="+", default=[], type=Path, metavar="FILE", help=help_text
            )

    guidance = parser.add_argument_group(
        "guidance",
        "A region is 'fixed' or 'moving', the contours drawn on that scan, and any segment names (default: all). "
        "--rigid, --focus and --ignore may be repeated.",
    )
    guidance.add_argument("--initial-transform", action="append", type=Path, metavar="FILE", help="your own alignment")
    guidance.add_argument("--previous", type=Path, metavar="DIR", help="an earlier result for this pair, to correct")
    for option, help_text in (("--landmarks", "point pairs to match"), ("--guide-contours", "contours to match")):
        guidance.add_argument(option, nargs=2, type=Path, metavar=("FIXED", "MOVING"), help=help_text)
    for option, help_text in {
        "--rigid": "segments that may translate and rotate but not deform",
        "--focus": "a region that matters more than the rest",
        "--ignore": "a region whose intensities must not count, such as a resection",
    }.items():
        guidance.add_argument(option, action="append", default=[], help=help_text, **_REGION)
    guidance.add_argument("--tumor", "--tumour", help="a tumour, which keeps its shape", **_REGION)
    guidance.add_argument("--ablation-zone", help="with --tumor, reports the ablation margin", **_REGION)
    _add_target_option(guidance)

    _add_result_options(parser).add_argument("--nrrd-fields", action="store_true", help="also write NRRD fields")
    review = _add_review_options(parser)
    review.add_argument("--identify", action="store_true", help="print the patient and the series in report.html")


def _add_apply_options(parser: argparse.ArgumentParser) -> None:
    """Warp an image, a dose, contours or points through a saved transform.

    Data goes from the moving scan onto the fixed scan, or the other way with --inverse. The suffix of --out selects
    the format: .nii.gz, .nii, .nrrd or .mha for volumes; also .seg.nrrd for contours; .mrk.json, .fcsv or .csv for
    points. With a DICOM --reference, .dcm gives an RTDOSE or an RTSTRUCT, .seg.dcm a DICOM SEG, and a name without a
    suffix a directory with a derived series.
    """
    transform_help = "a result directory or a transform file; repeat it for ANTs' warp and .mat"
    parser.add_argument("--transform", required=True, action="append", type=Path, metavar="PATH", help=transform_help)
    data = parser.add_mutually_exclusive_group(required=True)
    for kind, help_text in APPLY_KINDS.items():
        data.add_argument(f"--{kind}", type=Path, metavar="FILE", help=help_text)
    parser.add_argument("--out", required=True, type=Path, metavar="FILE")
    parser.add_argument("--inverse", action="store_true", help="go from the fixed scan onto the moving scan")
    parser.add_argument("--reference", type=Path, metavar="SCAN", help="the output's grid (default: the result's scan)")
    parser.add_argument("--drawn-on", type=Path, metavar="SCAN", help="the data's own scan, which an RTSTRUCT needs")
    _add_overwrite_option(parser)
    _add_export_failed_option(parser)
    inputs = _add_input_options(parser)
    inputs.add_argument("--series", metavar="NUMBER", help="which DICOM series of --image, --dose or --drawn-on")
    inputs.add_argument("--reference-series", metavar="NUMBER", help="which DICOM series of --reference")


def _add_review_command_options(parser: argparse.ArgumentParser) -> None:
    """Record a reviewer, a comment and an accuracy level in a result's report.html, replacing any earlier review."""
    parser.add_argument("result", type=Path, metavar="DIR", help="a result directory")
    _add_review_options(parser)


def _add_batch_options(parser: argparse.ArgumentParser) -> None:
    """Register every case of a list, each into a directory of its own, and write summary.csv.

    The list has the columns case, fixed and moving, and others named like the options of 'dualstream register'. Paths
    are relative to the list. Run the same command again to resume.
    """
    _add_cohort_options(parser)
    _add_result_options(parser)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, which sees the same files")


def _add_evaluate_options(parser: argparse.ArgumentParser) -> None:
    """Register cases whose truth is known, and print Dice, HD95, TRE, folding and seconds.

    The list is that of 'dualstream batch', with labels or points on both scans, and an optional column 'suite' by
    which the means are taken. The registration never sees the labels or points.
    """
    _add_cohort_options(parser)
    _add_overwrite_option(parser)
    names: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    parser.add_argument("--swap", action="store_true", help="exchange fixed and moving")
    parser.add_argument("--only", metavar="NAME", help="these suites or cases alone", **names)
    parser.add_argument("--labels", metavar="LABEL", help="default: all that both scans have", **names)
    parser.add_argument("--score-only", action="store_true", help="score the transforms in DIR without registering")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the scores here")


def _add_demo_options(parser: argparse.ArgumentParser) -> None:
    """Register a synthetic CT to a synthetic MR, print Dice and TRE before and after, and write pictures.

    The phantom is saved too, with a case list, for trying the other commands.
    """
    parser.add_argument("--out", type=Path, metavar="DIR", help=f"default: a new directory, {DEMO_DIRECTORY}")
    _add_overwrite_option(parser)
    _add_settings(parser)


def _add_cohort_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cases", type=Path, metavar="CASES", help="a CSV file, or Learn2Reg's AbdomenMRCT directory")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="gets a directory for each case")
    _add_target_option(parser)
    _add_input_options(parser)
    _add_settings(parser)


def _add_settings(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("settings")
    group.add_argument("--preset", choices=PRESETS, default=Settings.preset, help="default: %(default)s")
    group.add_argument("--device", choices=DEVICES, default=Settings.device, help="default: %(default)s")
    group.add_argument("--weights", type=Path, metavar="DIR", help="a directory from 'dualstream train'")


def _add_input_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("reading inputs")
    group.add_argument("--point-coordinates", type=str.lower, choices=("lps", "ras"), help="for a CSV that has x,y,z")
    group.add_argument("--nifti-form", type=str.lower, choices=("sform", "qform"), help="for a NIfTI where they differ")
    group.add_argument("--allow-different-patients", action="store_true", help="accept different DICOM patient IDs")
    return group


def _add_result_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("output")
    _add_overwrite_option(group)
    _add_export_failed_option(group)
    group.add_argument("--no-dicom", action="store_true", help="write no DICOM objects, which identify the patient")
    group.add_argument("--save-organs", action="store_true", help="write the automatic organ segmentations")
    group.add_argument("--tolerances", type=Path, metavar="FILE", help="your site's tolerances, as JSON")
    return group


def _add_review_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("review")
    group.add_argument("--reviewer", default="", metavar="NAME")
    group.add_argument("--comment", default="", metavar="TEXT")
    group.add_argument("--accuracy-level", type=int, choices=range(5), help="after TG-132; 0 is aligned everywhere")
    return group


def _add_target_option(container: argparse._ActionsContainer) -> None:
    help_text = "the organ that decides the fit and the verdict: liver, right-kidney, left-kidney or spleen"
    container.add_argument("--target", metavar="ORGAN", help=help_text)


def _add_overwrite_option(container: argparse._ActionsContainer) -> None:
    container.add_argument("--overwrite", action="store_true", help="replace earlier results")


def _add_export_failed_option(container: argparse._ActionsContainer) -> None:
    container.add_argument("--export-failed", action="store_true", help="export even from a failed registration")
