"""Simulates the phantom's CT and MR: each samples the anatomy on its own grid, the MR through a breathing motion."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..core.affine import make_rotation
from ..core.grid import Grid
from ..core.volume import Volume
from .anatomy import TISSUE_HOUNSFIELD, TISSUE_LABELS, TISSUE_T1_SIGNAL, sample_tissue

type ArrayFunction = Callable[[np.ndarray], np.ndarray]
type Shape = tuple[int, int, int]

BREATHING_AMPLITUDE_MM = 10.0
CT_CENTER, _CT_EXTENT_MM = np.array([8.0, -140.0, -260.0]), np.array([370.0, 290.0, 320.0])
_MR_CENTER, _MR_EXTENT_MM = np.array([-6.0, -128.0, -240.0]), np.array([380.0, 290.0, 250.0])
_MR_TILT_DEGREES = 4.0
_MAX_SAMPLE_SPACING_MM = 3.0
"""A larger voxel averages three samples along that axis, which simulates partial volume."""


@dataclass(frozen=True, eq=False)
class Phantom:
    ct: Volume
    mr: Volume
    ct_labels: Volume
    """The keys of `ORGANS`."""
    mr_labels: Volume
    ct_points: np.ndarray
    """Landmarks ``(n, 3)`` in the organs, in LPS millimetres."""
    mr_points: np.ndarray
    """The corresponding landmarks in the MR."""
    mr_to_ct: ArrayFunction
    """The ground-truth transform of points ``(..., 3)``."""


def make_phantom(
    spacing: float = 2.5,
    *,
    seed: int = 0,
    ct_shape: Shape | None = None,
    mr_shape: Shape | None = None,
    ct_anatomy: ArrayFunction = sample_tissue,
    mr_anatomy: ArrayFunction = sample_tissue,
) -> Phantom:
    """Return a CT and a shorter, tilted MR with thicker slices, whose centres are about 27 mm apart.

    Args:
        spacing: The CT's pixel size in millimetres.
        seed: Selects the noise and the phases of the deformation.
        ct_shape, mr_shape: ``(k, j, i)``; overrides ``spacing`` for that scan and keeps its field of view.
        ct_anatomy, mr_anatomy: Replaces `sample_tissue` for that scan, to add a lesion.
    """
    rng = np.random.default_rng(seed)
    mr_to_body = partial(_map_mr_to_body, rng.uniform(0, 2 * np.pi, 3))
    tilt = make_rotation(0, _MR_TILT_DEGREES)
    ct_grid = _make_grid(CT_CENTER, _CT_EXTENT_MM, np.eye(3), spacing * np.array([1, 1, 1.2]), ct_shape)
    mr_grid = _make_grid(_MR_CENTER, _MR_EXTENT_MM, tilt, spacing * np.array([1.1, 1.1, 1.5]), mr_shape)
    ct, ct_labels = _simulate_scan(
        ct_grid, lambda x: ct_anatomy(x - CT_CENTER.astype(x.dtype)), TISSUE_HOUNSFIELD, partial(_add_ct_noise, rng)
    )
    mr, mr_labels = _simulate_scan(
        mr_grid, lambda x: mr_anatomy(mr_to_body(x)), TISSUE_T1_SIGNAL, partial(_add_mr_noise, rng)
    )

    mr_to_ct = partial(_map_mr_to_ct, mr_to_body)
    # A new generator makes the landmarks independent of the number of voxels that drew noise from `rng`.
    candidates = _MR_CENTER + np.random.default_rng(seed).uniform(-0.4, 0.4, (4000, 3)) * _MR_EXTENT_MM
    mr_points = candidates[TISSUE_LABELS[sample_tissue(mr_to_body(candidates))] > 0][:100]
    return Phantom(
        Volume(ct, ct_grid, "ct", "phantom CT"),
        Volume(mr, mr_grid, "mr", "phantom MR"),
        Volume(ct_labels, ct_grid, name="phantom CT labels"),
        Volume(mr_labels, mr_grid, name="phantom MR labels"),
        mr_to_ct(mr_points),
        mr_points,
        mr_to_ct,
    )


def _make_grid(
    center: np.ndarray, extent_mm: np.ndarray, direction: np.ndarray, spacing: np.ndarray, shape: Shape | None
) -> Grid:
    field_of_view = Grid.from_parts((1, 1, 1), extent_mm, center, direction)
    return field_of_view.with_shape(shape) if shape else field_of_view.with_spacing(spacing)


def _map_mr_to_body(phases: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a small rotation, an inspiration that displaces the organs inferiorly and anteriorly, and sinusoids."""
    x, y, z = np.moveaxis(points - _MR_CENTER.astype(points.dtype), -1, 0)
    a, b, c = phases.tolist()
    breathing = BREATHING_AMPLITUDE_MM * np.exp(-((x / 130) ** 2) - ((y + 15) / 75) ** 2 - ((z - 40) / 150) ** 2)
    amplitude = 0.35 * BREATHING_AMPLITUDE_MM
    return np.stack(
        [
            x - 0.04 * y + amplitude * np.sin(z / 55 + a),
            y + 0.04 * x + amplitude * np.sin(x / 65 + b) + 0.35 * breathing,
            z + amplitude * np.sin((x + y) / 80 + c) + breathing + 10,
        ],
        -1,
    )


def _map_mr_to_ct(mr_to_body: ArrayFunction, points: np.ndarray) -> np.ndarray:
    return mr_to_body(np.asarray(points, np.float64)) + CT_CENTER


def _add_ct_noise(rng: np.random.Generator, values: np.ndarray) -> np.ndarray:
    return values + 8 * rng.standard_normal(values.shape, np.float32)


def _add_mr_noise(rng: np.random.Generator, values: np.ndarray) -> np.ndarray:
    """Apply a surface coil's anterior-posterior bias field and the noise of a magnitude image."""
    bias = 0.9 + 0.25 * np.linspace(-1, 0.8, len(values), dtype=np.float32)[:, None] ** 2
    return np.hypot(values * bias + 9 * rng.standard_normal(values.shape, np.float32), 6)


def _simulate_scan(
    grid: Grid, anatomy: ArrayFunction, intensities: np.ndarray, add_noise: ArrayFunction
) -> tuple[np.ndarray, np.ndarray]:
    """Return the voxels and organ labels on ``grid``, computed slice by slice to limit memory."""
    voxels, labels = np.empty(grid.shape, np.int16), np.empty(grid.shape, np.uint8)
    # The counts are odd, so that one sample lies at the voxel centre and gives its label.
    nk, nj, ni = np.where(grid.spacing[::-1] > _MAX_SAMPLE_SPACING_MM, 3, 1).tolist()
    first_slice = grid.get_subgrid((0, 0, 0), (1, *grid.shape[1:]))
    points = first_slice.with_shape((nk, nj * grid.shape[1], ni * grid.shape[2])).points().astype(np.float32)
    slice_step = grid.index_to_world[:3, 2].astype(np.float32)
    for k in range(grid.shape[0]):
        tissue = anatomy(points + k * slice_step)
        rows = intensities.take(tissue).mean(0).reshape(grid.shape[1], nj, -1).mean(1)
        voxels[k] = np.rint(add_noise(np.mean([rows[:, i::ni] for i in range(ni)], 0)))
        labels[k] = TISSUE_LABELS.take(tissue[nk // 2, nj // 2 :: nj, ni // 2 :: ni])
    return voxels, labels
