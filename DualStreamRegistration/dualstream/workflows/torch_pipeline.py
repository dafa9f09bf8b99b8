"""The real pipeline. This is the only module of the workflows that imports torch, and it does so on first use."""

from __future__ import annotations

import threading
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..core.guidance import Guidance
    from ..core.result import ProgressCallback, RegistrationResult
    from ..core.volume import Volume
    from ..registration.context import RegistrationContext
    from ..settings import Settings


class TorchPipeline:
    """Runs one registration at a time and keeps the networks loaded between them.

    Args:
        keep_last_pair: Also keep the last preprocessed scans, which makes a correction faster.
    """

    def __init__(self, keep_last_pair: bool = False) -> None:
        self._keep_last_pair = keep_last_pair
        self._context: RegistrationContext | None = None
        self._lock = threading.RLock()

    def __call__(
        self,
        fixed: Volume,
        moving: Volume,
        settings: Settings,
        guidance: Guidance,
        progress: ProgressCallback | None = None,
    ) -> RegistrationResult:
        with self._lock:
            from ..registration.pipeline import register_volumes

            return register_volumes(fixed, moving, settings, guidance, progress, self._get_context())

    def warm_up(self, settings: Settings) -> None:
        """Load the networks of ``settings`` onto their device."""
        with self._lock:
            from ..registration.pipeline import warm_up

            warm_up(settings, self._get_context())

    def start_import(self) -> None:
        """Start importing torch in a background thread, while the caller reads its inputs."""
        threading.Thread(target=self._import_pipeline).start()

    def release_memory(self) -> None:
        with self._lock:
            if self._context:
                self._context.release_memory()

    def _get_context(self) -> RegistrationContext:
        from ..registration.context import RegistrationContext

        self._context = self._context or RegistrationContext(cache_scans=self._keep_last_pair)
        return self._context

    def _import_pipeline(self) -> None:
        # The first registration repeats a failed import, and raises its error.
        with self._lock, suppress(Exception):
            from ..registration import pipeline  # noqa: F401


@cache
def get_shared_pipeline() -> TorchPipeline:
    """Return this process's pipeline. It holds networks, and never scans."""
    return TorchPipeline()
