"""Prints the global state before and after importing MODULES: ``python record_import_state.py LIBRARIES MODULES``.

Both arguments are comma-separated. LIBRARIES are imported first, so that their own side effects are not counted.
"""

import json
import logging
import os
import sys
import threading
import warnings
from importlib import import_module

import pydicom
import SimpleITK as sitk
import torch


def get_global_state():
    loggers = [logging.getLogger(name) for name in ("", "pydicom", "highdicom")]
    return {
        "environment": dict(os.environ),
        "warning_filters": repr(warnings.filters),
        "search_path": list(sys.path),
        "logging": repr([(logger.level, logger.handlers) for logger in loggers]),
        "threads": threading.active_count(),
        "files": os.listdir(),
        "itk": [sitk.ProcessObject.GetGlobalWarningDisplay(), sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()],
        "pydicom": repr(vars(pydicom.config.settings)),
        "torch": [
            torch.get_num_threads(),
            torch.is_grad_enabled(),
            torch.backends.cudnn.benchmark,
            torch.get_float32_matmul_precision(),
            hash(torch.get_rng_state().numpy().tobytes()),
        ],
    }


if __name__ == "__main__":
    states = []
    for names in sys.argv[1:]:
        for name in names.split(","):
            import_module(name)
        states.append(get_global_state())
    print(json.dumps(states))
