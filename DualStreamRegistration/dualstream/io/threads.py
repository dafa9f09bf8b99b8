"""Parallel compression and decompression. zlib and SimpleITK release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

_MAX_THREAD_COUNT = 8


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`. Unlike `Executor.map`, it holds only a few items and results at a time."""
    thread_count = min(os.cpu_count() or 1, _MAX_THREAD_COUNT)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * thread_count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
