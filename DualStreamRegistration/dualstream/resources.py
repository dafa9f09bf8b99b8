"""Finds shipped files in a checkout, a wheel and an installed extension."""

from pathlib import Path


def find_resource(name: str) -> Path:
    """Return the path of ``name``, such as ``model_weights`` or ``Resources/...``.

    It is inside the package in a wheel, beside it in an installed extension, and one level higher in a checkout.
    If none of these exists, the first is returned, for the caller to report.
    """
    candidates = [directory / name for directory in Path(__file__).resolve().parents[:3]]
    return next((path for path in candidates if path.exists()), candidates[0])
