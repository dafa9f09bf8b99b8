from dataclasses import replace

import numpy as np
import pytest
import torch

from dualstream.registration.preprocessing.scan import orient_image, preprocess_scan
from dualstream.tensor_ops.image import TensorImage
from support.perturbations import make_procedure_ct, make_roll
from support.tensor_factories import CPU, make_ramp


def sample_mask(mask, scan, points):
    return TensorImage(mask, scan.grid).sample_points(torch.tensor(points).float(), "zeros")[0].tolist()


def test_orient_image_moves_no_voxel(oblique_grid):
    image = orient_image(make_ramp(oblique_grid.apply_affine(make_roll(120))))
    assert np.diag(image.grid.direction).min() > 0.3 and torch.allclose(
        image.data, make_ramp(image.grid).data, atol=1e-3
    )


@pytest.mark.parametrize("modality", ["ct", None])
def test_preprocess_scan_removes_hounsfield_offset(coarse_phantom, modality):
    ct = coarse_phantom.ct
    scan = preprocess_scan(replace(ct, voxels=ct.voxels + 1024, modality=modality), CPU)
    assert scan.modality == "ct" and torch.equal(scan.image, preprocess_scan(ct, CPU).image)


def test_preprocess_scan_excludes_couch_from_body(coarse_phantom):
    ct = coarse_phantom.ct
    voxels = ct.voxels.copy()
    voxels[:, -2] = 200
    assert preprocess_scan(replace(ct, voxels=voxels), CPU).body_volume == pytest.approx(
        preprocess_scan(ct, CPU).body_volume, rel=0.01
    )


def test_preprocess_scan_finds_tilted_slab_in_padding(coarse_phantom):
    mr, normal = coarse_phantom.mr, np.array([0, 0.26, 0.966])
    is_inside = np.abs((mr.grid.points() - mr.grid.centre) @ normal) < 50
    scan = preprocess_scan(replace(mr, voxels=mr.voxels * is_inside), CPU)
    assert sample_mask(scan.fov_mask, scan, mr.grid.centre + np.outer([-60, 0, 60], normal)) == pytest.approx([0, 1, 0])


def test_preprocess_scan_finds_reconstruction_circle(coarse_phantom):
    centre = coarse_phantom.ct.grid.centre
    scan = preprocess_scan(make_procedure_ct(coarse_phantom.ct, centre), CPU)
    assert sample_mask(scan.fov_mask, scan, centre + np.outer([55, 85], [1, 1, 0])) == pytest.approx([1, 0])
