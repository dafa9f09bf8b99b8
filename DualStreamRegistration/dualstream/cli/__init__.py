"""The ``dualstream`` command.

`options` defines every command without loading a library. The handler of a command is the function ``run(arguments)``
in the module of its name, which is imported only when that command runs.
"""

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from ..errors import DualStreamError, FailedRegistrationError
from ..workflows.process import configure_process
from .options import format_option, make_parser

DONE, OTHER_ERROR, BAD_INPUT, FAILED_CHECKS = 0, 1, 2, 3
GC_ALLOCATION_COUNT = 200_000
"""Between garbage collections. Importing torch allocates about a million objects that never become garbage."""


def run_process() -> int:
    """The entry point of the process: apply the process-wide settings, then run the command."""
    configure_process()
    gc.set_threshold(GC_ALLOCATION_COUNT)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A path that the console cannot encode must not fail a finished run.
        sys.stdout.reconfigure(errors="backslashreplace")
    status = main()
    # Collecting the objects of torch and scipy would delay the exit by half a second.
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None, pipeline: object = None) -> int:
    """Run one command and return its exit status. ``pipeline`` replaces the registration itself, for tests."""
    try:
        arguments = make_parser().parse_args(argv)
        arguments.pipeline = pipeline
        return import_module(f".{arguments.command}", __name__).run(arguments)
    except SystemExit as exit_request:
        return exit_request.code if isinstance(exit_request.code, int) else OTHER_ERROR
    except KeyboardInterrupt:
        return _print_error("interrupted", OTHER_ERROR)
    except Exception as error:
        if os.environ.get("DUALSTREAM_DEBUG"):
            raise
        if isinstance(error, DualStreamError):
            status = FAILED_CHECKS if isinstance(error, FailedRegistrationError) else BAD_INPUT
            return _print_error(error.format(format_option), status)
        if isinstance(error, OSError):
            return _print_error(str(error), OTHER_ERROR)
        return _print_error(f"{type(error).__name__}: {error} (set DUALSTREAM_DEBUG=1 for a traceback)", OTHER_ERROR)


def _print_error(message: str, status: int) -> int:
    line = f"dualstream: error: {' '.join(message.splitlines())}"
    print(line.encode(errors="backslashreplace").decode(), file=sys.stderr)
    return status
