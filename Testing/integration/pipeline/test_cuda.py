"""The CUDA path, as far as a fake device can check it: every tensor must be on the right device."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from dualstream.core.guidance import Guidance, Region
from dualstream.errors import DualStreamError
from dualstream.registration import pipeline
from dualstream.registration.context import RegistrationContext
from dualstream.registration.pipeline import register_volumes
from dualstream.settings import Settings
from support import perturbations


def test_registration_and_correction_run_on_gpu(coarse_phantom, coarse_registration, fake_cuda):
    phantom, context = coarse_phantom, RegistrationContext()
    first = register_volumes(phantom.mr, phantom.ct, context=context)
    ct, mr = (replace(labels, voxels=labels.voxels == 2) for labels in (phantom.ct_labels, phantom.mr_labels))
    guidance = Guidance(
        previous=first.moving_to_fixed,
        landmarks=(phantom.ct_points[:2], phantom.mr_points[:2]),
        contours=((ct, mr),),
        rigid=(Region(ct, "fixed"),),
        ignore=(Region(mr, "moving"),),
        focus=(Region(replace(ct, voxels=phantom.ct_labels.voxels > 0), "fixed"),),
        target_organ="liver",
    )
    second = register_volumes(phantom.ct, phantom.mr, guidance=guidance, context=context)
    assert first.report["device"]["name"] == second.report["device"]["name"] == "cuda"
    assert np.abs(first.rigid_matrix - coarse_registration.rigid_matrix).max() < 0.1


def test_pose_search_runs_on_gpu(coarse_phantom, fake_cuda):
    ct = perturbations.transform_header(coarse_phantom.ct, perturbations.make_roll(90))
    assert register_volumes(coarse_phantom.mr, ct, Settings("rigid")).report["device"]["name"] == "cuda"


@pytest.fixture
def register_with_gpu_error(coarse_phantom, fake_cuda, monkeypatch):
    """Register with a pipeline that raises ``error`` on the GPU, and returns its device on the CPU."""

    def run_registration(error, device):
        def run(registration):
            if registration.device.torch.type == "cuda":
                raise error
            return registration.device

        monkeypatch.setattr(pipeline._Registration, "run", run)
        return register_volumes(coarse_phantom.mr, coarse_phantom.ct, Settings(device=device))

    return run_registration


def test_out_of_memory_falls_back_for_auto(register_with_gpu_error):
    assert register_with_gpu_error(torch.cuda.OutOfMemoryError(), "auto").reason.startswith("the GPU ran out of memory")


def test_out_of_memory_raises_for_cuda(register_with_gpu_error):
    with pytest.raises(DualStreamError, match="out of memory"):
        register_with_gpu_error(torch.cuda.OutOfMemoryError(), "cuda")


def test_other_runtime_error_propagates(register_with_gpu_error):
    with pytest.raises(RuntimeError, match="not finite"):
        register_with_gpu_error(RuntimeError("not finite"), "auto")
