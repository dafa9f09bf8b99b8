"""Atomic replacement of one file, or of a set of files in a directory."""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import InputError

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

STAGING_PREFIX = ".partial-"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden path with the suffixes of ``path``, which replaces ``path`` if the block succeeds."""
    partial_path = path.with_name(f"{STAGING_PREFIX}{os.getpid()}-{path.name}")
    try:
        yield partial_path
        _flush_to_disk(partial_path)
        os.replace(partial_path, path)
    finally:
        partial_path.unlink(missing_ok=True)


def validate_output_paths(
    directory: Path, paths: Iterable[Path], overwrite: bool, input_paths: Iterable[Path] = ()
) -> None:
    """Raise `InputError` unless ``directory`` is writable and ``paths`` may be replaced. An input never may."""
    ancestor = next(path for path in (directory.absolute(), *directory.absolute().parents) if path.exists())
    if not ancestor.is_dir():
        raise InputError("this is a file, so it cannot contain the output", path=ancestor, parameter="out")
    if not os.access(ancestor, os.W_OK | os.X_OK):
        raise InputError("no permission to write here", path=ancestor, parameter="out")
    existing_paths = [path for path in paths if path.exists()]
    resolved_paths = {path.resolve() for path in existing_paths}
    # A subdirectory that loses a file, such as a DICOM series, may be an input too.
    resolved_paths |= {parent.resolve() for parent in _list_parents_below(directory, existing_paths)}
    for input_path in input_paths:
        if input_path.resolve() in resolved_paths:
            raise InputError("this input would be replaced by the output; choose another `out`", path=input_path)
    if existing_paths and not overwrite:
        message = "the output exists; set `overwrite` to replace it, or choose another `out`"
        raise InputError(message, path=existing_paths[0], parameter="out")


@contextmanager
def stage_outputs(
    directory: Path,
    name: str,
    overwrite: bool,
    list_replaced: Callable[[Path], Iterable[Path]] | None = None,
    input_paths: Iterable[Path] = (),
) -> Iterator[Path]:
    """Yield a hidden staging directory whose files are all moved into ``directory`` if the block succeeds.

    Args:
        directory: The output directory. It is created, and removed again if the block fails.
        name: Identifies the output: two runs with the same name exclude each other. The file of this name is removed
            first and arrives last, so its presence means that the output is complete.
        overwrite: Whether existing files may be replaced.
        list_replaced: Lists the files of an earlier output in ``directory``, which are removed. No other file is,
            unless a staged file has its name.
        input_paths: Files that must not be replaced.
    """
    input_paths = tuple(input_paths)

    def validate_replaced_paths(names: Iterable[str | Path]) -> list[Path]:
        paths = [directory / name, *(directory / staged_name for staged_name in names)]
        paths += list_replaced(directory) if list_replaced else ()
        paths = [path for path in dict.fromkeys(paths) if path.is_file()]
        validate_output_paths(directory, paths, overwrite, input_paths)
        return paths

    validate_replaced_paths(())
    created_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    staging_directory = _get_staging_directory(directory, name)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with _lock_staging_directory(staging_directory):
            yield staging_directory
            names = [
                path.relative_to(staging_directory) for path in sorted(staging_directory.rglob("*")) if path.is_file()
            ]
            if not names:
                raise FileNotFoundError("the staged output was deleted before it was complete")
            names.sort(key=lambda staged_name: staged_name == Path(name))
            for staged_name in names:
                _flush_to_disk(staging_directory / staged_name)
            replaced_paths = validate_replaced_paths(names)
            moves = [(path, staging_directory / f".old-{index}") for index, path in enumerate(replaced_paths)]
            _move_files(
                [*moves, *((staging_directory / staged_name, directory / staged_name) for staged_name in names)]
            )
            _remove_empty_directories(_list_parents_below(directory, replaced_paths))
    except BaseException:
        _remove_empty_directories(created_directories)
        raise


def remove_stale_staging(directory: Path, name: str) -> None:
    """Delete what a killed `stage_outputs` left in ``directory``, unless a live process is still writing there."""
    with suppress(InputError, OSError), _lock_staging_directory(_get_staging_directory(directory, name)):
        pass


def _get_staging_directory(directory: Path, name: str) -> Path:
    return directory / f"{STAGING_PREFIX}{hashlib.sha256(os.fsencode(name.casefold())).hexdigest()[:12]}"


@contextmanager
def _lock_staging_directory(staging_directory: Path) -> Iterator[None]:
    """Hold an empty ``staging_directory`` exclusively. The system releases the lock if the process is killed."""
    lock_path = staging_directory.with_suffix(".lock")
    with open(lock_path, "w") as lock_file:
        if not _acquire_lock(lock_file.fileno(), lock_path):
            message = "another run is writing this output; wait for it, or choose another `out`"
            raise InputError(message, path=staging_directory.parent, parameter="out")
        try:
            shutil.rmtree(staging_directory, ignore_errors=True)
            staging_directory.mkdir()
            yield
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
            if sys.platform == "win32":
                lock_file.close()  # Windows cannot delete an open file.
            with suppress(OSError):
                lock_path.unlink()


def _acquire_lock(descriptor: int, path: Path) -> bool:
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The previous holder may have deleted the file between `open` and the lock.
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except (BlockingIOError, PermissionError, FileNotFoundError):
        return False
    except OSError:
        return True  # Some cluster file systems have no locks.


def _move_files(moves: list[tuple[Path, Path]]) -> None:
    """Perform every ``(source, target)`` move, or roll all of them back."""
    completed_moves = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            os.replace(source, target)
            completed_moves.append((source, target))
    except BaseException:
        for source, target in reversed(completed_moves):
            os.replace(target, source)
        raise


def _list_parents_below(directory: Path, paths: Iterable[Path]) -> set[Path]:
    return {parent for path in paths for parent in path.parents if directory in parent.parents}


def _remove_empty_directories(directories: Iterable[Path]) -> None:
    for directory in sorted(set(directories), reverse=True):
        with suppress(OSError):
            directory.rmdir()


def _flush_to_disk(path: Path) -> None:
    with open(path, "r+b") as file:
        os.fsync(file.fileno())
