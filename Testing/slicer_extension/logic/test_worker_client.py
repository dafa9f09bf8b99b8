"""The real client and server, in a child process around the fake pipeline."""

import os
import stat
import sys
import tempfile
import time
from pathlib import Path

import pytest

from dualstream.errors import InputError
from dualstream.settings import Settings
from DualStreamRegistrationLib import register
from DualStreamRegistrationLib.logic import worker_client
from DualStreamRegistrationLib.logic.dicom_export import start_export
from DualStreamRegistrationLib.logic.job import CancelledError
from DualStreamRegistrationLib.logic.registration import start_registration
from DualStreamRegistrationLib.logic.worker_client import WorkerClient, WorkerError
from DualStreamRegistrationLib.scene.request import Request
from slicer_extension import factories
from slicer_extension.harness import fake_server

TIMEOUT_SECONDS = 600


class ControlledClient(WorkerClient):
    def __init__(self, directory):
        super().__init__(fake_server.__name__)
        self.directory = directory

    def set_fault(self, fault):
        (self.directory / "fault").write_text(fault)


@pytest.fixture(scope="module")
def shared_client(tmp_path_factory):
    client = ControlledClient(tmp_path_factory.mktemp("server"))
    yield client
    client.stop()


@pytest.fixture
def worker(shared_client, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    monkeypatch.setenv(fake_server.DIRECTORY_VARIABLE, str(shared_client.directory))
    shared_client.set_fault("")
    return shared_client


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def start_hanging_job(worker, scans):
    worker.set_fault("hang")
    job = start_registration(Request(*scans), worker)
    wait_until(lambda: job.advance_steps() or job.progress.stage == "refine")
    return job


def list_task_directories():
    return list(Path(tempfile.gettempdir()).glob("dualstream-*"))


def test_warm_up_starts_process_that_first_task_uses(scans, worker):
    worker.stop()
    worker.warm_up(Settings(device="cpu"))
    wait_until((worker.directory / "warm-cpu").exists)
    process = worker.process
    assert register(*scans, worker=worker).volume and worker.process is process


def test_progress_increases_to_one(scans, worker):
    fractions = []
    register(*scans, worker=worker, progress=lambda stage, fraction: fractions.append(fraction))
    assert fractions == sorted(fractions) and fractions[-1] == 1


def test_idle_worker_releases_memory(scans, worker):
    register(*scans, worker=worker)
    (worker.directory / "released").unlink(missing_ok=True)
    register(*scans, worker=worker)
    wait_until((worker.directory / "released").exists)
    assert worker.process.poll() is None


def test_input_error_keeps_its_parameter_and_the_process(scans, worker):
    worker.set_fault("input error")
    with pytest.raises(InputError, match="constant") as raised:
        register(*scans, worker=worker)
    assert (raised.value.parameter, worker.process.poll()) == ("fixed", None)


def test_unexpected_error_stops_process(scans, worker):
    worker.set_fault("runtime error")
    with pytest.raises(WorkerError, match="illegal memory access"):
        register(*scans, worker=worker)
    assert worker.process is None


def test_crash_is_reported_with_undecodable_output(scans, worker):
    worker.set_fault("exit")
    with pytest.raises(WorkerError, match=r"status 9, last output: .*Gr\ufffd\ufffde"):
        register(*scans, worker=worker)


def test_running_task_has_private_directory_that_slicer_crash_removes(scans, worker, subtests):
    job = start_hanging_job(worker, scans)
    (directory,) = list_task_directories()
    with subtests.test("private, and without the scans"):
        assert os.name == "nt" or stat.S_IMODE(directory.stat().st_mode) == 0o700
        assert [path.name for path in directory.iterdir()] == ["events"]
    with subtests.test("second task"), pytest.raises(WorkerError, match="still running"):
        register(*scans, worker=worker)
    # A closed pipe is all that the worker sees of Slicer's exit.
    worker.process.stdin.close()
    assert worker.process.wait(TIMEOUT_SECONDS) == 0 and not directory.exists()
    job.cancel()


def test_process_that_exited_while_idle_is_replaced(scans, worker):
    worker.warm_up(Settings())
    worker.process.kill()
    worker.process.wait()
    assert register(*scans, worker=worker).volume


def test_cancelled_export_leaves_no_partial_output(database, worker, tmp_path):
    scans = [database.load_series(factories.make_ramp(factories.MOVING_GRID), modality) for modality in ("MR", "CT")]
    job = start_export(register(*scans, worker=worker), tmp_path / "out", False, worker)
    wait_until(lambda: job.advance_steps() or any(tmp_path.glob("out/.*/*")))
    job.cancel()
    assert not any(tmp_path.glob("out/.*"))


def test_write_error_is_reported(scans, worker, monkeypatch):
    def fail_to_write(message, path):
        path.write_bytes(b"partial")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(worker_client, "write_message", fail_to_write)
    with pytest.raises(WorkerError, match="No space left"):
        register(*scans, worker=worker)


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for the launcher is a shell script")
def test_cancel_ends_worker_behind_launcher(scans, worker, tmp_path, monkeypatch):
    launcher, exit_marker = tmp_path / "PythonSlicer", tmp_path / "exited"
    launcher.write_text(f'#!/bin/sh\n( "{sys.executable}" "$@"; touch "{exit_marker}" )\nexit\n')
    launcher.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    worker.stop()
    job = start_hanging_job(worker, scans)
    job.cancel()
    wait_until(exit_marker.exists)
    with pytest.raises(CancelledError):
        job.wait_for_result()


def test_broken_torch_is_reported_with_remedy(scans, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise OSError('fbgemm.dll was not found')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    client = WorkerClient()
    client.warm_up(Settings())
    with pytest.raises(WorkerError, match=r"PyTorch does not load .*fbgemm.*PyTorch Utils"):
        register(*scans, worker=client)
    assert client.process is None
