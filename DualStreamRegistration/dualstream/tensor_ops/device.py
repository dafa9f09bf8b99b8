"""Device selection and mixed precision."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..errors import InputError


@dataclass(frozen=True)
class Device:
    torch: torch.device
    reason: str
    """Why it was selected, for the report."""


def select_cpu(reason: str) -> Device:
    return Device(torch.device("cpu"), f"{reason}; using {torch.get_num_threads()} CPU threads")


def _probe_cuda() -> str | None:
    """Run one convolution on the GPU. Return why that is impossible, or ``None`` if it works."""
    if not torch.cuda.is_available():
        return "no CUDA GPU was found" if torch.version.cuda else "this torch was built without CUDA"
    try:
        ones = torch.ones(1, 1, 3, 3, 3, device="cuda")
        torch.conv3d(ones, ones).item()
    except RuntimeError as error:
        return f"torch could not use the GPU ({str(error).partition('\n')[0]})"
    return None


def select_device(requested_device: str) -> Device:
    """Resolve ``auto``, ``cuda`` or ``cpu``. Only ``auto`` falls back to the CPU if the GPU is unusable."""
    if requested_device == "cpu":
        return select_cpu("the CPU was requested")
    if (failure := _probe_cuda()) is None:
        return Device(torch.device("cuda"), "CUDA was requested" if requested_device == "cuda" else "a GPU was found")
    if requested_device == "cuda":
        raise InputError(f"CUDA was requested, but {failure}; choose 'auto' or 'cpu'", parameter="device")
    return select_cpu(failure)


def upload_array(values: ArrayLike, device: torch.device) -> torch.Tensor:
    """Copy ``values`` to ``device`` as float32, without waiting for its queued work."""
    return torch.from_numpy(np.array(values, np.float32, order="C")).to(device, non_blocking=True)


def use_mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """Return a context for float16 inference on CUDA. Training stays in float32, since its gradients underflow."""
    if device.type == "cuda" and not torch.is_grad_enabled():
        return torch.autocast("cuda", torch.float16)
    return nullcontext()
