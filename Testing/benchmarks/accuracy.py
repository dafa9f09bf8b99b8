"""Score presets, ablations and other registration programs on cases with ground truth, and print a Markdown table."""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from dualstream.core.field import Field
from dualstream.core.result import RegistrationResult
from dualstream.core.segmentation import match_segments
from dualstream.core.volume import Volume
from dualstream.io.transforms import write_transform
from dualstream.quality.evaluation import score_missing_case, summarize_scores
from dualstream.registration.context import RegistrationContext
from dualstream.registration.parameters.refinement import LEVELS
from dualstream.registration.pipeline import PRESET_CONFIGS, PipelineConfig, register_volumes
from dualstream.registration.preprocessing.intensity import normalize_intensities
from dualstream.resampling.volumes import resample_volume
from dualstream.settings import DEVICES, Settings
from dualstream.similarity.losses import compute_ssim
from dualstream.tensor_ops.device import select_device
from dualstream.workflows.cohort.evaluation import score_inputs
from dualstream.workflows.inputs import RegistrationInputs

from .baselines import BASELINES, load_baseline
from .cases import add_case_arguments, read_case, select_cases
from .tables import format_error, format_table

VARIANTS = PRESET_CONFIGS | {
    "no-streams": PipelineConfig(network=None),
    "no-translation": PipelineConfig(translate=False),
    "no-contrast-fit": PipelineConfig(levels=[level._replace(fits_contrast=False) for level in LEVELS]),
    "no-refinement": PipelineConfig(levels=()),
    "no-organ-maps": PipelineConfig(organs=False),
    "affine": PipelineConfig(translate=False, network=None, levels=()),
    "phi_o": replace(PRESET_CONFIGS["paper"], field="phi_o"),
    "phi_s": replace(PRESET_CONFIGS["paper"], field="phi_s"),
}
COLUMNS = {
    "dice": "Dice",
    "worst_dice": "Worst Dice",
    "tre_mm": "TRE mm",
    "worst_tre_mm": "Worst TRE mm",
    "sd_log_jacobian": "SD of log J",
    "folded_percent": "Folded %",
    "psnr_db": "PSNR dB",
    "ssim": "SSIM",
    "seconds": "Seconds",
    "missing": "Failed cases",
}
SSIM_RADII = (3, 3, 0)
"""Voxels along ``(i, j, k)``: SSIM is computed within slices."""


def compute_true_translation(inputs: RegistrationInputs) -> np.ndarray | None:
    """The mean translation from fixed to moving, in mm, between matching points or else label centroids."""

    def compute_centroid(mask: Volume) -> np.ndarray:
        return mask.grid.to_world(np.argwhere(mask.voxels).mean(0)[::-1])

    if inputs.landmark_pairs:
        fixed_points, moving_points = inputs.landmark_pairs
        return (moving_points - fixed_points).mean(0)
    if (fixed := inputs.fixed_labels) and (moving := inputs.moving_labels):
        segments = match_segments(fixed, moving)
        return np.mean([compute_centroid(moving.mask(b)) - compute_centroid(fixed.mask(a)) for a, b in segments], 0)
    return None


def run_baseline(name: str, inputs: RegistrationInputs, arguments: argparse.Namespace) -> Field:
    translation = compute_true_translation(inputs) if arguments.initialization == "truth" else None
    if translation is None and arguments.initialization != "default":
        translation = inputs.moving.grid.centre - inputs.fixed.grid.centre
    device = select_device(arguments.device).torch.type
    with tempfile.TemporaryDirectory() as directory:
        baseline = load_baseline(name)(inputs.fixed, inputs.moving, translation, device, Path(directory))
        baseline.register()
        return baseline.compute_fixed_to_moving()


def score_synthetic_mr(fixed: Volume, result: RegistrationResult) -> dict[str, float]:
    """PSNR and SSIM of the warped synthetic MR against the normalised fixed MR, where both scans show the body."""
    if result.translated is None or result.report["modalities"]["fixed"] != "mr":
        return {}
    normalized = normalize_intensities(fixed, "mr", torch.device("cpu"))
    expected = normalized.data.clamp(0, 1)
    actual = torch.from_numpy(resample_volume(result.translated, normalized.grid, result.fixed_to_moving).voxels)[None]
    overlap = resample_volume(result.overlap, normalized.grid, nearest=True, fill_value=0)
    mask = torch.from_numpy(overlap.voxels > 0.5)[None]
    return {
        "psnr_db": float(-10 * (actual - expected)[mask].square().mean().log10()),
        "ssim": float(compute_ssim(expected, actual, SSIM_RADII)[mask].mean()),
    }


def score_method(
    method: str, inputs: RegistrationInputs, arguments: argparse.Namespace, context: RegistrationContext
) -> tuple[Field | None, dict]:
    """The fixed-to-moving field and its scores. A baseline that fails gives no field and the worst scores."""
    start_time, result = time.perf_counter(), None
    if method in VARIANTS:
        settings = Settings(device=arguments.device, weights=arguments.weights)
        result = register_volumes(
            inputs.fixed, inputs.moving, settings, inputs.guidance, context=context, config=VARIANTS[method]
        )
        field = result.fixed_to_moving
    else:
        try:
            field = run_baseline(method, inputs, arguments)
        except RuntimeError as error:
            print(method, format_error(error), file=sys.stderr)
            has_labels = bool(inputs.fixed_labels and inputs.moving_labels)
            return None, score_missing_case(has_labels, inputs.landmark_pairs is not None)
    scores = {"seconds": time.perf_counter() - start_time} | score_inputs(inputs, field)
    return field, scores | (score_synthetic_mr(inputs.fixed, result) if result and arguments.synthetic_mr else {})


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_arguments(parser)
    parser.add_argument("--methods", nargs="+", choices=[*VARIANTS, *BASELINES], default=["accurate"])
    parser.add_argument(
        "--initialization",
        choices=("default", "centres", "truth"),
        default="default",
        help="of the baselines: their own, the scans' centres, or the true translation where a case has ground truth",
    )
    parser.add_argument("--synthetic-mr", action="store_true", help="add its PSNR and SSIM against the fixed MR")
    parser.add_argument("--weights", type=Path, metavar="DIR", help="a directory from 'dualstream train'")
    parser.add_argument("--device", choices=DEVICES, default=Settings.device)
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new directory for DIR/METHOD/CASE/transform.h5")
    arguments = parser.parse_args(argv)

    if arguments.out:
        arguments.out.mkdir(parents=True)
    context, suite_scores = RegistrationContext(cache_scans=False), defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        for case in select_cases(arguments, Path(directory)):
            inputs = read_case(case)
            for method in arguments.methods:
                field, scores = score_method(method, inputs, arguments, context)
                suite_scores[case.suite, method].append(scores)
                print(
                    case.name,
                    method,
                    *(f"{key} {scores[key]:.4g}" for key in COLUMNS if key in scores),
                    file=sys.stderr,
                )
                if arguments.out and field:
                    case_directory = arguments.out / method / case.directory_name
                    case_directory.mkdir(parents=True)
                    write_transform(field, case_directory / "transform.h5")
    rows = []
    for (suite, method), scores in suite_scores.items():
        summary = summarize_scores(scores)
        means = {title: summary[key] for key, title in COLUMNS.items() if key in summary}
        rows.append({"Suite": suite, "Method": method, "Cases": len(scores)} | means)
    print(format_table(rows))


if __name__ == "__main__":
    main()
