"""An object in a child process, so that each method has its own libraries, thread pools and failures."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache


@cache
def get_instance(cls: type) -> object:
    return cls()


def call_method(cls: type, method: Callable, *arguments: object) -> object:
    return method(get_instance(cls), *arguments)


class ChildProcess(ProcessPoolExecutor):
    """Holds one instance of `cls` in a new process."""

    def __init__(self, cls: type) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))
        self.cls, self.process_id = cls, self.submit(os.getpid).result()

    def call[Value](self, method: Callable[..., Value], *arguments: object, timeout: float | None = None) -> Value:
        """Call `method` on the instance. After `timeout` seconds, end the process and raise TimeoutError."""
        try:
            return self.submit(call_method, self.cls, method, *arguments).result(timeout)
        except TimeoutError:
            os.kill(self.process_id, signal.SIGTERM)
            raise TimeoutError(f"not finished after {timeout:g} s") from None
