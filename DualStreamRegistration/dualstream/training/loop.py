"""The training loop that all networks share: budget, learning-rate schedule, progress and saving."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from ..errors import DualStreamError, InputError
from ..networks.weights import save_network
from .checkpoint import get_checkpoint_directory, read_checkpoint, write_checkpoint
from .config import Budget

SAVE_INTERVAL_SECONDS = 60.0
WARMUP_STEP_COUNT = 30
DECAY_FRACTION = 0.6
"""The learning rate falls linearly over this last fraction of the budget."""
Options = dict[str, Any]
"""Settings that a resumed run must share with its checkpoint."""


class Trainer(ABC):
    """The networks, data and losses of one training."""

    BATCH_SIZES: ClassVar[dict[str, int]]
    """The default batch size for each device type."""
    inference_network: nn.Module
    """The network that is written to the weights file."""
    networks: nn.Module
    """Everything that has parameters, including `inference_network`."""
    optimizers: list[torch.optim.Optimizer]
    preview_rows: list[list[Tensor]]
    """Slices ``(j, i)`` of the last step, with values from 0 to 1."""

    @abstractmethod
    def run_step(self, rng: np.random.Generator, batch_size: int, progress: float) -> dict[str, Tensor]:
        """Update the parameters once and return scalars to log. `progress` runs from 0 to 1."""


def use_bfloat16(device: torch.device) -> AbstractContextManager[object]:
    """Autocast on GPUs with native bfloat16. Elsewhere it is emulated, which is slower than float32."""
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8:
        return torch.autocast("cuda", torch.bfloat16)
    return nullcontext()


def step_optimizers(loss: Tensor, optimizers: list[torch.optim.Optimizer]) -> None:
    for optimizer in optimizers:
        optimizer.zero_grad()
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()


def train_network(
    name: str,
    make_trainer: Callable[[Options], Trainer],
    default_options: Options,
    requested_options: Options,
    budget: Budget,
    weights_directory: Path,
    write_preview: Callable[[np.ndarray, Path], None],
) -> Path:
    """Train until `budget` is used, resuming from the checkpoint if there is one, and return the weights file.

    Args:
        name: The stem of the weights file, the checkpoint and the preview.
        make_trainer: Builds the trainer from the options in effect.
        default_options: Apply to a new training; a resumed one takes its checkpoint's instead.
        requested_options: Must agree with the checkpoint's.
        write_preview: Writes a uint8 image to a path.
    """
    checkpoint = read_checkpoint(weights_directory, name)
    options = checkpoint["options"] if checkpoint else {"seed": 0} | default_options | requested_options
    for key, value in requested_options.items():
        if options[key] != value:
            message = f"the checkpoint was trained with {key} {options[key]}, not {value}"
            raise InputError(f"{message}; repeat that setting or use another directory", path=weights_directory)
    torch.manual_seed(options["seed"])
    trainer = make_trainer(options)
    base_rates = [optimizer.param_groups[0]["lr"] for optimizer in trainer.optimizers]
    step, seconds = 0, 0.0
    if checkpoint:
        step, seconds = checkpoint["step"], checkpoint["seconds"]
        trainer.networks.load_state_dict(checkpoint["networks"])
        for optimizer, state in zip(trainer.optimizers, checkpoint["optimisers"], strict=True):
            optimizer.load_state_dict(state)
    device = next(trainer.networks.parameters()).device
    batch_size = budget.batch_size or trainer.BATCH_SIZES[device.type]
    if device.type == "cuda":
        # From here on the shapes repeat, so timing a few of cuDNN's kernels for each pays.
        torch.backends.cudnn.benchmark, torch.backends.cudnn.benchmark_limit = True, 4
    weights_path = weights_directory / f"{name}.safetensors"

    def save() -> None:
        if not all(parameter.isfinite().all() for parameter in trainer.networks.parameters()):
            raise DualStreamError(f"training diverged by step {step}; the last finite checkpoint is kept")
        states = {"networks": trainer.networks.state_dict(), "optimisers": [o.state_dict() for o in trainer.optimizers]}
        write_checkpoint({"options": options, "step": step, "seconds": seconds} | states, weights_directory, name)
        weights_directory.mkdir(parents=True, exist_ok=True)
        cost = {"steps": step, "batch_size": batch_size, "minutes": round(seconds / 60, 1), "device": device.type}
        save_network(trainer.inference_network, weights_path, options | cost)

    start_time, saved_seconds = time.monotonic() - seconds, seconds
    running_means: dict[str, Tensor] = {}
    progress = min(budget.get_progress(step, seconds), 1)
    bar_format = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with tqdm(desc=name, total=1.0, initial=progress, bar_format=bar_format) as progress_bar:
        while progress < 1:
            factor = min((step + 1) / WARMUP_STEP_COUNT, 1, (1 - progress) / DECAY_FRACTION + 0.01)
            for optimizer, rate in zip(trainer.optimizers, base_rates, strict=True):
                optimizer.param_groups[0]["lr"] = rate * factor
            # Seeding by step makes a resumed run draw the same samples as an uninterrupted one.
            rng = np.random.default_rng([options["seed"], step])
            torch.manual_seed(int(rng.integers(2**62)))
            for key, value in trainer.run_step(rng, batch_size, progress).items():
                running_means[key] = running_means.get(key, value.detach()).lerp(value.detach(), 0.02)
            step, seconds = step + 1, time.monotonic() - start_time
            progress = min(budget.get_progress(step, seconds), 1)
            if step % 20 == 0 or progress == 1:
                progress_bar.set_postfix({"step": step} | {k: f"{v:.3f}" for k, v in running_means.items()}, False)
                progress_bar.update(progress - progress_bar.n)
            if seconds - saved_seconds >= SAVE_INTERVAL_SECONDS or progress == 1:
                save()
                saved_seconds = seconds
                preview = torch.cat([torch.cat(row, 1) for row in trainer.preview_rows]).detach().float().clamp(0, 1)
                preview_path = get_checkpoint_directory(weights_directory) / f"{name}.png"
                write_preview((255 * preview).byte().cpu().numpy(), preview_path)
    if not weights_path.exists():
        save()
    return weights_path
