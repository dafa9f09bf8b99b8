import numpy as np
import pytest

from dualstream.core.modality import find_hounsfield_offset, guess_modality


@pytest.mark.parametrize("offset", [0, 1024, 32768])
@pytest.mark.parametrize(
    "modify",
    [np.copy, lambda ct: ct.clip(-125, 275), lambda ct: np.where(ct < -900, -3024, ct)],
    ids=["full range", "windowed", "padded"],
)
def test_find_hounsfield_offset_of_ct(coarse_phantom, modify, offset):
    assert find_hounsfield_offset(modify(coarse_phantom.ct.voxels.astype(np.int32)) + offset) == offset


@pytest.mark.parametrize(
    "modify",
    [np.copy, lambda mr: (mr - mr.mean()) / mr.std(), lambda mr: np.pad(mr, 9, constant_values=-1024)],
    ids=["unchanged", "standardized", "padded"],
)
def test_guess_modality_of_mr(coarse_phantom, modify):
    assert guess_modality(modify(coarse_phantom.mr.voxels.astype(np.float32))) == "mr"


def test_guess_modality_of_mr_at_every_gain(coarse_phantom):
    assert {guess_modality(gain * coarse_phantom.mr.voxels) for gain in np.geomspace(0.5, 150, 60)} == {"mr"}
