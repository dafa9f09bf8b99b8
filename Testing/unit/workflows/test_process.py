import os
import platform
import subprocess
import sys

import pytest

from dualstream.workflows.process import GOMP_SPIN_COUNT, MALLOC_OPTIONS, configure_process


@pytest.mark.parametrize(
    ("environment", "expected_count"),
    [({}, str(GOMP_SPIN_COUNT)), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "ACTIVE"}, None)],
)
def test_configure_process_sets_spin_count_unless_user_did(monkeypatch, environment, expected_count):
    monkeypatch.setattr(os, "environ", dict(environment))
    configure_process()
    assert os.environ.get("GOMP_SPINCOUNT") == expected_count


PAGE_FAULT_SCRIPT = """
import resource
from dualstream.workflows.process import configure_process
configure_process()
for _ in range(2):
    start = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    buffers = [b"x" * 10_000_000 for _ in range(10)]
    del buffers
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - start)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has these options")
def test_configure_process_makes_freed_pages_reusable():
    environment = {name: value for name, value in os.environ.items() if name not in MALLOC_OPTIONS}
    assert int(subprocess.check_output([sys.executable, "-c", PAGE_FAULT_SCRIPT], env=environment)) < 100
