"""Fits `ERROR_COEFFICIENTS` by quantile regression, on runs of the perturbation study and on phantoms.

python -m benchmarks.error_calibration CASES.csv
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from scipy.optimize import linprog

from dualstream.phantom import make_phantom
from dualstream.registration import diagnostics
from dualstream.registration.context import RegistrationContext
from dualstream.registration.error_estimate import collect_error_evidence
from dualstream.registration.parameters import refinement
from dualstream.registration.parameters.diagnostics import ERROR_COEFFICIENTS
from dualstream.registration.pipeline import register_volumes
from dualstream.resampling.volumes import sample_volume
from dualstream.tensor_ops.image import TensorImage

from .perturbation_study import Register, Trial, compute_errors, iter_trials, read_cases

PHANTOM_SPACINGS_MM, PHANTOM_POINT_COUNT, MIN_TISSUE_HU = (2.5, 4.0, 4.0, 6.0), 200, 10
QUANTILE = 0.9
MIN_ERROR_MM = 0.05
LOWER_BOUNDS = {"constant": -20.0, "stream_disagreement": 0.05}
"""Other coefficients are at least 0."""
RUN_WEIGHTS = {
    "none": 1.0,
    "fast preset": 0.5,
    "short CT with a needle": 0.5,
    "25% overlap": 0.3,
    "rigid preset": 0.3,
    "heavy noise": 0.2,
    "missed sliding": 0.3,
}
"""By perturbation. The other runs are left to test the fit."""


def fit_quantile(features: np.ndarray, targets: np.ndarray, weights: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """Minimize the weighted pinball loss with coefficients of at least ``lower``, through its dual linear program."""
    bounds = np.outer(weights, [QUANTILE - 1, QUANTILE])
    solution = linprog(features @ lower - targets, features.T, np.zeros(len(lower)), bounds=bounds)
    return lower - solution.ineqlin.marginals


def iter_phantom_trials() -> Iterator[Trial]:
    """The phantom supplies the pairs of high contrast and low noise that the case list lacks."""
    for seed, spacing in enumerate(PHANTOM_SPACINGS_MM, 1):
        phantom = make_phantom(spacing, seed=seed)
        points = phantom.mr.grid.points().reshape(-1, 3)[
            np.random.default_rng(seed).choice(phantom.mr.voxels.size, 2000)
        ]
        points = points[sample_volume(phantom.ct, phantom.mr_to_ct(points)) > MIN_TISSUE_HU][:PHANTOM_POINT_COUNT]
        yield Trial("none", phantom.mr, phantom.ct, [(points, phantom.mr_to_ct(points))])


def iter_study_trials(case_list: Path, register: Register) -> Iterator[Trial]:
    """Each sliding pair is repeated with a single layer, so that the fit includes a wall that is wrong."""
    for case, trial in iter_trials(read_cases([case_list]), register):
        if trial.name in RUN_WEIGHTS:
            yield trial
        if (case["suite"], trial.name) == ("sliding", "none"):
            with patch.multiple(refinement, MIN_SLIP_MM=np.inf, MIN_SEARCH_SLIP_MM=np.inf):
                yield replace(trial, name="missed sliding")


def main(case_list: Path) -> None:
    register = partial(register_volumes, context=RegistrationContext(cache_scans=False))
    samples = []
    for trial in chain(iter_study_trials(case_list, register), iter_phantom_trials()):
        with patch.object(diagnostics, "collect_error_evidence", wraps=collect_error_evidence) as collect:
            result = register(trial.fixed, trial.moving, trial.settings, trial.guidance)
        warped, evidence = collect.call_args.args[0], collect_error_evidence(*collect.call_args.args)
        maps = [warped.overlap, evidence.block_shift_mm, *(evidence.features[name] for name in ERROR_COEFFICIENTS)]
        points = torch.tensor(np.vstack([points for points, _ in trial.regions])).float()
        overlap, shift, *features = TensorImage(torch.stack(maps).cpu(), warped.grid).sample_points(points).numpy()
        targets = np.log(np.maximum(np.concatenate(compute_errors(trial, result)) - shift, MIN_ERROR_MM))
        samples.append(
            np.column_stack([targets, np.full_like(targets, RUN_WEIGHTS[trial.name]), *features])[overlap > 0.5]
        )
    table, lower = np.vstack(samples), np.array([LOWER_BOUNDS.get(name, 0) for name in ERROR_COEFFICIENTS])
    coefficients = fit_quantile(table[:, 2:], table[:, 0], table[:, 1], lower)
    print(dict(zip(ERROR_COEFFICIENTS, coefficients.round(2).tolist(), strict=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
