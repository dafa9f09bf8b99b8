"""The one registration workflow: request, validated inputs, pipeline, result."""

from collections.abc import Callable
from pathlib import Path

from ..core.guidance import Guidance
from ..core.result import ProgressCallback, RegistrationResult
from ..core.volume import Volume
from ..io.result_directory import stage_result
from ..settings import Settings
from .computed_result import ComputedResult, SaveOptions
from .inputs import RegistrationInputs, read_inputs
from .request import RegistrationRequest

type Pipeline = Callable[[Volume, Volume, Settings, Guidance, ProgressCallback | None], RegistrationResult]


def run_registration(
    request: RegistrationRequest | RegistrationInputs, pipeline: Pipeline, progress: ProgressCallback | None = None
) -> ComputedResult:
    """Validate the inputs and register them. Nothing is written."""
    inputs = read_inputs(request) if isinstance(request, RegistrationRequest) else request
    return ComputedResult(inputs, pipeline(inputs.fixed, inputs.moving, inputs.settings, inputs.guidance, progress))


def register_to_directory(
    request: RegistrationRequest,
    pipeline: Pipeline,
    output_directory: Path,
    overwrite: bool = False,
    options: SaveOptions | None = None,
    progress: ProgressCallback | None = None,
) -> ComputedResult:
    """Register and save. ``output_directory`` is validated and locked first, so that no finished run is discarded."""
    with stage_result(output_directory, overwrite, request.input_paths) as staging_directory:
        result = run_registration(request, pipeline, progress)
        result.write_files(staging_directory, options or SaveOptions())
    return result
