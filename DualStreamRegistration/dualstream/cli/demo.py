"""The handler of ``dualstream demo``."""

import argparse
import itertools
from pathlib import Path

from ..core.points import Points
from ..io.images import write_volume
from ..io.points import write_points
from ..io.result_directory import REPORT_PAGE, stage_result
from ..phantom import ORGANS, Phantom, make_phantom
from ..quality.figures import render_contact_sheet
from ..workflows.cohort.evaluation import score_inputs
from ..workflows.computed_result import SaveOptions
from ..workflows.library_warnings import silence_library_warnings
from ..workflows.register import run_registration
from ..workflows.request import RegistrationRequest
from . import DONE, FAILED_CHECKS
from .common import make_settings, start_pipeline
from .options import DEMO_DIRECTORY

OVERLAY_FILE, PHANTOM_DIRECTORY = "overlay.png", "phantom"


def run(arguments: argparse.Namespace) -> int:
    silence_library_warnings()
    names = itertools.chain([DEMO_DIRECTORY], (f"{DEMO_DIRECTORY}-{number}" for number in itertools.count(2)))
    directory = arguments.out or next(path for path in map(Path, names) if arguments.overwrite or not path.exists())
    with stage_result(directory, arguments.overwrite) as staging_directory:
        print("Registering a phantom CT to a phantom MR that has been moved and warped", flush=True)
        pipeline, phantom = start_pipeline(arguments), make_phantom()
        request = RegistrationRequest(
            phantom.mr,
            phantom.ct,
            make_settings(arguments),
            fixed_labels=phantom.mr_labels,
            moving_labels=phantom.ct_labels,
            fixed_points=phantom.mr_points,
            moving_points=phantom.ct_points,
        )
        result = run_registration(request, pipeline)
        result.write_files(staging_directory, SaveOptions())
        render_contact_sheet(result.registration, phantom.mr, phantom.ct).save(staging_directory / OVERLAY_FILE)
        save_phantom(phantom, staging_directory / PHANTOM_DIRECTORY)

    scores, report = score_inputs(result.inputs, result.transform), result.report
    rows = {
        f"Dice, {ORGANS[int(label)]}": (organ["dice_before"], organ["dice"])
        for label, organ in scores["organs"].items()
    }
    rows["Dice, mean"] = scores["dice_before"], scores["dice"]
    rows["TRE, mm"] = scores["tre_before_mm"], scores["tre_mm"]
    print(f"{'':20}{'before':>8}{'after':>8}")
    for title, (before, after) in rows.items():
        print(f"{title:20}{before:8.2f}{after:8.2f}")
    print("Device: {name} ({reason})".format(**report["device"]))
    print(f"Verdict: {report['verdict']}, after {report['seconds']['total']:.1f} s")
    for reason in report["reasons"]:
        print(f"  {reason}")
    print(f"Look at {directory / OVERLAY_FILE} and {directory / REPORT_PAGE}")
    return FAILED_CHECKS if report["verdict"] == "failed" else DONE


def save_phantom(phantom: Phantom, directory: Path) -> None:
    """Write the scans, labels and points, and a case list of them."""
    directory.mkdir(parents=True)
    row = {"case": "phantom"}
    for side, name in (("fixed", "mr"), ("moving", "ct")):
        row |= {side: f"{name}.nii.gz", f"{side}_labels": f"{name}_labels.nii.gz", f"{side}_points": f"{name}.mrk.json"}
        write_volume(getattr(phantom, name), directory / row[side])
        write_volume(getattr(phantom, f"{name}_labels"), directory / row[f"{side}_labels"], labels=True)
        write_points(Points(getattr(phantom, f"{name}_points")), directory / row[f"{side}_points"])
    (directory / "cases.csv").write_text(f"{','.join(row)}\n{','.join(row.values())}\n")
