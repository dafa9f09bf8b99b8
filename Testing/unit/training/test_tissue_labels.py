import numpy as np
import pytest
import torch

from dualstream.core.grid import Grid
from dualstream.registration.preprocessing.scan import PreprocessedScan
from dualstream.tensor_ops.image import TensorImage
from dualstream.training.tissue_labels import AORTA_LABEL, label_tissues

GRID = Grid.from_parts((8, 80, 90), 3.0, (-135, -120, 0))


@pytest.fixture(scope="module")
def masks():
    """Cavity and bone of a torso of subcutaneous fat, a muscle wall, visceral fat, a liver, an aorta and a vertebra."""
    x, y, _ = torch.tensor(GRID.points()).float().unbind(-1)
    radius = torch.hypot(x / 1.15, y)
    liver, aorta = torch.hypot(x + 50, y + 10) < 35, torch.hypot(x - 5, y - 20) < 10
    image = 0.07 * (radius < 110)
    image[(radius > 80) & (radius < 95)] = 0.44
    image[torch.hypot(x, y - 60) < 26] = 1
    image[liver], image[aorta] = 0.6, 0.85
    body = (radius < 110).float()[None]
    scan = PreprocessedScan("ct", TensorImage(image[None], GRID), GRID, image[None], body, torch.ones_like(body))
    cavity, (bone, _) = label_tissues(scan, liver + AORTA_LABEL * aorta, is_abdomen=True)
    return cavity[0], bone


@pytest.mark.parametrize(
    ("position_mm", "expected"),
    [
        ((-50, -10), (1, 0)),
        ((78, 0), (1, 0)),
        ((99, 0), (0, 0)),
        ((120, 0), (0, 0)),
        ((0, 60), (0, 1)),
    ],
    ids=["liver", "visceral fat", "muscle", "subcutaneous fat", "vertebra"],
)
def test_label_tissues_assigns_cavity_and_bone(masks, position_mm, expected):
    index = tuple(np.rint(GRID.to_index((*position_mm, 12))).astype(int)[::-1])
    assert tuple(int(mask[index]) for mask in masks) == expected
