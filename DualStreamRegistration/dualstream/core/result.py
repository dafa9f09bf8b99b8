"""The pipeline's result types and the version of its report."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .field import Field
from .volume import Volume

REPORT_FORMAT = 1
VerdictLevel = Literal["good", "check", "failed"]
ProgressCallback = Callable[[str, float], None]
"""Called as each stage starts, with its name and the completed fraction of the run."""


@dataclass(frozen=True)
class Verdict:
    level: VerdictLevel
    reasons: tuple[str, ...]
    """Sentences for a clinician; there is at least one."""


@dataclass(frozen=True, eq=False)
class RegistrationResult:
    fixed_to_moving: Field
    """The whole transform, which resamples moving images. Its grid is along LPS and covers both aligned scans."""
    moving_to_fixed: Field
    """Its inverse, which takes moving points to the fixed scan."""
    translated: Volume | None
    """The synthetic MR, in the CT's coordinates. ``None`` if nothing was translated."""
    streams: dict[str, Field]
    """``phi_o`` and ``phi_s``, fixed to moving and including the affine part, if `Settings.keep_streams`."""
    confidence: Volume
    """From 0 to 1, in the fixed scan's coordinates. It falls with `estimated_error`, and is 0 outside `overlap`."""
    overlap: Volume
    """1 where both scans show the patient, on the grid of `confidence`."""
    doubtful_points: np.ndarray
    """Centres ``(n, 3)`` of the regions of highest estimated error in the fixed scan, highest first."""
    verdict: Verdict
    report: dict[str, Any]
    """JSON values without file names or identifiers: ``format_version``, ``version``, ``verdict``, ``reasons``,
    ``preset``, ``modalities`` {fixed, moving}, ``device`` {name, reason}, ``weights`` {file: sha256},
    ``shipped_weights`` [files that `Settings.weights` lacks], ``guidance`` {kind: count}, ``evidence``
    {measure: number}, ``doubtful_points`` and ``seconds`` {stage: s, total}.
    """
    rigid_matrix: np.ndarray
    """4x4, fixed to moving: the least-squares rigid fit to the transform in the overlap, or in its focus."""
    estimated_error: Volume
    """The estimated 90% bound on the error in millimetres, on the grid of `confidence`; 0 outside `overlap`."""
    organ_labels: tuple[Volume, Volume]
    """Automatic label maps of the fixed and the moving scan; value n is ``ORGAN_NAMES[n - 1]``."""
