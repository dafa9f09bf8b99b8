import numpy as np
import pytest
import torch

from dualstream.tensor_ops.batched import compute_batch_gradient, resize_batch, warp_batch

SHAPE, EXTENT_MM = (8, 12, 10), np.array([20.0, 36.0, 40.0])


def make_coordinates(shape):
    """Each voxel's position in mm along ``(i, j, k)``, as ``(1, 3, *shape)``."""
    indices = np.indices(shape)[::-1] + 0.5
    return torch.tensor(indices * (EXTENT_MM / shape[::-1])[:, None, None, None], dtype=torch.float32)[None]


@pytest.mark.parametrize("shape", [(4, 6, 5), (16, 24, 20)])
def test_resize_batch_preserves_positions(shape):
    difference = resize_batch(make_coordinates(SHAPE), shape) - make_coordinates(shape)
    assert difference[..., 1:-1, 1:-1, 1:-1].abs().max() < 1e-4


@pytest.mark.parametrize("batch_size", [1, 2])
def test_warp_batch_samples_at_displaced_positions(batch_size):
    coordinates = make_coordinates(SHAPE).repeat(batch_size, 1, 1, 1, 1)
    displacement = torch.tensor([1.0, -2.0, 3.0]).view(3, 1, 1, 1).expand_as(coordinates)
    difference = warp_batch(coordinates, displacement, EXTENT_MM) - coordinates - displacement
    assert difference[..., 1:-1, 1:-1, 1:-1].abs().max() < 1e-4


def test_compute_batch_gradient_orders_axes_as_i_j_k():
    assert torch.allclose(
        compute_batch_gradient(make_coordinates(SHAPE))[0, :, :, 0, 5, 9], torch.tensor([2.0, 3, 5]).diag()
    )
