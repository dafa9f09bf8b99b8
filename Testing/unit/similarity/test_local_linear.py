import pytest
import torch

from dualstream.registration.regularization import unpack_hessian
from dualstream.similarity.local_linear import fit_local_contrast, linearize_intensity_term
from dualstream.tensor_ops.filters import gaussian_blur
from dualstream.tensor_ops.image import TensorImage
from support.tensor_factories import make_noise


def make_texture(grid):
    return TensorImage(0.5 + 2 * gaussian_blur(make_noise(1, *grid.shape), 1.3), grid)


@pytest.mark.parametrize("gain", [1.0, -0.6])
def test_linearize_intensity_term_has_no_gradient_for_linear_relation(oblique_grid, gain):
    image = make_texture(oblique_grid).data
    equations = linearize_intensity_term(0.3 + gain * image, image, torch.ones_like(image), oblique_grid.spacing)
    assert equations[:3].abs().mean() < 0.01 * equations[3:6].mean()


@pytest.mark.parametrize("axis", range(3))
def test_linearize_intensity_term_points_along_shift_under_inverted_contrast(oblique_grid, axis):
    floating, start = make_texture(oblique_grid), [0, 0, 0]
    start[2 - axis] = 1
    shifted = floating.resample(
        oblique_grid.get_subgrid(start, [a + b for a, b in zip(start, oblique_grid.shape, strict=True)])
    )
    reference = 1 - floating.data.lerp(shifted, 0.3)
    equations = linearize_intensity_term(reference, floating.data, torch.ones_like(reference), oblique_grid.spacing)
    step = torch.linalg.solve(unpack_hessian(equations).sum((2, 3, 4)), equations[:3].sum((1, 2, 3)))
    assert 0.1 < step[axis] / oblique_grid.spacing[axis] < 0.4


@pytest.mark.parametrize("channel_count", [1, 2])
def test_fit_local_contrast_reverses_opposite_contrast(oblique_grid, channel_count):
    image = make_texture(oblique_grid).data[None]
    floating = torch.cat([image, make_noise(*image.shape)], 1)[:, :channel_count]
    fitted = fit_local_contrast(1 - image, floating, torch.ones_like(image), 1.5)
    assert (fitted - (1 - image)).abs().mean() < 0.01
