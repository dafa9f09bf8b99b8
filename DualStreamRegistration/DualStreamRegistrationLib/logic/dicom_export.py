"""Exports a result as DICOM objects, with its warped nodes as they are in the scene now."""

import time
import warnings
from dataclasses import replace
from pathlib import Path

from dualstream.atomic_write import STAGING_PREFIX, remove_stale_staging
from dualstream.core.guidance import Side
from dualstream.errors import InputError
from dualstream.io.result_directory import REGISTRATION
from dualstream.workflows.gate import is_export_allowed

from ..protocol.channel import Steps
from ..protocol.messages import CarriedData, ExportReply, ExportTask
from ..scene import dicom_database, mrml
from ..scene.mrml import Node
from ..scene.parent_transforms import list_parents
from ..scene.read_inputs import read_carried, read_volume
from ..scene.request import resolve_path
from ..scene.result import SOURCE_ROLE, Result, get_output_scan
from . import worker_client
from .job import POLL_INTERVAL_SECONDS, Job
from .worker_client import WorkerClient, WorkerError

CLEANUP_TIMEOUT_SECONDS = 3.0


def export_dicom(
    result: Result, folder: str | Path, overwrite: bool = False, *, worker: WorkerClient | None = None
) -> list[Path]:
    """Write the registration, the warped scan and everything carried into ``folder``, and return the paths.

    Whatever DICOM cannot hold whole, such as a contour beyond the last slice, is named in a warning.
    """
    reply = start_export(result, folder, overwrite, worker or worker_client.get_default_worker()).wait_for_result()
    for message in reply.losses:
        warnings.warn(message, stacklevel=2)
    return reply.paths


def validate_export(result: Result) -> None:
    if not is_export_allowed(result.verdict.level, result.usable):
        raise InputError("this registration failed its checks, so nothing is exported unless it is accepted")
    if result.fixed is None or result.moving is None or result.volume is None:
        raise InputError("DICOM export needs both scans and the warped scan, and one of them has been deleted")
    if not dicom_database.get_instance_uids(result.fixed):
        raise InputError("DICOM export needs a fixed scan that was loaded in the DICOM module")


def start_export(
    result: Result, output_directory: str | Path, overwrite: bool, worker: WorkerClient
) -> Job[ExportReply]:
    validate_export(result)
    nodes = [result.transform, result.fixed, result.moving, result.volume, *result.carried]
    return Job(_run_export(result, resolve_path(output_directory), overwrite, worker), nodes)


def _run_export(result: Result, output_directory: Path, overwrite: bool, worker: WorkerClient) -> Steps[ExportReply]:
    fixed_to_moving = mrml.read_transform(result.transform)
    if fixed_to_moving is None or list_parents(result.transform) or list_parents(result.volume):
        raise InputError("the result has been inverted, edited or put under another transform; register again")
    former_parents = [result.former_parent, *list_parents(result.former_parent)] if result.former_parent else []
    carried = []
    for node in result.carried:
        carried.append((yield from _read_warped_copy(node, result, former_parents)))
    task = ExportTask(
        output_directory=output_directory,
        overwrite=overwrite,
        export_failed=result.usable,
        report=result.report,
        fixed=(yield from read_volume(result.fixed, "the fixed scan", list_parents(result.fixed))),
        moving=(yield from read_volume(result.moving, "the moving scan", former_parents)),
        fixed_files=dicom_database.get_files(result.fixed),
        moving_files=dicom_database.get_files(result.moving),
        fixed_to_moving=fixed_to_moving,
        warped=(yield from read_volume(result.volume, "the warped scan", [])).data,
        carried=carried,
    )
    try:
        return (yield from worker.run_task(task))
    except (GeneratorExit, WorkerError):
        _remove_partial_output(output_directory)
        raise


def _remove_partial_output(output_directory: Path) -> None:
    """A killed worker cannot do this, and holds its lock on the output until it has exited."""
    deadline = time.monotonic() + CLEANUP_TIMEOUT_SECONDS
    while any(output_directory.glob(STAGING_PREFIX + "*")) and time.monotonic() < deadline:
        remove_stale_staging(output_directory, REGISTRATION)
        time.sleep(POLL_INTERVAL_SECONDS)


def _read_warped_copy(node: Node, result: Result, former_parents: list[Node]) -> Steps[CarriedData]:
    """Read a copy on the fixed scan in world coordinates, and one on the moving scan in that node's coordinates."""
    side: Side = "moving" if get_output_scan(node) is result.moving else "fixed"
    if side == "moving" and list_parents(node, result.moving) not in ([], former_parents):
        raise InputError("a node that was carried onto the moving scan has been put under another transform")
    item = yield from read_carried(node, side, getattr(result, side), list_parents(node) if side == "fixed" else [])
    source = node.GetNodeReference(SOURCE_ROLE)
    has_source_series = source is not None and node.GetClassName() == mrml.SCALAR_VOLUME
    return replace(item, source_files=dicom_database.get_files(source) if has_source_series else ())
