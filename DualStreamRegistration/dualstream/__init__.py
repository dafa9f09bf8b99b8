"""Deformable CT-MR registration. The public names load on first use, so importing the package needs no library."""

from importlib import import_module
from typing import Any

from .version import __version__ as __version__

_MODULE_BY_NAME = {
    "register": "api",
    "load_result": "workflows.result",
    "read_volume": "io.images",
    "write_volume": "io.images",
    "Result": "workflows.result",
    "Grid": "core.grid",
    "Volume": "core.volume",
    "Field": "core.field",
    "DualStreamError": "errors",
    "InputError": "errors",
    "FailedRegistrationError": "errors",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_BY_NAME[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULE_BY_NAME})
