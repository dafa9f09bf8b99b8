"""Registers pairs of known truth, clean and perturbed, and compares the verdict and the error bound with the truth.

    python -m benchmarks.perturbation_study OUT.csv CASES.csv [CASES.csv ...]

It uses the suites `warp`, `sliding` and `real`. A run's error is the mean at the true points of its worst region: in
`sliding` the viscera and the wall are two regions. A `real` pair has no true points, so its CT is also warped by a
known motion, and the error is the distance between the two results. A mirrored or unrelated pair's error is infinite.
"""

import csv
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from dualstream import Volume, read_volume
from dualstream.core.affine import apply_matrix, fit_rigid, make_matrix
from dualstream.core.grid_operations import contains_points
from dualstream.core.guidance import Guidance
from dualstream.core.result import RegistrationResult
from dualstream.core.segmentation import Segment, Segmentation
from dualstream.quality.assessment import assess_registration
from dualstream.quality.metrics import sample_mask_points
from dualstream.registration.context import RegistrationContext
from dualstream.registration.pipeline import register_volumes
from dualstream.resampling.points import transform_points
from dualstream.resampling.volumes import sample_volume
from dualstream.settings import Settings
from support import perturbations

from .simulation import make_smooth_motion, sample_array

PERTURBATIONS_PER_PAIR = {"simulated": 6, "real": 2}
MIN_POINT_COUNT = 5
Register = Callable[[Volume, Volume, Settings, Guidance], RegistrationResult]


@dataclass(frozen=True)
class Trial:
    name: str
    fixed: Volume
    moving: Volume
    regions: Sequence[tuple[np.ndarray, np.ndarray]] = ()
    """Fixed points and their true images. Without any, no transform is right."""
    to_truth: Callable[[np.ndarray], np.ndarray] = np.asarray
    """From the perturbed moving scan to the coordinates of those images."""
    settings: Settings = field(default_factory=Settings)
    guidance: Guidance = field(default_factory=Guidance)
    target: Segmentation | None = None
    """A structure of the moving scan that is warped with it, so that its rows of the quality table cap the verdict."""


def move_header(trial: Trial, name: str, matrix: np.ndarray) -> Trial:
    moving = perturbations.transform_header(trial.moving, matrix)
    to_truth = partial(apply_matrix, np.linalg.inv(matrix))
    regions = trial.regions if np.linalg.det(matrix) > 0 else ()
    return replace(trial, name=name, moving=moving, regions=regions, to_truth=lambda p: trial.to_truth(to_truth(p)))


def replace_moving(trial: Trial, name: str, moving: Volume) -> Trial:
    """Keep the true points that lie in ``moving``, which is a part of the original scan."""
    masks = [contains_points(moving.grid, targets) for _, targets in trial.regions]
    masks = [
        m & (sample_volume(moving, t) > moving.voxels.min()) for m, (_, t) in zip(masks, trial.regions, strict=True)
    ]
    regions = [(p[m], t[m]) for m, (p, t) in zip(masks, trial.regions, strict=True) if m.sum() >= MIN_POINT_COUNT]
    return replace(trial, name=name, moving=moving, regions=regions)


def displace_lesion(trial: Trial, rng: np.random.Generator) -> Trial:
    """Add a 20 mm lesion to both scans where the CT is most uniform, 15 mm from its true position in the CT."""
    points, targets = trial.regions[0]
    neighbourhoods = sample_volume(trial.moving, targets[:, None] + rng.normal(0, 10, (200, 3)))
    index, direction = np.nanargmin(neighbourhoods.std(1)), rng.normal(size=3)
    target = targets[index] + 15 * direction / np.linalg.norm(direction)
    contrast = rng.choice((-0.2, 0.3)) * np.percentile(trial.fixed.voxels, 99)
    fixed = perturbations.add_sphere(trial.fixed, points[index], 10, contrast)
    moving = perturbations.add_sphere(trial.moving, target, 10, -70)
    mask = Volume((moving.voxels < trial.moving.voxels - 35).astype(np.uint8), moving.grid)
    trial = replace(trial, fixed=fixed, moving=moving, target=Segmentation((mask,), (Segment("lesion", 1),)))
    return replace(trial, name="displaced lesion", regions=[(points[index, None], target[None])])


