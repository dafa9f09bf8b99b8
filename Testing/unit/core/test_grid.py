import numpy as np
import pytest

from dualstream.core.grid import Grid
from dualstream.core.volume import Volume
from dualstream.errors import InputError


def test_points_agree_with_itk(oblique_grid):
    image = Volume(np.zeros(oblique_grid.shape, np.float32), oblique_grid).to_sitk()
    assert oblique_grid.points()[7, 5, 3] == pytest.approx(image.TransformIndexToPhysicalPoint((3, 5, 7)))


def test_with_spacing_keeps_corners(oblique_grid):
    assert oblique_grid.with_spacing(7.0).get_corners() == pytest.approx(oblique_grid.get_corners())


def test_from_bounding_points_encloses_points(oblique_grid):
    grid = Grid.from_bounding_points(oblique_grid.get_corners(), 3.0)
    indices = grid.to_index(oblique_grid.get_corners())
    assert ((indices > -1e-3) & (indices < np.array(grid.shape[::-1]) - 1 + 1e-3)).all()


def test_grid_rejects_zero_spacing():
    with pytest.raises(InputError, match="3D grid"):
        Grid.from_parts((4, 4, 4), (1, 0, 1))
