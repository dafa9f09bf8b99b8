import numpy as np
import torch

from dualstream.tensor_ops.transform import DeformableTransform, compose_displacements
from support.tensor_factories import make_smooth_displacement


def test_compose_displacements_applies_step_first(oblique_grid):
    step, second = (DeformableTransform(np.eye(4), make_smooth_displacement(oblique_grid, 3, seed=n)) for n in (0, 1))
    composed = DeformableTransform(np.eye(4), compose_displacements(second.displacement, step.displacement.data))
    expected = second.transform_points(step.transform_grid(oblique_grid))
    assert torch.allclose(composed.transform_grid(oblique_grid), expected, atol=1e-3)
