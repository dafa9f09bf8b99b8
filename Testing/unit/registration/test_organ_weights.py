import numpy as np
import pytest
import torch

from dualstream.core.grid import Grid
from dualstream.registration.organ_weights import downweight_mismatched_organs, downweight_resized_organs
from dualstream.registration.preprocessing.scan import PreprocessedScan
from dualstream.registration.scan_pair import ScanPair
from dualstream.tensor_ops.image import TensorImage

GRID = Grid.from_parts((40, 40, 70), 5.0, (-172.5, -97.5, -97.5))
CENTRES, RADII = np.array([[-80, 0, 0], [10, 0, 0], [70, 0, 0], [135, 0, 0]]), np.array([65, 28, 28, 32])


def make_scan(centres=CENTRES, radii=RADII, grid=GRID):
    """A scan whose four organs are spheres."""
    organs = torch.tensor(np.linalg.norm(grid.points()[..., None, :] - centres, axis=-1) < radii).movedim(-1, 0).float()
    image, ones = organs.amax(0, keepdim=True), torch.ones(1, *grid.shape)
    return PreprocessedScan("mr", TensorImage(image, grid), grid, image, ones, ones, organs)


def compute_weights(downweight, reference, floating):
    return downweight(ScanPair(reference, floating, torch.ones(4)), np.eye(4)).organ_weights.tolist()


@pytest.mark.parametrize(
    ("downweight", "expected"), [(downweight_mismatched_organs, 1), (downweight_resized_organs, 0)]
)
def test_weight_of_kidney_with_twice_the_volume(downweight, expected):
    assert compute_weights(downweight, make_scan(), make_scan(radii=RADII * [1, 1, 1.26, 1])) == [1, 1, expected, 1]


def test_downweight_resized_organs_keeps_kidney_that_leaves_slab():
    slab = make_scan(grid=GRID.get_subgrid((20, 0, 0), (32, 40, 70)))
    lowered = make_scan(CENTRES + np.outer([0, 0, 1, 0], [0, 0, -15]))
    assert compute_weights(downweight_resized_organs, slab, lowered) == [1, 1, 1, 1]


@pytest.mark.parametrize(("shift_mm", "expected"), [(10, 1), (45, 0)])
def test_downweight_mismatched_organs_by_liver_dice(shift_mm, expected):
    shifted = make_scan(CENTRES + np.outer([1, 0, 0, 0], [0, 0.7 * shift_mm, 0.7 * shift_mm]))
    assert compute_weights(downweight_mismatched_organs, make_scan(), shifted) == [expected, 1, 1, 1]