def list_perturbations(
    trial: Trial, is_real: bool, unrelated: Volume, rng: np.random.Generator
) -> list[Callable[[], Trial]]:
    points, targets = (np.vstack(side) for side in zip(*trial.regions, strict=True))
    wrong_start = make_matrix(np.eye(3), (0, 0, -90)) @ fit_rigid(points, targets)
    common: list[Callable[[], Trial]] = [
        lambda: replace(trial, name="unrelated scan", fixed=unrelated, regions=()),
        lambda: move_header(trial, "rolled", perturbations.make_roll(rng.uniform(40, 320))),
        lambda: move_header(trial, "mirrored left-right", perturbations.MIRROR_LEFT_RIGHT),
        lambda: replace(trial, name="start 90 mm off", guidance=Guidance(initial=wrong_start)),
        lambda: move_header(trial, "feet first", perturbations.FEET_FIRST),
    ]
    if is_real:
        return common
    heights = apply_matrix(fit_rigid(points, targets), [trial.fixed.grid.centre])[0, 2] + np.array([-1000, 0])
    low, high = np.column_stack([[-1e4, 1e4], [-1e4, 1e4], heights - trial.fixed.grid.extent[2] / 4])
    centre = np.median(trial.regions[0][1], 0)
    return [
        *common,
        lambda: replace(trial, name="rigid preset", settings=Settings("rigid")),
        lambda: replace_moving(trial, "short CT with a needle", perturbations.make_procedure_ct(trial.moving, centre)),
        lambda: displace_lesion(trial, rng),
        lambda: replace(trial, name="fast preset", settings=Settings("fast")),
        lambda: replace(trial, name="heavy noise", fixed=perturbations.add_rician_noise(trial.fixed, 0.3)),
        lambda: replace_moving(trial, "25% overlap", perturbations.crop_to_box(trial.moving, low, high)),
        lambda: move_header(trial, "mirrored head-feet", perturbations.MIRROR_HEAD_FEET),
        lambda: replace(trial, name="target liver", guidance=Guidance(target_organ="liver"), regions=trial.regions[:1]),
    ]


def load_trial(case: dict[str, Any], register: Register, rng: np.random.Generator) -> Trial:
    fixed, moving = read_volume(case["fixed"]), read_volume(case["moving"])
    if case["suite"] != "real":
        points, targets = (
            np.loadtxt(case[f"{side}_points"], delimiter=",", skiprows=1) for side in ("fixed", "moving")
        )
        count = 2 if case["suite"] == "sliding" else 1
        return Trial("none", fixed, moving, list(zip(np.split(points, count), np.split(targets, count), strict=True)))
    result = register(fixed, moving, Settings(), Guidance())
    points, motion = sample_mask_points(result.overlap, 300), make_smooth_motion(moving.grid, 2.5, rng)
    warped = replace(moving, voxels=sample_array(moving.voxels, moving.grid, motion(moving.grid.points())))
    return Trial("none", fixed, warped, [(points, transform_points(points, result.fixed_to_moving))], motion)


def read_cases(paths: Sequence[Path]) -> list[dict[str, Any]]:
    cases = []
    for path in paths:
        for row in csv.DictReader(path.read_text().splitlines()):
            if row["suite"] in ("warp", "sliding", "real") and not row["case"].endswith("_warped"):
                cases.append(row | {key: path.parent / row[key] for key in row if key.startswith(("fixed", "moving"))})
    return cases


