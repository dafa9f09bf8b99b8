from importlib.util import find_spec

import pytest

if find_spec("slicer") and find_spec("PyQt5"):
    from slicer_extension.harness.fixtures import *  # noqa: F403
else:

    class SkippedModule(pytest.Module):
        def collect(self):
            pytest.skip("needs slicer-core and PyQt5; slicer-core is built only for Slicer's Python, 3.12")

    def pytest_pycollect_makemodule(module_path, parent):
        return SkippedModule.from_parent(parent, path=module_path)
