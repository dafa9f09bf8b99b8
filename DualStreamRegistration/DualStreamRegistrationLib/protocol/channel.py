"""The files through which Slicer and the worker communicate, in a private directory that lasts for one task.

Python threads in Slicer get no CPU time while Qt is idle, so Slicer cannot read pipes. It polls these files instead.
The generators yield between chunks of large arrays, so that the application can process events.
"""

import io
import json
import pickle
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np

type Steps[T] = Generator[Any, None, T]
"""A computation that advances a few milliseconds per iteration and returns a ``T``."""

TASK_FILE, REPLY_FILE, EVENTS_FILE = "task", "reply", "events"
CHUNK_BYTES = 2**23


class _Pickler(pickle.Pickler):
    """Keeps numpy objects out of the pickle, because the two processes can have different major versions of numpy."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.arrays: dict[int, np.ndarray | np.generic] = {}

    def persistent_id(self, value: object) -> int | None:
        if not isinstance(value, np.ndarray | np.generic):
            return None
        self.arrays[id(value)] = value
        return id(value)


def run_steps[T](steps: Steps[T]) -> T:
    """Exhaust ``steps`` and return its value."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            return stop.value


def write_message(message: object, path: Path) -> Steps[None]:
    """Write a pickle of ``message``, followed by the raw bytes of its arrays."""
    pickled = io.BytesIO()
    pickler = _Pickler(pickled)
    pickler.dump(message)
    layouts = {key: (array.shape, array.dtype.str) for key, array in pickler.arrays.items()}
    with open(path, "wb") as file:
        pickle.dump((pickled.getvalue(), layouts), file)
        for array in pickler.arrays.values():
            for chunk in _split_bytes(np.ascontiguousarray(array)):
                file.write(chunk)
                yield


def read_message(path: Path) -> Steps[Any]:
    """Read what `write_message` wrote, and delete the file, which holds patient data."""
    with open(path, "rb") as file:
        pickled, layouts = pickle.load(file)
        arrays = {key: np.empty(*layout) for key, layout in layouts.items()}
        for array in arrays.values():
            for chunk in _split_bytes(array):
                file.readinto(chunk)
                yield
    path.unlink()

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: int) -> Any:
            return arrays[key] if arrays[key].ndim else arrays[key][()]

    return Unpickler(io.BytesIO(pickled)).load()


def _split_bytes(array: np.ndarray) -> list[memoryview]:
    buffer = array.reshape(-1).view(np.uint8).data
    return [buffer[start : start + CHUNK_BYTES] for start in range(0, len(buffer), CHUNK_BYTES)]


def write_event(directory: Path, **event: object) -> None:
    with open(directory / EVENTS_FILE, "a", encoding="ascii") as file:
        file.write(json.dumps(event) + "\n")


def read_last_event(directory: Path) -> dict[str, Any]:
    """Return the last complete event, or an empty dictionary."""
    path = directory / EVENTS_FILE
    lines = path.read_text(encoding="ascii").split("\n")[:-1] if path.exists() else []
    return json.loads(lines[-1]) if lines else {}
