from dataclasses import replace

import pytest
import torch

from dualstream.registration.context import RegistrationContext


@pytest.fixture
def volumes(coarse_phantom):
    return coarse_phantom.mr, coarse_phantom.ct


@pytest.mark.parametrize(("cache_scans", "expected"), [(True, "pair"), (False, None)])
def test_get_cached_pair_of_equal_volumes(volumes, cache_scans, expected):
    context = RegistrationContext(cache_scans)
    context.cache_pair(volumes, "pair")
    assert context.get_cached_pair([replace(volume, voxels=volume.voxels.copy()) for volume in volumes]) == expected


def test_get_cached_pair_rejects_other_voxels(volumes):
    context = RegistrationContext()
    context.cache_pair(volumes, "pair")
    assert context.get_cached_pair([volumes[0], replace(volumes[1], voxels=volumes[1].voxels + 1)]) is None


def test_release_memory_survives_sticky_cuda_error(volumes, monkeypatch):
    def fail():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "empty_cache", fail)
    context = RegistrationContext()
    context.cache_pair(volumes, "pair")
    context.release_memory()
    assert context.get_cached_pair(volumes) is None
