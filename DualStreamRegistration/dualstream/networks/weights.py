"""Weights files: safetensors with a format version, a network identifier and the network's architecture."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from ..atomic_write import write_atomically
from ..errors import WeightsError
from .layers import ConvNormBlock

FORMAT_VERSION = 3
LEGACY_IDENTIFIERS = {"AnatomyNet": "organ_unet", "Generator": "generator", "DualStream": "dual_stream"}
"""Formats 1 and 2 store a class name as the identifier."""
LEGACY_NAMES = {
    "down": "downsamplers",
    "encode": "encoder",
    "bottom": "bottleneck",
    "narrow": "projections",
    "decode": "decoder",
    "context": "backbone",
    "detail": "skip",
    "finish": "output_layers",
    "hints": "auxiliary_channel_count",
    "spacings": "spacings_mm",
}
"""Module and argument names of formats 1 and 2, and of format 1 checkpoints."""


def save_network(network: nn.Module, path: Path, training_record: Mapping[str, Any]) -> None:
    """Store `network` in half precision, with `training_record` as JSON metadata."""
    tensors = {
        name: (tensor.half() if tensor.is_floating_point() else tensor).cpu().contiguous()
        for name, tensor in network.state_dict().items()
    }
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "network": str(network.IDENTIFIER),
        "architecture": json.dumps(network.architecture),
        "training": json.dumps(dict(training_record)),
    }
    with write_atomically(path) as partial_path:
        partial_path.write_bytes(save(tensors, metadata))


def migrate_names[Value](values: Mapping[str, Value]) -> dict[str, Value]:
    """Replace the `LEGACY_NAMES` in dotted keys."""
    return {".".join(LEGACY_NAMES.get(part, part) for part in key.split(".")): value for key, value in values.items()}


def migrate_architecture(architecture: dict[str, Any]) -> dict[str, Any]:
    """Convert the constructor arguments of formats 1 and 2."""
    if architecture.pop("guided", False):
        architecture |= {"hints": 14, "spacings": [10.0] * 3}
    return migrate_names(architecture | ({"is_residual": True} if architecture.get("hints") == 17 else {}))


def _read_file(path: Path) -> tuple[dict[str, str], dict[str, Tensor]]:
    if not path.is_file():
        raise WeightsError("this weights file is missing; reinstall, or name a directory that holds it", path=path)
    try:
        with safe_open(str(path), "pt") as file:
            return file.metadata() or {}, {name: file.get_tensor(name) for name in list(file.keys())}
    except (SafetensorError, OSError) as error:
        raise WeightsError("this weights file is truncated or damaged; copy it again", path=path) from error


def read_network[Network: nn.Module](network_class: type[Network], path: Path) -> Network:
    """Build the network that a file describes, on the CPU. Any mismatch is a `WeightsError`."""
    metadata, tensors = _read_file(path)
    identifier, expected = metadata.get("network", "another program"), getattr(network_class, "IDENTIFIER")  # noqa: B009
    if (identifier := LEGACY_IDENTIFIERS.get(identifier, identifier)) != expected:
        raise WeightsError(f"holds weights for {identifier}, not {expected}", path=path)
    if (version := metadata.get("format_version")) not in ("1", "2", str(FORMAT_VERSION)):
        message = f"has weights format {version}, and this release reads up to {FORMAT_VERSION}"
        raise WeightsError(f"{message}; upgrade DualStreamRegistration", path=path)
    try:
        architecture = dict(json.loads(metadata["architecture"]))
        if version != str(FORMAT_VERSION):
            architecture, tensors = migrate_architecture(architecture), migrate_names(tensors)
        with torch.random.fork_rng(devices=[]):
            network = network_class(**architecture)
        network.load_state_dict(tensors)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise WeightsError("the weights do not match the architecture that the file states", path=path) from error
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise WeightsError("some weights are not finite; train again or copy the file again", path=path)
    return network


def load_network[Network: nn.Module](network_class: type[Network], path: Path) -> Network:
    """`read_network`, frozen and with its batch normalisation fused, for inference."""
    network = read_network(network_class, path).eval().requires_grad_(False)
    for block in [module for module in network.modules() if isinstance(module, ConvNormBlock)]:
        block.fuse_normalization()
    return network
