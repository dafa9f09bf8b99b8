from itertools import combinations, product

import numpy as np
import pytest
import torch

from dualstream.similarity.mind import compute_compact_mind, compute_mind_ssc, compute_slice_mind


def compute_patch_distance(image, centre, first_offset, second_offset, sigma):
    """The Gaussian-weighted squared difference between two patches, by an explicit loop."""
    total = weight_sum = 0.0
    radius = int(np.ceil(2.7 * sigma))
    for step in product(range(-radius, radius + 1), repeat=image.ndim):
        weight, position = np.exp(-np.dot(step, step) / (2 * sigma**2)), np.add(centre, step)
        total += weight * (image[tuple(position + first_offset)] - image[tuple(position + second_offset)]) ** 2
        weight_sum += weight
    return total / weight_sum


def test_compute_slice_mind_equals_explicit_loop():
    image = np.random.default_rng(0).random((12, 13))
    offsets = [(0, -1), (0, 1), (-1, 0), (1, 0), (-1, -1), (-1, 1), (1, -1), (1, 1)]
    distances = np.array([compute_patch_distance(image, (5, 6), offset, (0, 0), 1.0) for offset in offsets])
    expected = np.exp(-distances / (distances[:4].mean() + 1e-3))
    actual = compute_slice_mind(torch.tensor(image).float()[None, None])[:, 0, 5, 6]
    assert actual.numpy() == pytest.approx(expected / expected.max(), abs=1e-5)


def test_compute_mind_ssc_equals_explicit_loop():
    image = np.random.default_rng(0).random((10, 11, 12))
    neighbours = [sign * axis for axis in np.eye(3, dtype=int) for sign in (-1, 1)]
    pairs = [(a, b) for a, b in combinations(neighbours, 2) if a @ b == 0]
    distances = np.array([compute_patch_distance(image, (5, 5, 6), a, b, 0.8) for a, b in pairs])
    expected = np.exp(-distances / (distances.mean() + 2e-4))
    actual = compute_mind_ssc(torch.tensor(image).float()[None])[:, 5, 5, 6]
    assert np.sort(actual) == pytest.approx(np.sort(expected / expected.max()), abs=1e-5)


def test_compute_compact_mind_equals_explicit_loop():
    image, centre = np.random.default_rng(0).random((5, 6, 7)), np.array([2, 3, 4])
    diagonals = [(a, sign * b) for a, b in combinations(np.eye(3, dtype=int), 2) for sign in (-1, 1)]
    distances = np.array(
        [sum((image[*centre + s * a] - image[*centre + s * b]) ** 2 for s in (-1, 1)) for a, b in diagonals]
    )
    expected = np.exp(-distances / (distances.mean() + 4e-4))
    actual = compute_compact_mind(torch.tensor(image).float()[None])[:, *centre]
    assert np.sort(actual) == pytest.approx(np.sort(expected / expected.max()), abs=1e-5)
