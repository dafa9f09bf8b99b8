import numpy as np
import pytest
import torch

from dualstream.registration.image_translation import translate_floating_scan
from dualstream.registration.preprocessing.scan import preprocess_normalized
from dualstream.registration.scan_pair import ScanPair
from dualstream.tensor_ops.image import TensorImage
from support.factories import make_oblique_grid
from support.training import make_texture


@pytest.mark.parametrize("mr_gain", [1, -1])
def test_translate_floating_scan_selects_style_of_mr(mr_gain):
    grid = make_oblique_grid((20, 36, 40), (3.0, 3.0, 5.0))
    texture = make_texture(grid.shape)[0]
    ct = preprocess_normalized(TensorImage(texture, grid), "ct")
    mr = preprocess_normalized(TensorImage(0.5 + mr_gain * (texture - 0.5), grid), "mr")

    def generate_both_styles(slices):
        return torch.cat([-slices, 1 + slices], 1)

    translated = translate_floating_scan(ScanPair(mr, ct, torch.zeros(4)), np.eye(4), generate_both_styles).translated
    assert np.corrcoef(translated.resample(mr.grid).flatten(), mr.image.flatten())[0, 1] > 0.9
