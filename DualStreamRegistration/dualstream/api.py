"""The Python interface."""

from pathlib import Path
from typing import Any

from .core.result import ProgressCallback
from .settings import Settings
from .workflows.computed_result import ComputedResult
from .workflows.register import Pipeline, run_registration
from .workflows.request import RegistrationRequest
from .workflows.sources import PathSource, VolumeSource
from .workflows.torch_pipeline import get_shared_pipeline


def register(
    fixed: VolumeSource,
    moving: VolumeSource,
    *,
    preset: str = Settings.preset,
    device: str = Settings.device,
    weights: PathSource | None = None,
    progress: ProgressCallback | None = None,
    pipeline: Pipeline | None = None,
    **inputs: Any,
) -> ComputedResult:
    """Register ``moving`` to ``fixed``. Nothing is written until the result's ``save`` is called.

    Args:
        fixed: A file, a DICOM directory, a `Volume`, or a SimpleITK or nibabel image.
        moving: The scan that is warped onto ``fixed``, in any of the same forms.
        preset: ``accurate``, ``fast``, ``paper`` or ``rigid``.
        device: ``auto``, ``cuda`` or ``cpu``.
        weights: A directory from ``dualstream train``.
        progress: Called with each stage's name and the fraction of the run that is complete.
        pipeline: Replaces the registration itself, for tests.
        **inputs: The other fields of `RegistrationRequest`, named like the options of ``dualstream register``.

    Raises:
        InputError: For bad input. A poor registration does not raise, so read the result's ``verdict``.
    """
    settings = Settings(preset, device, None if weights is None else Path(weights))
    return run_registration(
        RegistrationRequest(fixed, moving, settings, **inputs), pipeline or get_shared_pipeline(), progress
    )
