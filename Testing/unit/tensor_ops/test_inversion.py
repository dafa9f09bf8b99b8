import torch

from dualstream.tensor_ops.image import TensorImage
from dualstream.tensor_ops.inversion import invert_displacement
from dualstream.tensor_ops.jacobian import remove_folds
from dualstream.tensor_ops.transform import compose_displacements
from support.tensor_factories import make_sliding_displacement, make_smooth_displacement


def compute_residuals(displacement):
    inverse = invert_displacement(displacement, displacement.grid)
    return compose_displacements(displacement, inverse.data).data.norm(dim=0)


def test_invert_displacement_of_large_deformation(oblique_grid):
    assert compute_residuals(remove_folds(make_smooth_displacement(oblique_grid, 8), 0.2)).mean() < 0.02


def test_invert_displacement_of_sharp_shear(oblique_grid):
    assert compute_residuals(make_sliding_displacement(oblique_grid.with_spacing(2.0), 25)).max() < 1


def test_invert_displacement_does_not_synchronize(oblique_grid):
    """A meta tensor has no values, so reading one raises."""
    displacement = TensorImage(torch.empty(3, *oblique_grid.shape, device="meta"), oblique_grid)
    assert invert_displacement(displacement, oblique_grid).data.shape == displacement.data.shape
