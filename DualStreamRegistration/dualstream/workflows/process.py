"""Process-wide settings. Only entry points apply them: the command and the Slicer worker."""

import ctypes
import os
import sys

GOMP_SPIN_COUNT = 2_000
"""Busy-wait iterations of an idle OpenMP thread, enough to bridge the gap between two torch operators.
From 10,000 on (the default is 300,000), two processes that share the cores spend most of their time spinning."""
KMP_BLOCK_TIME_MS = 1
"""The same setting for Intel's and LLVM's OpenMP, which torch uses on Windows and macOS. Their default is 200."""
OPENBLAS_TIMEOUT_LOG2_CYCLES = 18
"""The same for numpy's and scipy's BLAS, about 0.1 ms. The default is 26."""
MALLOC_OPTIONS = {"MALLOC_MMAP_THRESHOLD_": (-3, 32 << 20), "MALLOC_TRIM_THRESHOLD_": (-1, 512 << 20)}
"""glibc's variables, each with its ``mallopt`` parameter and a size in bytes. Below these sizes, a freed tensor's pages
are reused for the next one instead of being returned to the kernel, which would have to zero them again."""


def get_environment_defaults() -> dict[str, str]:
    """Return the variables that are read when a process starts, or when it imports torch and numpy."""
    defaults = {"OPENBLAS_THREAD_TIMEOUT": str(OPENBLAS_TIMEOUT_LOG2_CYCLES)}
    defaults |= {name: str(size) for name, (_, size) in MALLOC_OPTIONS.items()}
    if "OMP_WAIT_POLICY" not in os.environ:
        defaults |= {"GOMP_SPINCOUNT": str(GOMP_SPIN_COUNT), "KMP_BLOCKTIME": str(KMP_BLOCK_TIME_MS)}
    # Faulting in large tensors 4 kB at a time costs a tenth of a run on Linux.
    if os.path.isdir("/sys/kernel/mm/transparent_hugepage"):
        defaults["THP_MEM_ALLOC_ENABLE"] = "1"
    return defaults


def configure_process() -> None:
    """Apply `get_environment_defaults` to this process. The user's own settings take priority."""
    if sys.platform == "linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        for name in MALLOC_OPTIONS.keys() - os.environ.keys():
            set_option(*MALLOC_OPTIONS[name])
    for name, value in get_environment_defaults().items():
        os.environ.setdefault(name, value)
