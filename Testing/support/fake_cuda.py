"""A fake CUDA device. It computes on the CPU, and rejects what torch rejects between a GPU and the host."""

from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

FAKE_DEVICE = torch.device("cuda", 0)
CROSS_DEVICE_FUNCTIONS = {"copy_", "_has_compatible_shallow_copy_type", "expand_as", "view_as"}


def is_on_gpu(value):
    return isinstance(value, Tensor) and getattr(value, "is_on_fake_gpu", False)


def get_device_type(value):
    is_device = isinstance(value, torch.device) or (isinstance(value, str) and value.startswith(("cuda", "cpu")))
    return torch.device(value).type if is_device else None


def mark_on_gpu(value):
    if isinstance(value, Tensor):
        value.is_on_fake_gpu = True
    elif isinstance(value, (tuple, list)):
        for item in value:
            mark_on_gpu(item)
    return value


class FakeCudaMode(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        if func is torch.device or name == "_parse_to":
            return func(*args, **kwargs)
        if name == "__get__" and is_on_gpu(args[0]):
            value, attribute = func(*args), func.__self__.__name__
            return {"device": FAKE_DEVICE, "is_cuda": True}.get(attribute, mark_on_gpu(value))
        if name == "__set__":
            args[0].is_on_fake_gpu = is_on_gpu(args[1] if func.__self__.__name__ == "data" else args[0])
            return func(*args)
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        requested_type = "cpu" if name == "cpu" else next(filter(None, map(get_device_type, leaves)), None)
        if name in ("to", "type_as") and len(tensors) == 2:
            requested_type = "cuda" if is_on_gpu(tensors[1]) else "cpu"
        if requested_type:
            args, kwargs = tree_map(lambda leaf: "cpu" if get_device_type(leaf) else leaf, (args, kwargs))
            result = func(*args, **kwargs)
            if tensors and result is tensors[0] and is_on_gpu(result) != (requested_type == "cuda"):
                result = result.clone()
            return mark_on_gpu(result) if requested_type == "cuda" else result
        if not any(map(is_on_gpu, tensors)):
            return func(*args, **kwargs)
        assert name not in ("numpy", "__array__"), "a GPU tensor was read as an array"
        if name in ("__getitem__", "__setitem__"):
            assert is_on_gpu(args[0]), "a host tensor was indexed or filled with a GPU tensor"
        elif name not in CROSS_DEVICE_FUNCTIONS:
            assert all(is_on_gpu(t) or t.ndim == 0 for t in tensors), f"{name} received GPU and host tensors"
        result = func(*args, **kwargs)
        return result if name in CROSS_DEVICE_FUNCTIONS and not is_on_gpu(args[0]) else mark_on_gpu(result)


@contextmanager
def install_fake_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    # Optimizers ask the accelerator whether a graph is being captured, which needs a driver.
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.optim.Optimizer, "_accelerator_graph_capture_health_check", lambda _: None, raising=False)
    with FakeCudaMode():
        yield
