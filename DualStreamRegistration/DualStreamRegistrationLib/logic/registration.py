"""Registers two volume nodes."""

from collections.abc import Callable
from typing import Any

from ..protocol.channel import Steps
from ..scene.mrml import Node
from ..scene.read_inputs import read_task
from ..scene.request import Request
from ..scene.result import Result
from ..scene.write_outputs import CarriedNode, write_outputs
from . import worker_client
from .dependencies import validate_requirements
from .job import Job, Progress
from .validation import validate_outputs, validate_request
from .worker_client import WorkerClient


def register(
    fixed: Node,
    moving: Node,
    segmentation: Node | None = None,
    *,
    progress: Callable[[str, float], None] | None = None,
    worker: WorkerClient | None = None,
    **options: Any,
) -> Result:
    """Register the volume node ``moving`` to ``fixed``, and add the result to the scene. No input is changed.

    A poor registration does not raise, so read ``result.verdict``: if it is ``failed``, there are no warped nodes
    until ``result.accept()``.

    Args:
        fixed: A scalar volume node.
        moving: A scalar volume node.
        segmentation: A segmentation node to carry onto the other scan.
        progress: Called with a stage's name and the fraction done.
        worker: Runs the computation. Default: the child process that the panel uses too.
        options: The other fields of `Request`.

    Raises:
        InputError: An input cannot be used.
    """
    request = Request(fixed, moving, segmentation, **options)
    return start_registration(request, worker or worker_client.get_default_worker()).wait_for_result(progress)


def start_registration(request: Request, worker: WorkerClient) -> Job[Result]:
    validate_request(request)
    validate_requirements()
    previous_nodes = [request.previous.transform] if request.previous else []
    return Job(_run_registration(request, worker), [*request.input_nodes, *request.outputs.values(), *previous_nodes])


def _run_registration(request: Request, worker: WorkerClient) -> Steps[Result]:
    task = yield from read_task(request)
    carried_nodes = [CarriedNode(node, data) for node, data in zip(request.carried, task.carried, strict=True)]
    steps = worker.run_task(task)
    del task  # Frees the copied scans once they are sent.
    reply = yield from steps
    yield Progress("show", 1.0)
    # The user may have put nodes under one of the outputs meanwhile.
    validate_outputs(request)
    return write_outputs(request, carried_nodes, reply)
