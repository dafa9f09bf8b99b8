"""The real server around the fake pipeline. Files in the directory `DIRECTORY_VARIABLE` control and observe it."""

import os
import time
from pathlib import Path

from dualstream.errors import InputError
from DualStreamRegistrationLib.worker.server import serve_commands
from slicer_extension.harness.workers import KnownPipeline

DIRECTORY_VARIABLE = "DUALSTREAM_FAKE_SERVER"


class FaultyPipeline(KnownPipeline):
    def __init__(self, directory):
        super().__init__()
        self.directory = directory

    def __call__(self, fixed, moving, settings, guidance, progress=None):
        fault = (self.directory / "fault").read_text()
        os.write(1, b"\xff\xfe Gr\xf6\xdfe \x81\n")
        progress("refine", 0.5)
        if fault == "hang":
            time.sleep(3600)
        if fault == "exit":
            os._exit(9)
        if fault == "runtime error":
            raise RuntimeError("CUDA error: an illegal memory access")
        if fault == "input error":
            raise InputError("a constant image", parameter="fixed")
        return super().__call__(fixed, moving, settings, guidance)

    def warm_up(self, settings):
        (self.directory / f"warm-{settings.device}").touch()

    def release_memory(self):
        (self.directory / "released").touch()


if __name__ == "__main__":
    serve_commands(FaultyPipeline(Path(os.environ[DIRECTORY_VARIABLE])), lambda: None, idle_seconds=0.2)
