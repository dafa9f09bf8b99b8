"""Runs tasks locally or on a Dask cluster. Each runner yields a task's index and outcome as it ends."""

import ipaddress
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

from ...errors import InputError, WeightsError
from ..library_warnings import silence_library_warnings
from ..process import configure_process
from ..register import Pipeline
from ..torch_pipeline import get_shared_pipeline
from .case_task import CaseOutcome, CaseTask, describe_failure

CONNECT_TIMEOUT_SECONDS = 10
MAX_LOADED_CASE_COUNT = 2
"""However many threads a Dask worker has, it registers one case while it reads one more."""
_LOADED_CASE_SLOTS, _COMPUTE_LOCK = threading.Semaphore(MAX_LOADED_CASE_COUNT), threading.Lock()


def run_locally(tasks: Sequence[CaseTask], pipeline: Pipeline) -> Iterator[tuple[int, CaseOutcome]]:
    """Read the next case while this one is registered, so that at most two are in memory."""
    with ThreadPoolExecutor(1) as reader:
        next_case = reader.submit(tasks[0].load_inputs)
        for index, task in enumerate(tasks):
            loaded = next_case.result()
            if index + 1 < len(tasks):
                next_case = reader.submit(tasks[index + 1].load_inputs)
            yield index, task.register_and_save(loaded, pipeline)


def run_on_worker(task: CaseTask, pipeline: Pipeline | None) -> CaseOutcome:
    """The entry point of a Dask worker."""
    configure_process()
    silence_library_warnings()
    with _LOADED_CASE_SLOTS:
        loaded = task.load_inputs()
        with _COMPUTE_LOCK:
            return task.register_and_save(loaded, pipeline or get_shared_pipeline())


def validate_cluster_address(address: str) -> None:
    """Require TLS for any address but loopback, since tasks contain case names and paths."""
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        is_secure = parts.scheme in ("tls", "wss", "inproc") or parts.hostname == "localhost"
        is_secure = is_secure or ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        is_secure = False
    if not is_secure:
        message = f"{address} would receive case names and paths unencrypted; use tls:// or a loopback address"
        raise InputError(message, parameter="scheduler")


def run_on_cluster(
    tasks: Sequence[CaseTask], address: str, pipeline: Pipeline | None = None
) -> Iterator[tuple[int, CaseOutcome]]:
    """Only paths and settings are sent; the workers read and write the files. ``pipeline`` defaults to their own."""
    validate_cluster_address(address)
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise InputError('`scheduler` needs Dask; in the source directory, run: pip install ".[cluster]"') from error
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        running: dict[Any, int] = {}
        completed = as_completed(loop=client.loop)
        submitted_count = 0
        while submitted_count < len(tasks) or running:
            thread_counts = client.nthreads()
            for worker_address in thread_counts:
                validate_cluster_address(worker_address)
            # Dask blames a worker's death on every task that it held, so no worker is given a queue.
            capacity = max(1, sum(min(count, MAX_LOADED_CASE_COUNT) for count in thread_counts.values()))
            while submitted_count < len(tasks) and len(running) < capacity:
                future = client.submit(run_on_worker, tasks[submitted_count], pipeline, pure=False)
                running[future] = submitted_count
                completed.add(future)
                submitted_count += 1
            future = next(completed)
            try:
                outcome = future.result()
            except WeightsError:
                raise
            except KilledWorker:
                outcome = CaseOutcome("error", {"reasons": "Every worker that took this case died; check its memory."})
            except Exception as error:
                outcome = describe_failure(error)
            index = running.pop(future)
            future.release()
            yield index, outcome
