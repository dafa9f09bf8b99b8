from dataclasses import replace

import numpy as np
import pytest
import torch

from dualstream.core.grid import Grid
from dualstream.registration.contrast_fit import compute_predictors, fit_contrast
from dualstream.registration.preprocessing.scan import preprocess_normalized
from dualstream.registration.scan_pair import ScanPair
from dualstream.tensor_ops.filters import gaussian_blur
from dualstream.tensor_ops.image import TensorImage
from dualstream.tensor_ops.transform import DeformableTransform
from dualstream.training.augmentation import draw_smooth_noise

CPU = torch.device("cpu")


def render_fit(mr, ct, organs):
    """Fit with an uninformative translation, the blurred CT, and return the fit on the CT's grid."""
    scan = preprocess_normalized(ct, "ct")
    translated = TensorImage(gaussian_blur(ct.data, 2.0), ct.grid)
    scan = replace(scan, organs=TensorImage(organs, ct.grid).resample(scan.grid))
    transform = DeformableTransform.from_matrix(np.eye(4), ct.grid, CPU)
    pair = ScanPair(mr, scan, torch.zeros(4), translated=translated)
    return fit_contrast(pair, transform, compute_predictors(pair, transform)).translated.resample(ct.grid)


@pytest.mark.parametrize("thick_axis", [0, 1, 2])
def test_fit_contrast_recovers_tissue_signals_through_thick_slices(thick_axis):
    torch.manual_seed(thick_axis)
    fine = Grid.from_parts((48, 48, 48), 2.5, (30, -200, 700))
    tissues = torch.bucketize(
        0.6 * draw_smooth_noise((1, *fine.shape), max(fine.shape) / 10, CPU), torch.tensor([-0.6, 0.0, 0.6])
    )
    in_ct, in_mr = torch.tensor([0.1, 0.4, 0.55, 1.0])[tissues], torch.tensor([0.9, 0.3, 0.7, 0.2])[tissues]
    slices = in_mr.unflatten(1 + thick_axis, (-1, 3)).mean(2 + thick_axis)
    mr = preprocess_normalized(TensorImage(slices, fine.with_shape(slices.shape[1:])), "mr")
    assert (render_fit(mr, TensorImage(in_ct, fine), torch.zeros(4, *fine.shape)) - in_mr).abs().mean() < 0.02


def test_fit_contrast_renders_organ_that_has_no_contrast_in_ct():
    grid = Grid.from_parts((40, 40, 40), 3.0)
    organs = torch.zeros(4, *grid.shape)
    organs[0, 10:30, 12:28, 8:24] = 1
    in_mr = 0.3 + 0.4 * organs[:1]
    mr = preprocess_normalized(TensorImage(in_mr, grid), "mr")
    assert (render_fit(mr, TensorImage(torch.full_like(in_mr, 0.45), grid), organs) - in_mr).abs().max() < 0.02


def test_fit_contrast_leaves_ct_unchanged():
    grid = Grid.from_parts((16, 16, 16), 3.0)
    ct = TensorImage(0.5 + 0.1 * draw_smooth_noise((1, *grid.shape), 4, CPU), grid)
    expected = ct.data.clone()
    render_fit(preprocess_normalized(ct, "mr"), ct, torch.zeros(4, *grid.shape))
    assert torch.equal(ct.data, expected)
