"""Repeats a sequence of tensor operations, optionally by replaying a CUDA graph of it."""

import os
from collections.abc import Callable
from functools import cache

import torch

GRAPH_VARIABLE = "DUALSTREAM_CUDA_GRAPHS"
"""The environment variable that enables the replay if it is 1."""
_last_graphs: "dict[torch.device, torch.cuda.CUDAGraph]" = {}
"""Each capture reuses the last one's memory pool, which exists only as long as a graph refers to it."""


@cache
def _get_capture_stream(device: torch.device) -> "torch.cuda.Stream":
    """One stream for all captures, because cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def repeat_step(step: Callable[[], None], count: int, device: torch.device) -> None:
    """Call ``step`` ``count`` times. It must update its state in place, keep its shapes, and read no value back."""
    if device.type != "cuda" or os.environ.get(GRAPH_VARIABLE) != "1":
        for _ in range(count):
            step()
        return
    current, stream, graph = torch.cuda.current_stream(device), _get_capture_stream(device), torch.cuda.CUDAGraph()
    stream.wait_stream(current)
    with torch.cuda.stream(stream):
        step()  # Lazy initialisation, such as that of cuBLAS, cannot be captured.
        # The context manager torch.cuda.graph would also synchronize and empty the allocator's cache.
        pool = _last_graphs[device].pool() if device in _last_graphs else None
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            step()
        finally:
            graph.capture_end()
        for _ in range(count - 1):
            graph.replay()
    current.wait_stream(stream)
    _last_graphs[device] = graph
