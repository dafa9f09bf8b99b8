"""Runs commands concurrently and measures them. Linux only.

A process inherits its parent's peak memory, so the commands are started by a small interpreter that runs this file.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

FINISHED_STATUSES = (0, 3)
"""Status 3 is a finished registration whose verdict is ``failed``."""


def measure_commands(commands: Sequence[Sequence[object]], timeout: float) -> tuple[float, int]:
    """The seconds until all `commands` have ended, and the largest peak resident memory of any, in bytes."""
    arguments = json.dumps([commands, timeout], default=str)
    process = subprocess.run([sys.executable, "-P", __file__, arguments], capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr.strip().rpartition("\n")[2])
    seconds, peak_bytes = json.loads(process.stdout)
    if seconds >= timeout:
        raise TimeoutError(f"not finished after {timeout:g} s")
    return seconds, peak_bytes


def run_command(command: list[str], timeout: float) -> None:
    try:
        process = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return
    if process.returncode not in FINISHED_STATUSES:
        raise RuntimeError(f"exit status {process.returncode}: {' '.join(process.stdout.split())[-150:]}")


def main() -> None:
    commands, timeout = json.loads(sys.argv[1])
    start_time = time.perf_counter()
    with ThreadPoolExecutor(len(commands)) as executor:
        list(executor.map(run_command, commands, [timeout] * len(commands)))
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(json.dumps([time.perf_counter() - start_time, peak_bytes]))


if __name__ == "__main__":
    main()
