"""CT-MR registration of nodes in a Slicer scene. It needs ``slicer.mrmlScene``, but neither Qt nor torch."""

import importlib
from typing import Any

__all__ = ["Result", "export_dicom", "register", "show_result"]

_MODULE_NAMES = {
    "Result": ".scene.result",
    "export_dicom": ".logic.dicom_export",
    "register": ".logic.registration",
    "show_result": ".scene.slice_views",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, because the worker process imports this package too and has no scene.
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_NAMES[name], __name__), name)
