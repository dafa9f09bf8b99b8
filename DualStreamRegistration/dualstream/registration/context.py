"""State that outlives one registration. Its caller owns it."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from ..core.volume import Volume
from ..networks.model_store import ModelStore
from .scan_pair import ScanPair


def _compute_cache_key(volumes: Sequence[Volume]) -> object:
    return [
        (v.modality, v.grid.shape, v.grid.index_to_world.tobytes(), zlib.crc32(np.ascontiguousarray(v.voxels).data))
        for v in volumes
    ]


class RegistrationContext:
    """Keeps the networks loaded and, if ``cache_scans``, the last preprocessed pair, which a correction reuses."""

    def __init__(self, cache_scans: bool = True) -> None:
        self.cache_scans = cache_scans
        self._models: ModelStore | None = None
        self._cached: tuple[object, ScanPair] | None = None

    def get_models(self, weights: Path | None, device: torch.device) -> ModelStore:
        """Return the loaded networks, or a new store if the device or a weights file has changed."""
        models = ModelStore(weights, device)
        if self._models is None or self._models.key != models.key:
            self._models, self._cached = models, None
        return self._models

    def cache_pair(self, volumes: Sequence[Volume], pair: ScanPair) -> None:
        if self.cache_scans:
            self._cached = _compute_cache_key(volumes), pair

    def get_cached_pair(self, volumes: Sequence[Volume]) -> ScanPair | None:
        """Return the pair that was cached for volumes equal to ``volumes``, if there is one."""
        return self._cached[1] if self._cached and self._cached[0] == _compute_cache_key(volumes) else None

    def release_memory(self) -> None:
        """Drop the cached pair and return unused GPU memory to the driver. The networks stay loaded."""
        self._cached = None
        if torch.cuda.is_initialized():
            with suppress(RuntimeError):  # After a sticky CUDA error, every CUDA call raises.
                torch.cuda.empty_cache()
