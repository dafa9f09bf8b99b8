import numpy as np
import pytest
import torch
from scipy import ndimage

from dualstream.tensor_ops.filters import apply_separable, compute_gradient, dilate, gaussian_blur
from support.tensor_factories import make_noise


@pytest.mark.parametrize("shape", [(2, 3, 4), (5, 9, 6)])
def test_compute_gradient_agrees_with_numpy(shape):
    values = make_noise(*shape)
    expected = np.gradient(values.numpy(), 3.0, 2.0, 0.5)[::-1]
    assert compute_gradient(values, (0.5, 2, 3)).numpy() == pytest.approx(np.stack(expected), abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_apply_separable_in_blocks_equals_dense_product(seed):
    rng = np.random.default_rng(seed)
    data = make_noise(2, *rng.integers(64, 80, 3)).transpose(-1, -2 if seed % 2 else -1)
    matrices = []
    for size in data.shape[1:]:
        # Rows beyond the data are all 0, as with zero padding.
        centers = np.linspace(-30, size, rng.integers(50, 100))[:, None]
        matrices.append(torch.tensor(rng.random(size) * (np.abs(centers - np.arange(size)) < 3)).float())
    expected = data.double().numpy()
    for axis, matrix in enumerate(matrices, 1):
        expected = np.moveaxis(np.tensordot(matrix.numpy(), expected, (1, axis)), 0, axis)
    assert np.abs(apply_separable(data, matrices).numpy() - expected).max() < 1e-4


def test_gaussian_blur_is_renormalized_at_edges():
    values = make_noise(1, 9, 12, 20)
    blurred, mass = (
        ndimage.gaussian_filter(array, (1, 0.7, 1), mode="constant", radius=(3, 2, 3))
        for array in (values[0].numpy(), np.ones(values.shape[1:]))
    )
    assert gaussian_blur(values, (1, 0.7, 1))[0].numpy() == pytest.approx(blurred / mass, abs=1e-5)


def test_dilate_agrees_with_scipy():
    mask = make_noise(1, 8, 9, 10) > 2
    assert np.array_equal(dilate(mask, (2, 1, 0))[0], ndimage.binary_dilation(mask[0], np.ones((1, 3, 5))))
