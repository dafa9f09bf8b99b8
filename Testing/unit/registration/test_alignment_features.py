import numpy as np
import pytest
import torch

from dualstream.core.affine import make_rotation
from dualstream.core.grid import Grid
from dualstream.registration.alignment_features import compute_structure_tensor, rotate_features
from support.tensor_factories import make_ramp


def compute_ramp_tensor(grid):
    return compute_structure_tensor(make_ramp(grid).data, grid.spacing).flatten(1).mean(1).view(1, 5, 1)


@pytest.mark.parametrize("reflection", [np.eye(3), -make_rotation(0, 180)], ids=["rotation", "reflection"])
def test_rotate_features_converts_between_grids(oblique_grid, reflection):
    grid = Grid.from_parts(oblique_grid.shape, oblique_grid.spacing, direction=reflection @ oblique_grid.direction)
    actual = rotate_features(compute_ramp_tensor(grid), torch.tensor(grid.direction).float()[None])
    assert torch.allclose(actual, compute_ramp_tensor(Grid.from_parts((4, 4, 4), 3.0)), atol=1e-3)
