"""What several handlers derive from their parsed options."""

import argparse

from ..io.case_list import read_cases
from ..settings import Settings
from ..workflows.cohort.case_task import CaseTask
from ..workflows.computed_result import SaveOptions
from ..workflows.register import Pipeline
from ..workflows.request import RegistrationRequest
from ..workflows.torch_pipeline import get_shared_pipeline
from .options import select_fields


def make_settings(arguments: argparse.Namespace) -> Settings:
    return Settings(arguments.preset, arguments.device, arguments.weights and arguments.weights.absolute())


def make_save_options(arguments: argparse.Namespace) -> SaveOptions:
    return SaveOptions(dicom=not getattr(arguments, "no_dicom", False), **select_fields(arguments, SaveOptions))


def start_pipeline(arguments: argparse.Namespace) -> Pipeline:
    """Return the injected pipeline, or else the real one, which starts to load while the inputs are read."""
    if arguments.pipeline:
        return arguments.pipeline
    get_shared_pipeline().start_import()
    return get_shared_pipeline()


def read_tasks(arguments: argparse.Namespace) -> list[CaseTask]:
    cases, unused_headings = read_cases(arguments.cases)
    if unused_headings:
        print(f"Columns not used: {', '.join(unused_headings)}")
    request_options = select_fields(arguments, RegistrationRequest)
    if "tolerances" in request_options:
        request_options["tolerances"] = arguments.tolerances.absolute()
    shared = (make_settings(arguments), request_options, make_save_options(arguments), arguments.overwrite)
    return [CaseTask(case, arguments.out.absolute(), *shared) for case in cases]
