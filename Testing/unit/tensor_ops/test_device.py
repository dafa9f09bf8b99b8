import pytest
import torch

from dualstream.errors import InputError
from dualstream.tensor_ops.device import select_device, use_mixed_precision
from support.fake_cuda import FAKE_DEVICE


@pytest.fixture
def broken_gpu(fake_cuda, monkeypatch):
    def fail(*_):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with TORCH_USE_CUDA_DSA")

    monkeypatch.setattr(torch, "conv3d", fail)


def test_select_device_rejects_cuda_without_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="CUDA was requested"):
        select_device("cuda")


def test_select_device_auto_falls_back_after_failed_probe(broken_gpu):
    device = select_device("auto")
    assert device.torch.type == "cpu" and "no kernel image is available)" in device.reason


def test_select_device_cuda_raises_after_failed_probe(broken_gpu):
    with pytest.raises(InputError, match="no kernel image"):
        select_device("cuda")


@pytest.mark.parametrize("is_training", [False, True])
def test_use_mixed_precision_only_for_inference(fake_cuda, is_training):
    with torch.set_grad_enabled(is_training), use_mixed_precision(FAKE_DEVICE):
        assert torch.is_autocast_enabled() != is_training
