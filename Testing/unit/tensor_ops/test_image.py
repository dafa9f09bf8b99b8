import pytest
import torch
import torch.nn.functional as F

from dualstream.tensor_ops.filters import gaussian_blur
from dualstream.tensor_ops.image import MIN_STACKED_POINTS, TensorImage, get_grid_points, sample_normalized
from support.tensor_factories import CPU, make_noise


def test_get_grid_points_agrees_with_grid(oblique_grid):
    assert get_grid_points(oblique_grid, CPU).numpy() == pytest.approx(oblique_grid.points(), abs=1e-3)


@pytest.mark.parametrize("padding", ["border", "zeros"])
def test_separable_resampling_equals_point_sampling(oblique_grid, padding):
    image = TensorImage(make_noise(2, *oblique_grid.shape), oblique_grid)
    grid = oblique_grid.get_subgrid((-2, 1, 2), (9, 30, 11)).with_spacing(2.5)
    expected = image.sample_points(get_grid_points(grid, CPU), padding)
    assert torch.allclose(image.resample(grid, padding), expected, atol=1e-3)


def test_antialias_then_resample_approximates_downsample(oblique_grid):
    image = TensorImage(gaussian_blur(make_noise(2, *oblique_grid.shape), 2.0), oblique_grid)
    grid = oblique_grid.with_spacing(9.0)
    expected = image.downsample(grid)
    assert (image.antialias(grid).resample(grid) - expected).std() < 0.06 * expected.std()


def test_resample_adjoint_is_adjoint(oblique_grid):
    coarse = oblique_grid.with_spacing(9.0)
    fine, nodes = make_noise(1, *oblique_grid.shape), make_noise(1, *coarse.shape, seed=1)
    expected = (TensorImage(nodes, coarse).resample(oblique_grid) * fine).sum() * oblique_grid.voxel_volume
    actual = (TensorImage(fine, oblique_grid).resample_adjoint(coarse) * nodes).sum() * coarse.voxel_volume
    assert float(actual) == pytest.approx(float(expected), rel=1e-3)


@pytest.mark.parametrize("shape", [(2, 1, 7), (2, 9, 1), (7, 12, 9), (150, 200, 5)])
@pytest.mark.parametrize("thread_count", [1, 3])
def test_many_points_are_sampled_as_by_grid_sample(shape, thread_count, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    generator = torch.Generator().manual_seed(0)
    data = torch.rand(2, *shape, generator=generator)
    points = 2.6 * torch.rand(MIN_STACKED_POINTS + 2, 3, generator=generator) - 1.3
    expected = F.grid_sample(data[None], points[None, None, None], padding_mode="border", align_corners=False)
    tolerance = 1e-6 + 2e-7 * shape[0] * shape[1]
    assert torch.allclose(sample_normalized(data, points), expected.view(2, -1), rtol=0, atol=tolerance)
