import csv
import json
import os
import shutil
import socket
import threading
import weakref

import pytest

from dualstream.cli import main
from dualstream.errors import InputError, WeightsError
from dualstream.workflows.cohort import case_task, runners
from support.factories import make_scan, save_volume
from support.fake_pipeline import FakePipeline
from support.known_pair import MOVING_GRID


@pytest.fixture
def batch(run_command, files, tmp_path, output_directory):
    """Run a cohort whose cases are all the known pair, except for the cells given by column and case."""
    shutil.copytree(files.directory, tmp_path / "in")

    def run(names, *options, status=0, **cells):
        columns = {"fixed": "fixed.nii.gz", "moving": "moving.nrrd", "moving_labels": "moving_tumor.nii.gz"}
        columns = dict.fromkeys(cells, "") | columns
        rows = [[name, *(cells.get(column, {}).get(name, cell) for column, cell in columns.items())] for name in names]
        with open(tmp_path / "in" / "cases.csv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([["case", *columns], *rows])
        return run_command("batch", tmp_path / "in" / "cases.csv", "--out", output_directory, *options, status=status)

    return run


@pytest.fixture
def read_column(output_directory):
    def read(column, name="summary.csv"):
        with open(output_directory / name, encoding="utf-8-sig", newline="") as file:
            return [row[column] for row in csv.DictReader(file)]

    return read


def edit_report(directory, **changes):
    path = directory / "report.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_batch_continues_after_bad_input_and_error(batch, pipeline, read_column):
    pipeline.verdicts = [RuntimeError("diverged"), "failed"]
    batch("abcd", moving={"a": "none.nii"}, status=1)
    assert read_column("status") == ["bad input", "error", "done", "done"]


@pytest.mark.parametrize(
    ("verdict", "moving", "status"), [("check", {}, 0), ("failed", {}, 3), ("failed", {"b": "x"}, 2)]
)
def test_exit_status_is_that_of_worst_case(batch, pipeline, read_column, verdict, moving, status):
    pipeline.verdicts = [verdict]
    batch("ab", moving=moving, status=status)
    assert read_column("verdict")[0] == verdict


def test_bad_input_is_named_by_column(batch, read_column, tmp_path):
    (tmp_path / "in/export/O'Brien").mkdir(parents=True)
    (tmp_path / "in/export/O'Brien/1.dcm").write_text("truncated")
    output = batch("a", moving={"a": "export"}, status=2)
    assert read_column("reasons")[0].startswith("<moving>: ")
    assert "Brien" not in output + read_column("reasons")[0]


@pytest.mark.parametrize(
    "error", [OSError(5, "Input/output error", "Doe/ct.nii"), RuntimeError("cannot open Doe/ct.nii")]
)
def test_unexpected_error_is_logged_without_path(batch, pipeline, error):
    pipeline.verdicts = [error]
    assert "Doe" not in batch("a", status=1)


def test_log_has_position_instead_of_case_name(batch):
    assert batch(["Doe Jane"]).splitlines()[1] == "[1/1] case 1: done, good"


def test_case_names_stay_inside_output_directory(batch, output_directory):
    batch(["../up", "肝;=2"])
    assert {path.parent.name for path in output_directory.glob("*/report.json")} == {"___up", "肝;=2"}


def test_case_name_stays_text_in_summary(batch, read_column):
    batch(["=1+1"])
    assert read_column("case") == ["'=1+1"]


def test_case_list_can_name_doses_and_guidance(batch, pipeline, output_directory):
    batch("a", moving_doses={"a": "moving.nrrd"}, target={"a": "liver"})
    assert (output_directory / "a/warped_dose_1.nii.gz").exists()
    assert pipeline.last_call.guidance.target_organ == "liver"


def test_weights_error_stops_cohort(batch, pipeline):
    pipeline.verdicts = [WeightsError("truncated")]
    batch("abc", status=2)
    assert len(pipeline.calls) == 1


def test_batch_resumes_after_interrupt(batch, pipeline, read_column):
    pipeline.verdicts = ["good", KeyboardInterrupt()]
    batch("ab", status=1)
    batch("ab")
    assert read_column("status") == ["kept", "done"]


def test_batch_resumes_after_kill_while_moving_files(batch, read_column, output_directory):
    batch("a")
    (output_directory / "a/.partial-0").mkdir()
    (output_directory / "a/report.json").rename(output_directory / "a/.partial-0/report.json")
    batch("a")
    assert read_column("status") == ["done"]


def test_renamed_input_is_kept(batch, read_column, tmp_path):
    batch("a")
    (tmp_path / "in/moving.nrrd").rename(tmp_path / "in/renamed.nrrd")
    batch("a", moving={"a": "renamed.nrrd"})
    assert read_column("status") == ["kept"]


@pytest.mark.parametrize("options", [("--preset", "fast"), ("--target", "liver"), ("--save-organs",)])
def test_result_of_other_settings_is_left_alone(batch, pipeline, options):
    batch("a")
    assert "other files or settings" in batch("a", *options, status=2)
    assert len(pipeline.calls) == 1


def test_changed_voxel_file_is_not_kept(batch, tmp_path):
    header = save_volume(make_scan(MOVING_GRID), tmp_path / "in/ct.mhd")
    voxel_file = (tmp_path / "in/ct.raw").rename(tmp_path / "in/voxels.raw")
    header.write_text(header.read_text().replace("ct.raw", "voxels.raw"))
    batch("a", moving={"a": "ct.mhd"})
    voxel_file.write_bytes(voxel_file.read_bytes()[2:] + bytes(2))
    assert "other files or settings" in batch("a", moving={"a": "ct.mhd"}, status=2)


@pytest.mark.parametrize(
    "make_stale",
    [
        lambda directory: (directory / "transform.h5").unlink(),
        lambda directory: (directory / "inverse.h5").write_text("truncated"),
        lambda directory: edit_report(directory, version="0.0.1"),
        lambda directory: edit_report(directory, weights={"anatomy.safetensors": "0" * 64}),
    ],
    ids=["deleted transform", "truncated inverse", "other release", "other weights"],
)
def test_stale_result_is_archived_and_recomputed(batch, read_column, output_directory, make_stale):
    batch("a")
    make_stale(output_directory / "a")
    old_report = (output_directory / "a/report.json").read_bytes()
    batch("a")
    assert (read_column("status"), (output_directory / "a/superseded_1/report.json").read_bytes()) == (
        ["done"],
        old_report,
    )


@pytest.mark.parametrize("name", ["summary.csv", "a/warped.nii.gz"])
def test_user_file_is_not_replaced(batch, output_directory, name):
    (output_directory / "a").mkdir(parents=True)
    (output_directory / name).write_text("edited")
    batch("a", status=2)
    assert (output_directory / name).read_text() == "edited"


def test_edited_summary_is_preserved(batch, read_column, output_directory):
    batch("a")
    summary = output_directory / "summary.csv"
    summary.write_bytes(summary.read_bytes().replace(b'"good"', b'"rejected"'))
    batch("a")
    assert read_column("verdict", "summary_previous_1.csv") == ["rejected"]


def test_summary_of_other_cases_is_preserved(batch, read_column):
    batch("a")
    batch("b")
    assert read_column("case", "summary_previous_1.csv") == ["a"]


def test_unedited_summary_is_not_copied(batch, output_directory):
    batch("a")
    batch("ab")
    assert [path.name for path in output_directory.glob("summary*")] == ["summary.csv"]


def test_batch_holds_at_most_two_cases(batch, pipeline, monkeypatch):
    scans, live_counts, read_count = [], [], threading.Semaphore(0)
    read_inputs, run_registration = case_task.read_inputs, case_task.run_registration

    def record_read(request):
        inputs = read_inputs(request)
        scans.append(weakref.ref(inputs.fixed))
        read_count.release()
        return inputs

    def record_registration(inputs, pipeline):
        while len(scans) < min(len(live_counts) + 2, 4):
            assert read_count.acquire(timeout=60)
        pipeline.calls.clear()
        live_counts.append(sum(scan() is not None for scan in scans))
        return run_registration(inputs, pipeline)

    monkeypatch.setattr(case_task, "read_inputs", record_read)
    monkeypatch.setattr(case_task, "run_registration", record_registration)
    batch("abcd")
    assert live_counts == [2, 2, 2, 1]


# `validate_cluster_address` only parses text; these tests open no connection.
@pytest.mark.parametrize("address", ["tcp://scheduler.invalid:8786", "scheduler.invalid:8786", "tcp://[", ""])
def test_validate_cluster_address_refuses_clear_text(address):
    with pytest.raises(InputError, match="tls://"):
        runners.validate_cluster_address(address)


@pytest.mark.parametrize("address", ["tls://scheduler.invalid:8786", "127.0.0.1:8786", "tcp://[::1]:8786"])
def test_validate_cluster_address_accepts_tls_and_loopback(address):
    assert runners.validate_cluster_address(address) is None


def test_silent_scheduler_is_named(batch, monkeypatch):
    pytest.importorskip("distributed", reason="the cluster extra is not installed")
    monkeypatch.setattr(runners, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unanswered.getsockname()[1]}"
        assert "no Dask scheduler answers" in batch("a", "--scheduler", address, status=2)


def make_crashing_pipeline(marker_path):
    """Return a pipeline that ends its process at the first call of the whole cohort."""

    def run_pipeline(*arguments):
        if not marker_path.exists():
            marker_path.touch()
            os._exit(1)
        return FakePipeline()(*arguments)

    return run_pipeline


def test_cluster_finishes_every_case_after_worker_dies(batch, read_column, tmp_path, output_directory):
    distributed = pytest.importorskip("distributed", reason="the cluster extra is not installed")
    (tmp_path / "in/cases.csv").write_text("fixed,moving\n" + "fixed.nii.gz,moving.nrrd\n" * 2)
    options = {"threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with distributed.LocalCluster(n_workers=1, silence_logs=50, **options) as cluster:
        arguments = [
            "batch",
            tmp_path / "in/cases.csv",
            "--out",
            output_directory,
            "--scheduler",
            cluster.scheduler_address,
        ]
        status = main(list(map(str, arguments)), make_crashing_pipeline(tmp_path / "crashed"))
    assert (status, (tmp_path / "crashed").exists(), read_column("status")) == (0, True, ["done", "done"])
