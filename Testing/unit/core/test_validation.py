from dataclasses import replace

import numpy as np
import pytest

from dualstream.core.grid_operations import crop_or_pad
from dualstream.core.validation import validate_scan
from dualstream.errors import InputError

INVALID_SCANS = {
    "constant": lambda p: replace(p.mr, voxels=np.full_like(p.mr.voxels, 7)),
    "finite": lambda p: replace(p.mr, voxels=np.full(p.mr.grid.shape, np.nan)),
    "label map": lambda p: p.mr_labels,
    "metres": lambda p: replace(p.mr, grid=p.mr.grid.apply_affine(np.diag([1e-3, 1e-3, 1e-3, 1]))),
    "2D": lambda p: crop_or_pad(p.mr, np.zeros(3, int), np.array([1, 20, 20])),
    "0 to 255, are not Hounsfield": lambda p: replace(p.ct, voxels=(p.ct.voxels.clip(-125, 275) + 125) / 400 * 255),
    "not Hounsfield": lambda p: replace(p.ct, voxels=p.ct.voxels / 1000),
}


@pytest.mark.parametrize("cause", INVALID_SCANS)
def test_validate_scan_names_file_and_cause(coarse_phantom, cause):
    with pytest.raises(InputError, match=f"^scan.nii: .*{cause}"):
        validate_scan(replace(INVALID_SCANS[cause](coarse_phantom), name="scan.nii"))
