import os
import struct

import nibabel
import numpy as np
import pytest

from dualstream import Grid, InputError, read_volume
from dualstream.core.grid_operations import orthogonalize_grid
from support.factories import make_oblique_grid, make_scan, save_volume

GRID = make_oblique_grid()
LPS_TO_RAS = np.diag([-1, -1, 1, 1])
SHIFTED = Grid(GRID.shape, GRID.index_to_world + np.outer([6, 10, 15, 0], [0, 0, 0, 1]))
MIRRORED = Grid(GRID.shape, GRID.index_to_world * (1, 1, -1, 1))
SCALED = Grid(GRID.shape, GRID.index_to_world * (1, 1, 1.25, 1))


def save_nifti(path, qform, sform, qform_code=1, sform_code=2):
    image = nibabel.Nifti1Image(make_scan().voxels.T, None)
    image.header.set_qform(LPS_TO_RAS @ qform.index_to_world, qform_code)
    image.header.set_sform(LPS_TO_RAS @ sform.index_to_world, sform_code)
    image.to_filename(path)
    return path


def make_sheared_grid(shear):
    return Grid(GRID.shape, GRID.index_to_world @ (np.eye(4) + shear * np.outer([0, 1, 0, 0], [0, 0, 1, 0])))


@pytest.mark.parametrize("sform_code", [1, 2])
@pytest.mark.parametrize(("sform", "cause"), [(SHIFTED, "19.0 mm"), (MIRRORED, "mirrored"), (SCALED, "disagree")])
def test_read_volume_refuses_disagreeing_forms(tmp_path, sform, cause, sform_code):
    with pytest.raises(InputError, match=f"qform and sform .*{cause}.*`nifti_form`"):
        read_volume(save_nifti(tmp_path / "a.nii", GRID, sform, sform_code=sform_code))


@pytest.mark.parametrize("sform", [SHIFTED, MIRRORED, SCALED])
@pytest.mark.parametrize("form", ["qform", "sform"])
def test_read_volume_uses_requested_form(tmp_path, sform, form):
    volume = read_volume(save_nifti(tmp_path / "a.nii", GRID, sform), nifti_form=form)
    assert volume.grid.matches(sform if form == "sform" else GRID)


def test_read_volume_refuses_sform_that_contradicts_pixdim(tmp_path):
    with pytest.raises(InputError, match=r"pixdim \(1.5 x 2 x 4 mm\) and sform \(1.5 x 2 x 5 mm\)"):
        read_volume(save_nifti(tmp_path / "a.nii", GRID, SCALED, qform_code=0))


@pytest.mark.parametrize("seed", range(12))
def test_read_volume_accepts_agreeing_forms_at_any_rotation(tmp_path, seed):
    rng = np.random.default_rng(seed)
    # Half of the rotations are close to 180 degrees, where a quaternion is least precise.
    grid = make_oblique_grid(degrees=rng.uniform(-180, 180, 3) if seed % 2 else rng.normal(0, 0.02, 3))
    grid = Grid(grid.shape, grid.index_to_world * (1, 1, rng.choice([-1, 1]), 1))
    assert read_volume(save_nifti(tmp_path / "a.nii", grid, grid)).grid.matches(grid, 0.1)


@pytest.mark.parametrize("qform_code", [0, 1])
def test_read_volume_keeps_shear_of_tilted_gantry(tmp_path, qform_code):
    sheared = make_sheared_grid(0.7)
    assert read_volume(save_nifti(tmp_path / "a.nii", sheared, sheared, qform_code)).grid.matches(sheared)


@pytest.mark.parametrize("qform_code", [0, 1])
def test_read_volume_orthogonalizes_slight_shear(tmp_path, qform_code):
    grid = read_volume(save_nifti(tmp_path / "a.nii", GRID, make_sheared_grid(0.01), qform_code)).grid
    assert grid.matches(GRID, 0.3) and orthogonalize_grid(grid) is grid


def test_read_volume_of_sheared_header_has_no_side_effect(tmp_path, capfd):
    environment = dict(os.environ)
    read_volume(save_nifti(tmp_path / "a.nii", GRID, make_sheared_grid(0.01), 0))
    assert (capfd.readouterr().err, dict(os.environ)) == ("", environment)


@pytest.mark.parametrize(
    ("layout", "offset", "values", "cause"),
    [("<2h", 252, (0, 0), "left and right"), ("b", 123, (1,), "in metres"), ("<3h", 42, (32000,) * 3, "4096")],
)
def test_read_volume_refuses_unusable_header(tmp_path, layout, offset, values, cause):
    data = bytearray(save_volume(make_scan(), tmp_path / "a.nii").read_bytes())
    struct.pack_into(layout, data, offset, *values)
    (tmp_path / "a.nii").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        read_volume(tmp_path / "a.nii")
