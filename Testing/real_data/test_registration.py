"""Registration of real scans, clean and as they reach a clinic."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from dualstream import Grid, read_volume
from dualstream.core.affine import apply_matrix, make_rotation
from dualstream.core.modality import guess_modality
from dualstream.quality.metrics import compute_tre
from dualstream.registration.pipeline import register_volumes
from dualstream.resampling.volumes import resample_volume, sample_volume
from dualstream.settings import Settings
from support import perturbations


@pytest.fixture(scope="module")
def register(registration_context):
    return partial(register_volumes, context=registration_context)


@pytest.fixture(scope="module")
def simulated(data):
    """The MR, the CT, and the true points in each."""
    directory = data / "dev" / "volumes"
    points = [np.loadtxt(directory / f"sim13_{name}_points.csv", delimiter=",", skiprows=1) for name in ("mr", "ct")]
    return read_volume(directory / "sim13_mr.nii.gz"), read_volume(directory / "ct13.nii.gz"), *points


def test_rolled_ct_is_registered_and_good(register, simulated):
    mr, ct, points, targets = simulated
    roll = perturbations.make_roll(110)
    result = register(mr, perturbations.transform_header(ct, roll))
    assert compute_tre(result.fixed_to_moving, points, apply_matrix(roll, targets)).mean() < 1.5
    assert result.verdict.level == "good"


def test_short_ct_recovers_sliding_wall(register, data):
    directory = data / "dev" / "volumes"
    points, targets = (
        np.loadtxt(directory / f"sliding21_{name}_points.csv", delimiter=",", skiprows=1) for name in ("mr", "ct")
    )
    (viscera_targets, wall_targets), wall_points = np.split(targets, 2), np.split(points, 2)[1]
    ct = perturbations.make_procedure_ct(read_volume(directory / "ct21.nii.gz"), np.median(viscera_targets, 0))
    result = register(read_volume(directory / "sliding21_mr.nii.gz"), ct)
    is_shown = sample_volume(ct, wall_targets) > ct.voxels.min()
    assert compute_tre(result.fixed_to_moving, wall_points[is_shown], wall_targets[is_shown]).mean() < 3


def test_coronal_mr_is_registered(register, simulated):
    mr, ct, points, targets = simulated
    coronal = resample_volume(
        mr, Grid.from_bounding_points(mr.grid.get_corners(), (1.8, 1.8, 5), -2, make_rotation(0, 90))
    )
    assert compute_tre(register(coronal, ct).fixed_to_moving, points, targets).mean() < 2


def test_different_body_parts_fail(register, data, simulated):
    assert register(read_volume(data / "dev/volumes/sts10_mr.nii.gz"), simulated[1]).verdict.level == "failed"


@pytest.mark.parametrize(("ct", "expected"), [("sts28_ct", "good"), ("sts40_ct", "failed")])
def test_verdict_of_thigh(register, data, ct, expected):
    scans = (read_volume(data / f"train/limbs/{name}.nii.gz") for name in ("sts28_mr", ct))
    assert register(*scans).verdict.level == expected


def test_resected_liver_is_named(register, data):
    verdict = register(*(read_volume(data / f"extra/same_patient/{name}.nii.gz") for name in ("mr", "ct"))).verdict
    assert verdict.level == "check" and any("The liver measures" in reason for reason in verdict.reasons)


def test_ct_with_offset_is_aligned(register, data):
    directory = data / "inputs" / "ct_offset_1024"
    mr, ct = (read_volume(directory / f"{name}.nii.gz") for name in ("mr", "ct"))
    points = (np.loadtxt(directory / f"{name}_points.csv", delimiter=",", skiprows=1) for name in ("mr", "ct"))
    result = register(mr, replace(ct, modality="ct"), Settings())
    assert compute_tre(result.fixed_to_moving, *points).mean() < 1.6


def test_guess_modality_of_limbs(data):
    paths = sorted((data / "train" / "limbs").glob("*.nii.gz"))
    assert [guess_modality(read_volume(path).voxels) for path in paths] == [path.name[6:8] for path in paths]
