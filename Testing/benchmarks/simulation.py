"""Simulates an MR of a labelled CT under a known motion. It shares no code with the training simulator."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from dualstream import Grid, Volume

Motion = Callable[[np.ndarray], np.ndarray]
"""Maps MR points ``(..., 3)`` to CT points, in LPS mm."""
HOUNSFIELD_KNOTS = (-125, -118, -70, -20, 30, 70, 130, 190, 275)
SEQUENCES = (
    (0.0, 0.85, 0.9, 0.6, 0.32, 0.32, 0.42, 0.35, 0.12),
    (0.0, 0.2, 0.22, 0.3, 0.3, 0.22, 0.55, 0.4, 0.1),
)
"""Signal at `HOUNSFIELD_KNOTS` in T1 and in fat-suppressed T2."""
VISCERAL_LABELS = (1, 2, 3, 4, 5, 7, 11)
LIVER, STOMACH, AORTA = 1, 7, 8


def sample_array(values: np.ndarray, grid: Grid, points: np.ndarray, order: int = 1) -> np.ndarray:
    indices = np.moveaxis(grid.to_index(points), -1, 0)[::-1]
    return ndimage.map_coordinates(values, indices, order=order, mode="nearest")


def make_noise(grid: Grid, wavelength_mm: float, rng: np.random.Generator) -> np.ndarray:
    """Smooth noise of unit variance on ``grid``."""
    noise = ndimage.gaussian_filter(rng.normal(size=grid.shape), wavelength_mm / 4 / grid.spacing[::-1], mode="wrap")
    return (noise / noise.std()).astype(np.float32)


def make_smooth_motion(grid: Grid, amplitude_mm: float, rng: np.random.Generator) -> Motion:
    nodes = Grid.from_bounding_points(grid.get_corners(), 6.0, 60.0)
    vectors = [amplitude_mm * (make_noise(nodes, 160, rng) + 0.35 * make_noise(nodes, 70, rng)) for _ in range(3)]
    return lambda points: points + np.stack([sample_array(component, nodes, points) for component in vectors], -1)


def compute_cavity_distance(ct: Volume, labels: Volume) -> tuple[np.ndarray, Grid]:
    """Signed distance to a model-labelled cavity, negative inside: the viscera's hull by slice, minus the spine."""
    grid = Grid.from_bounding_points(ct.grid.get_corners(), 3.0)
    points = grid.points()
    values, organs = sample_array(ct.voxels, ct.grid, points), sample_array(labels.voxels, labels.grid, points, 0)
    body = np.stack([ndimage.binary_fill_holes(ndimage.binary_opening(s > -120, iterations=2)) for s in values])
    depth = np.stack([ndimage.distance_transform_edt(s, 3.0) for s in body])
    viscera = np.isin(organs, VISCERAL_LABELS)
    seeds = viscera | (ndimage.binary_opening(values < -123, iterations=2) & (depth > 12)) | (depth > 55)
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    heights = points[0, ..., :2] @ np.stack([np.cos(angles), np.sin(angles)])
    supports = np.stack([heights[s].max(0, initial=-1e4) for s in seeds])
    supports = ndimage.gaussian_filter1d(ndimage.maximum_filter1d(supports, 7, 0).clip(heights.min((0, 1))), 3, 0)
    cavity = np.stack([(heights < support + 1.5).all(-1) for support in supports])
    aorta = points[organs == AORTA].mean(0)
    behind = points[..., 1] - aorta[1] - 8
    spine = (behind > 0) & (np.abs(points[..., 0] - aorta[0] + 10) < 24 + 0.45 * behind)
    cavity = (cavity & ~spine & (depth > 9)) | ndimage.binary_dilation(viscera)
    distance = ndimage.distance_transform_edt(~cavity, 3.0) - ndimage.distance_transform_edt(cavity, 3.0)
    return ndimage.gaussian_filter(distance, (2.5, 1, 1)), grid


def make_sliding_motion(distance: np.ndarray, grid: Grid, slip_mm: float) -> Motion:
    """Move the cavity's content ``slip_mm`` towards the head, tangentially to its wall; the rest stays still."""
    normals = np.stack(np.gradient(ndimage.gaussian_filter(distance, 2), 3.0)[::-1])
    along_z = -normals[2] / ((normals[:2] ** 2).sum(0) + 0.3) * np.exp(-((distance / 25) ** 2))
    velocity = [ndimage.gaussian_filter(along_z * normal, 2) for normal in normals[:2]]

    def move_points(points: np.ndarray) -> np.ndarray:
        inside = np.clip(0.5 - sample_array(distance, grid, points) / 4, 0, 1)[..., None]
        moved = points
        for _ in range(3):
            x, y = (sample_array(component, grid, moved) for component in velocity)
            moved = moved + slip_mm / 3 * np.stack([x, y, np.ones_like(x)], -1)
        return points + inside * (moved - points)

    return move_points


def simulate_mr(ct: Volume, labels: Volume, grid: Grid, motion: Motion, rng: np.random.Generator) -> Volume:
    """An MR on ``grid`` with its own organ contrasts, texture, lesions, bowel content, bias field and noise."""
    values = ndimage.gaussian_filter(ct.voxels.astype(np.float32), (0, 0.6, 0.6))
    signal = np.interp(values, HOUNSFIELD_KNOTS, SEQUENCES[rng.random() < 0.3] * np.exp(rng.normal(0, 0.1, 9)))
    for label in np.unique(labels.voxels)[1:]:
        mask = labels.voxels == label
        signal[mask] = rng.uniform(0.2, 0.7) + (values[mask] - np.median(values[mask])) * rng.normal(0, 0.001)
    # An MR shows no couch, and the CT has no values beyond its field of view.
    signal *= ndimage.binary_opening(values > -120, np.ones((1, 9, 9)))
    signal[:, [0, -1]] = signal[:, :, [0, -1]] = 0
    thin = grid.with_shape((2 * grid.shape[0], *grid.shape[1:]))
    points = motion(thin.points())
    image, organs = sample_array(signal, ct.grid, points), sample_array(labels.voxels, labels.grid, points, 0)
    pattern = make_noise(thin, 18, rng)
    image = np.where(ndimage.binary_dilation(organs == STOMACH, iterations=3), 0.4 + 0.25 * pattern, image)
    image = np.where((organs == LIVER) & (pattern > 2.2), 0.75, image) * (1 + 0.06 * make_noise(thin, 12, rng))
    image = image.reshape(-1, 2, *grid.shape[1:]).mean(1) * np.exp(0.12 * make_noise(grid, 200, rng))
    real, imaginary = rng.normal(0, 0.02, (2, *grid.shape))
    return Volume((500 * np.hypot(image + real, imaginary)).astype(np.int16), grid, "mr")
