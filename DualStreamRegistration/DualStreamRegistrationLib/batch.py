"""Runs the dualstream command from Slicer's batch mode. Slicer reads this file in the locale's encoding: keep it ASCII.

Slicer --no-splash --no-main-window --python-script batch.py -- --fixed MR --moving CT --out DIR
Slicer --no-splash --no-main-window --python-script batch.py -- batch cases.csv --out DIR
"""

import subprocess
import sys
import traceback
from pathlib import Path

import slicer


def run_command(arguments: list[str]) -> int:
    # The extension need not be installed or added as a module path.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from DualStreamRegistrationLib.logic.worker_client import start_python

    arguments = arguments[1:] if arguments[:1] == ["--"] else arguments
    if arguments and arguments[0].startswith("-") and arguments[0] != "--version":
        arguments = ["register", *arguments]
    with start_python("dualstream", *arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        for line in process.stdout or ():
            print(line.decode(errors="replace").rstrip(), flush=True)
    # A negative status stands for a signal.
    return process.returncode if process.returncode >= 0 else 1


if __name__ == "__main__":
    status = 1
    try:
        status = run_command(sys.argv[1:])
    except Exception:
        traceback.print_exc()
    finally:
        # Slicer would otherwise stay open forever, even after an error.
        slicer.util.exit(status)
