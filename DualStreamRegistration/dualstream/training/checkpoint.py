"""Checkpoints. They and the previews lie beside the weights directory, so that sharing it shares no scans."""

import pickle
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch

from ..atomic_write import write_atomically
from ..errors import InputError
from ..networks.weights import migrate_names

FORMAT_VERSION = 2
Checkpoint = dict[str, Any]
"""Holds ``options``, ``step``, ``seconds``, ``networks`` (a state dictionary) and ``optimisers`` (a list of them)."""


def get_checkpoint_directory(weights_directory: Path) -> Path:
    resolved = weights_directory.resolve()
    return resolved.with_name(f"{resolved.name}.training")


def write_checkpoint(checkpoint: Checkpoint, weights_directory: Path, name: str) -> None:
    directory = get_checkpoint_directory(weights_directory)
    directory.mkdir(parents=True, exist_ok=True)
    with write_atomically(directory / f"{name}.checkpoint") as partial_path:
        torch.save(checkpoint | {"options": checkpoint["options"] | {"format_version": FORMAT_VERSION}}, partial_path)


def read_checkpoint(weights_directory: Path, name: str) -> Checkpoint | None:
    """Return the checkpoint of network `name`, migrated to the current format, or ``None`` for a new training."""
    path = get_checkpoint_directory(weights_directory) / f"{name}.checkpoint"
    if not path.exists() and (weights_directory / path.name).exists():
        # Format 1 stored the checkpoint and the preview, which hold slices of the scans, among the weights.
        path.parent.mkdir(exist_ok=True)
        for old_path in (weights_directory / f"{name}.png", weights_directory / path.name):
            if old_path.exists():
                old_path.rename(path.with_name(old_path.name))
    if not path.exists():
        if (weights_path := weights_directory / f"{name}.safetensors").exists():
            raise InputError("exists and has no checkpoint to resume; train into another directory", path=weights_path)
        return None
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = checkpoint["options"].pop("format_version")
    except (RuntimeError, OSError, EOFError, KeyError, pickle.UnpicklingError) as error:
        raise InputError("this checkpoint is damaged; train into another directory", path=path) from error
    if version > FORMAT_VERSION:
        raise InputError(f"this checkpoint has format {version}; upgrade DualStreamRegistration", path=path)
    return _migrate_format_1(checkpoint, name) if version == 1 else checkpoint


def _migrate_format_1(checkpoint: Checkpoint, name: str) -> Checkpoint:
    """Add the options that format 1 implied, rename modules, and drop the Cycle-GAN's history of fakes."""
    options = checkpoint["options"]
    if name == "anatomy":
        kernels = [values for key, values in checkpoint["networks"].items() if fnmatch(key, "down.*.0.weight")]
        options |= {"widths": [len(kernel) for kernel in kernels], "has_tissues": False}
    elif name == "translation":
        options |= {"style_count": 1, "discriminator_width": options["width"]}
    elif name == "paper":
        options |= {"spacings_mm": [8.0]}
    else:
        count = options.pop("hints", 14)
        spacings_mm = [14.0, 10.0, 7.0] if count == 17 else [10.0] * 3
        options |= {"auxiliary_channel_count": count, "spacings_mm": spacings_mm}
        options |= {"is_layered": False, "is_residual": count == 17}
    networks = {key: value for key, value in checkpoint["networks"].items() if not key.endswith((".fakes", ".count"))}
    return checkpoint | {"networks": migrate_names(networks)}