def iter_trials(cases: Sequence[dict[str, Any]], register: Register) -> Iterator[tuple[dict[str, Any], Trial]]:
    """Yield each pair unperturbed, and with the next few perturbations in rotation."""
    for index, case in enumerate(cases):
        rng, is_real = np.random.default_rng(index), case["suite"] == "real"
        trial = load_trial(case, register, rng)
        yield case, trial
        others = [other for other in cases if other["moving"] != case["moving"]]
        others = others if is_real else [other for other in others if other["suite"] == "real"]
        unrelated = read_volume(others[rng.integers(len(others))]["fixed"])
        count = PERTURBATIONS_PER_PAIR["real" if is_real else "simulated"]
        for perturb in islice(
            cycle(list_perturbations(trial, is_real, unrelated, rng)), index * count, (index + 1) * count
        ):
            yield case, perturb()


def compute_errors(trial: Trial, result: RegistrationResult) -> list[np.ndarray]:
    """Return the error at each true point, by region, in millimetres."""
    mapped = [trial.to_truth(transform_points(points, result.fixed_to_moving)) for points, _ in trial.regions]
    return [
        np.linalg.norm(actual - expected, axis=1) for actual, (_, expected) in zip(mapped, trial.regions, strict=True)
    ]


def make_row(case: dict[str, Any], trial: Trial, result: RegistrationResult) -> dict[str, Any]:
    errors = compute_errors(trial, result)
    verdict = assess_registration(result, trial.fixed, trial.moving, moving_labels=trial.target).verdict
    row = {"suite": case["suite"], "case": case["case"], "perturbation": trial.name, "verdict": verdict.level}
    row |= {"error_mm": max((e.mean() for e in errors), default=np.inf)}
    row |= dict.fromkeys(("coverage", "median_bound_mm", "true_p90_mm"), np.nan)
    if errors:
        bounds = sample_volume(result.estimated_error, np.vstack([points for points, _ in trial.regions]), nearest=True)
        if (is_estimated := bounds > 0).any():
            bounds, distances = bounds[is_estimated], np.concatenate(errors)[is_estimated]
            row |= {"coverage": np.mean(distances <= bounds), "median_bound_mm": np.median(bounds)}
            row |= {"true_p90_mm": np.percentile(distances, 90)}
    return row | result.report["evidence"]


def print_summary(rows: Sequence[dict[str, Any]]) -> None:
    def print_count(description: str, selected: list[dict[str, Any]], verdict: str) -> None:
        print(f"{description}: {sum(row['verdict'] == verdict for row in selected)} of {len(selected)} are {verdict}")

    print(f"{len(rows)} runs")
    print_count("Error over 5 mm", [row for row in rows if row["error_mm"] > 5], "good")
    print_count("Error over 20 mm", [row for row in rows if row["error_mm"] > 20], "failed")
    accurate = [row for row in rows if row["error_mm"] < 3 and not row["perturbation"].endswith("preset")]
    print_count("Default preset, error under 3 mm", accurate, "good")
    for suite in ("warp", "sliding", "real"):
        if clean := [row for row in rows if row["suite"] == suite and row["perturbation"] == "none"]:
            coverage, bound, p90 = (
                np.mean([r[key] for r in clean]) for key in ("coverage", "median_bound_mm", "true_p90_mm")
            )
            print(f"{suite}: the bound covers {coverage:.0%}; median {bound:.1f} mm, true 90th percentile {p90:.1f} mm")


def main(output_path: Path, *case_lists: Path) -> None:
    register = partial(register_volumes, context=RegistrationContext(cache_scans=False))
    rows = []
    for case, trial in iter_trials(read_cases(case_lists), register):
        rows.append(make_row(case, trial, register(trial.fixed, trial.moving, trial.settings, trial.guidance)))
        print(f"{case['case']:16}{trial.name:24}{rows[-1]['error_mm']:6.1f} mm  {rows[-1]['verdict']}", flush=True)
    with open(output_path, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    print_summary(rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
