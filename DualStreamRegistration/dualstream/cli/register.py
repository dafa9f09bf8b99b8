"""The handler of ``dualstream register``."""

import argparse
import sys
from typing import Any

from ..quality.table import format_summary
from ..workflows.gate import is_export_allowed
from ..workflows.library_warnings import silence_library_warnings
from ..workflows.register import register_to_directory
from ..workflows.request import RegistrationRequest
from . import DONE, FAILED_CHECKS
from .common import make_save_options, make_settings, start_pipeline
from .options import select_fields


def run(arguments: argparse.Namespace) -> int:
    silence_library_warnings()
    request = RegistrationRequest(settings=make_settings(arguments), **select_fields(arguments, RegistrationRequest))
    options, pipeline = make_save_options(arguments), start_pipeline(arguments)
    result = register_to_directory(request, pipeline, arguments.out, arguments.overwrite, options, _print_progress)
    report = result.report
    _print_report(report)
    for loss in result.losses:
        if not any(loss.message in reason for reason in report["reasons"]):
            print(f"Note: {loss.message}")
    if not is_export_allowed(report["verdict"], options.export_failed):
        print("No doses, contours, points or DICOM objects were exported; --export-failed exports them regardless.")
    print(f"Results: {arguments.out} (open report.html)")
    return FAILED_CHECKS if report["verdict"] == "failed" else DONE


def _print_progress(stage: str, fraction: float) -> None:
    if sys.stderr.isatty():
        print(f"{fraction:4.0%} {stage}", file=sys.stderr)


def _print_report(report: dict[str, Any]) -> None:
    moving, fixed = (report["modalities"][side].upper() for side in ("moving", "fixed"))
    print(f"Registered {moving} to {fixed} with the preset {report['preset']} in {report['seconds']['total']:.1f} s")
    print("Device: {name} ({reason})".format(**report["device"]))
    if report["preset"] == "rigid":
        for title, key, unit in (("Shifts", "translation_mm", "mm"), ("Angles", "rotation_degrees", "degrees")):
            values = ", ".join(f"{axis} {value:.2f}" for axis, value in zip("LPS", report["rigid"][key], strict=True))
            print(f"{title}, fixed to moving: {values} {unit}")
    print(f"Verdict: {report['verdict']}")
    for line in (*(f"  {reason}" for reason in report["reasons"]), *format_summary(report["quality"])):
        print(line)
