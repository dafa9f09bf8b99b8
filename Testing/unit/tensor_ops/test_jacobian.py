import numpy as np
import pytest
import torch

from dualstream.core.grid import Grid
from dualstream.tensor_ops.image import TensorImage
from dualstream.tensor_ops.jacobian import _find_compressed_cells, compute_min_jacobian, remove_folds
from support.tensor_factories import make_noise, make_sliding_displacement, make_smooth_displacement


def test_compute_min_jacobian_of_linear_map(oblique_grid):
    linear = np.random.default_rng(0).normal(0, 0.2, (3, 3))
    data = torch.tensor((oblique_grid.points() - oblique_grid.centre) @ oblique_grid.direction @ linear).float()
    actual = compute_min_jacobian(TensorImage(data.movedim(-1, 0), oblique_grid))
    assert actual.numpy() == pytest.approx(np.linalg.det(np.eye(3) + linear), abs=1e-4)


def test_compute_min_jacobian_finds_fold_at_one_node():
    data = torch.zeros(3, 5, 5, 5)
    data[0, 2, 2, 2] = 1.5
    jacobian = compute_min_jacobian(TensorImage(data, Grid.from_parts((5, 5, 5), 1.0)))
    assert (jacobian < 0).nonzero().tolist() == [[1, 1, 2], [1, 2, 2], [2, 1, 2], [2, 2, 2]]


def test_remove_folds_reaches_min_jacobian(oblique_grid):
    folded = make_smooth_displacement(oblique_grid, 25, node_count=5)
    assert compute_min_jacobian(folded).min() < 0 and compute_min_jacobian(remove_folds(folded, 0.1)).min() >= 0.1


def test_remove_folds_keeps_shear_away_from_fold(oblique_grid):
    displacement = make_sliding_displacement(oblique_grid.with_spacing(2.0), 25)
    displacement.data[0, 1, 5, 5] += 6
    assert torch.equal(remove_folds(displacement, 0.1).data[:, 10:], displacement.data[:, 10:])


@pytest.mark.parametrize("min_jacobian", [0.025, 0.1, 0.5])
def test_find_compressed_cells_misses_none(oblique_grid, min_jacobian):
    amplitudes = torch.linspace(0, 0.6, oblique_grid.shape[0]).view(-1, 1, 1) * oblique_grid.spacing.min()
    displacement = TensorImage(amplitudes * make_noise(3, *oblique_grid.shape), oblique_grid)
    expected = (compute_min_jacobian(displacement) < min_jacobian).nonzero()
    assert len(expected) and torch.equal(_find_compressed_cells(displacement, min_jacobian), expected)
