"""Finds the weights files and loads each network on first use."""

import hashlib
import logging
from functools import cached_property
from pathlib import Path

import torch
from torch import nn

from ..errors import WeightsError
from ..resources import find_resource
from .cyclegan import Generator
from .dual_stream import DualStream
from .organ_unet import OrganUNet
from .weights import load_network

NETWORKS = ("anatomy", "translation", "streams", "paper")


def find_weights_paths(directory: Path | None) -> dict[str, Path]:
    """Return each network's file: the one in ``directory`` if it is there, or else the shipped one."""
    shipped = {name: find_resource("model_weights") / f"{name}.safetensors" for name in NETWORKS}
    if directory is None:
        return shipped
    found = {path.stem: path for path in Path(directory).glob("[!.]*.safetensors")}
    expected = ", ".join(path.name for path in shipped.values())
    if not found:
        raise WeightsError(f"holds none of the weights files {expected}", path=directory)
    if unknown := sorted(found.keys() - shipped.keys()):
        raise WeightsError(f"this is not one of {expected}; rename or remove it", path=found[unknown[0]])
    return shipped | found


class ModelStore:
    """The networks on one ``device``. Files in the directory ``weights`` replace the shipped ones."""

    def __init__(self, weights: Path | None, device: torch.device) -> None:
        self.device, self.weights = device, weights
        self.paths = find_weights_paths(weights)
        self.key = device, [(path, path.stat().st_mtime_ns) for path in self.paths.values() if path.exists()]
        """Equal for stores that would load the same networks onto the same device."""
        self._checksums: dict[str, str] = {}

    def _load[Network: nn.Module](self, cls: type[Network], name: str, layout: torch.memory_format) -> Network:
        network = load_network(cls, self.paths[name])
        self._checksums[name] = hashlib.sha256(self.paths[name].read_bytes()).hexdigest()
        for file_name in self.list_fallback_files([name]):
            logging.getLogger(__name__).warning("The weights directory has no %s; using the shipped file", file_name)
        return network.to(self.device, memory_format=layout)  # type: ignore[call-overload]

    def get_checksums(self, names: list[str]) -> dict[str, str]:
        """Return the SHA-256 of each loaded network among ``names``, by file name."""
        return {self.paths[name].name: self._checksums[name] for name in names if name in self._checksums}

    def list_fallback_files(self, names: list[str]) -> list[str]:
        """Return the file names of the networks among ``names`` that the user's directory lacks."""
        paths = [self.paths[name] for name in names]
        return [path.name for path in paths if self.weights is not None and path.parent != Path(self.weights)]

    @cached_property
    def anatomy(self) -> OrganUNet:
        return self._load(OrganUNet, "anatomy", torch.channels_last_3d)

    @cached_property
    def translation(self) -> Generator:
        return self._load(Generator, "translation", torch.channels_last)

    @cached_property
    def streams(self) -> DualStream:
        return self._load(DualStream, "streams", torch.channels_last_3d)

    @cached_property
    def paper(self) -> DualStream:
        return self._load(DualStream, "paper", torch.channels_last_3d)
