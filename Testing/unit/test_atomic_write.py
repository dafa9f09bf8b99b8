import os
import shutil
import subprocess
import sys

import pytest

from dualstream.atomic_write import remove_stale_staging, stage_outputs, write_atomically
from dualstream.errors import InputError

KILLED_RUN = """
import os, pathlib, sys
from dualstream.atomic_write import stage_outputs
with stage_outputs(pathlib.Path(sys.argv[1]), "a", False) as staging_directory:
    (staging_directory / "b").write_text("partial")
    os._exit(0)
"""


def write_outputs(directory, overwrite=False, text="new", names="ab"):
    with stage_outputs(directory, names[0], overwrite) as staging_directory:
        for name in names:
            (staging_directory / name).write_text(text)


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


@pytest.fixture
def killed_run_directory(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", KILLED_RUN, tmp_path], check=True, env=environment)
    return tmp_path


def test_write_atomically_keeps_old_file_after_error(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(ZeroDivisionError), write_atomically(tmp_path / "a") as path:
        path.write_text("partial")
        raise ZeroDivisionError
    assert read_directory(tmp_path) == {"a": "old"}


def test_stage_outputs_removes_created_directories_after_error(tmp_path):
    with pytest.raises(ZeroDivisionError), stage_outputs(tmp_path / "x" / "y", "a", False):
        raise ZeroDivisionError
    assert read_directory(tmp_path) == {}


def test_stage_outputs_refuses_existing_file_without_overwrite(tmp_path):
    (tmp_path / "b").write_text("old")
    with pytest.raises(InputError, match="overwrite"):
        write_outputs(tmp_path)
    assert read_directory(tmp_path) == {"b": "old"}


def test_stage_outputs_refuses_concurrent_run(tmp_path):
    with stage_outputs(tmp_path, "a", True) as staging_directory:
        (staging_directory / "a").write_text("first")
        with pytest.raises(InputError, match="another run"):
            write_outputs(tmp_path, overwrite=True)
    assert read_directory(tmp_path) == {"a": "first"}


def test_stage_outputs_separates_names_with_common_prefix(tmp_path):
    first, second = "x" * 50 + "1", "x" * 50 + "2"
    with stage_outputs(tmp_path, first, False) as staging_directory:
        (staging_directory / first).write_text("first")
        write_outputs(tmp_path, text="second", names=[second])
    assert read_directory(tmp_path) == {first: "first", second: "second"}


def test_stage_outputs_fails_if_staged_files_were_deleted(tmp_path):
    with pytest.raises(FileNotFoundError), stage_outputs(tmp_path, "a", False) as staging_directory:
        shutil.rmtree(staging_directory)


def test_stage_outputs_restores_old_files_if_move_fails(tmp_path, monkeypatch):
    write_outputs(tmp_path, text="old")
    replace = os.replace

    def replace_unless_locked(source, target):
        if source.name == target.name == "a":
            raise PermissionError
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_unless_locked)
    with pytest.raises(PermissionError):
        write_outputs(tmp_path, overwrite=True)
    assert read_directory(tmp_path) == {"a": "old", "b": "old"}


def test_stage_outputs_discards_files_of_killed_run(killed_run_directory):
    write_outputs(killed_run_directory, names="a")
    assert read_directory(killed_run_directory) == {"a": "new"}


def test_remove_stale_staging_cleans_up_after_killed_run(killed_run_directory):
    remove_stale_staging(killed_run_directory, "a")
    assert read_directory(killed_run_directory) == {}
