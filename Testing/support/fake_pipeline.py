"""The one fake pipeline: it returns a known transform, so that every later step has a known right value."""

from types import SimpleNamespace

import numpy as np

from dualstream.core.affine import fit_rigid
from dualstream.core.field import Field
from dualstream.core.grid import Grid
from dualstream.core.guidance import Guidance
from dualstream.core.result import REPORT_FORMAT, RegistrationResult, Verdict
from dualstream.core.volume import Volume
from dualstream.settings import Settings
from dualstream.version import __version__

REASON = "The transform is known."
ESTIMATED_ERROR_MM = 1.0


class FakePipeline:
    """A pipeline whose result is given by two functions of points ``(..., 3)``; by default the identity.

    Attributes:
        verdicts: A verdict level, or an exception to raise, for each of the next calls.
        verdict_level: The level once `verdicts` is exhausted.
        calls: The arguments of each call: ``fixed``, ``moving``, ``settings`` and ``guidance``.
    """

    def __init__(self, fixed_to_moving=None, moving_to_fixed=None, spacing_mm=4.0):
        self.fixed_to_moving, self.moving_to_fixed = fixed_to_moving or np.asarray, moving_to_fixed
        self.spacing_mm = spacing_mm
        self.verdicts, self.verdict_level, self.calls = [], "good", []

    @property
    def last_call(self):
        return self.calls[-1]

    def __call__(self, fixed, moving, settings, guidance, progress=None):
        self.calls.append(SimpleNamespace(fixed=fixed, moving=moving, settings=settings, guidance=guidance))
        level = self.verdicts.pop(0) if self.verdicts else self.verdict_level
        if isinstance(level, BaseException):
            raise level
        if progress:
            progress("prepare", 0.0)
        mappings = self.fixed_to_moving, self.moving_to_fixed
        return make_registration_result(fixed, moving, *mappings, settings, guidance, level, self.spacing_mm)


def make_registration_result(
    fixed,
    moving,
    fixed_to_moving,
    moving_to_fixed=None,
    settings=None,
    guidance=None,
    verdict_level="good",
    spacing_mm=4.0,
):
    """Sample two mappings as a result. With the ``rigid`` preset, the result is their best rigid fit."""
    settings, guidance = settings or Settings(), guidance or Guidance()
    anchors = fixed.grid.with_shape((5, 5, 5)).to_world(np.indices((5, 5, 5)).reshape(3, -1).T)
    rigid_matrix = fit_rigid(anchors, fixed_to_moving(anchors))
    if settings.preset == "rigid":
        fixed_to_moving, moving_to_fixed = map(_make_linear_mapping, (rigid_matrix, np.linalg.inv(rigid_matrix)))
    moving_to_fixed = moving_to_fixed or _invert_mapping(fixed_to_moving, rigid_matrix)
    map_grid = fixed.grid.with_spacing(max(spacing_mm, fixed.grid.spacing.min()))
    overlap = np.ones(map_grid.shape, np.uint8)
    modalities = {"fixed": fixed.modality or "mr", "moving": moving.modality or "ct"}
    report = {
        "format_version": REPORT_FORMAT,
        "version": __version__,
        "verdict": verdict_level,
        "reasons": [REASON],
        "preset": settings.preset,
        "modalities": modalities,
        "device": {"name": "cpu", "reason": "there is no CUDA device"},
        "weights": {},
        "guidance": guidance.count_by_kind(),
        "evidence": {},
        "doubtful_points": [],
        "seconds": {"total": 0.0},
    }
    ct = fixed if modalities["fixed"] == "ct" else moving
    return RegistrationResult(
        fixed_to_moving=sample_field(fixed_to_moving, fixed.grid, spacing_mm),
        moving_to_fixed=sample_field(moving_to_fixed, moving.grid, spacing_mm),
        rigid_matrix=rigid_matrix,
        translated=Volume(ct.voxels.astype(np.float32), ct.grid, "mr", "synthetic MR", synthetic=True),
        streams={},
        confidence=Volume(overlap * np.float32(0.8), map_grid, name="confidence"),
        estimated_error=Volume(overlap * np.float32(ESTIMATED_ERROR_MM), map_grid, name="estimated error"),
        overlap=Volume(overlap, map_grid, name="overlap"),
        organ_labels=(_make_organ_labels(fixed.grid), _make_organ_labels(moving.grid)),
        doubtful_points=np.empty((0, 3)),
        verdict=Verdict(verdict_level, (REASON,)),
        report=report,
    )


def sample_field(mapping, grid, spacing_mm=4.0):
    """Sample a function of points as a field that covers ``grid`` with a margin."""
    nodes = Grid.from_bounding_points(grid.get_corners(), spacing_mm, 1.5 * spacing_mm)
    points = nodes.to_world(np.moveaxis(np.indices(nodes.shape)[::-1], 0, -1))
    return Field((mapping(points) - points).astype(np.float32), nodes)


def _make_linear_mapping(matrix):
    return lambda points: points @ matrix[:3, :3].T + matrix[:3, 3]


def _invert_mapping(mapping, rigid_matrix):
    def map_inversely(targets):
        points = _make_linear_mapping(np.linalg.inv(rigid_matrix))(targets)
        for _ in range(12):
            residuals = targets - mapping(points)
            if np.abs(residuals).max() < 1e-3:
                break
            points = points + residuals @ rigid_matrix[:3, :3]
        return points

    return map_inversely


def _make_organ_labels(grid):
    """A liver that fills the central half of each axis."""
    grid = grid.with_shape((8, 8, 8))
    return Volume(np.pad(np.ones((4, 4, 4), np.uint8), 2), grid, name="organs")
