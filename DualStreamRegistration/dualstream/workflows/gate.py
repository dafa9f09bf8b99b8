"""The one rule for a failed registration: it exports no dose, contour, point or DICOM object unless asked to."""

from ..errors import FailedRegistrationError


def is_export_allowed(verdict_level: str | None, export_failed: bool) -> bool:
    """``verdict_level`` is ``None`` for a transform from another program."""
    return export_failed or verdict_level != "failed"


def require_export_allowed(verdict_level: str | None, export_failed: bool) -> None:
    if not is_export_allowed(verdict_level, export_failed):
        raise FailedRegistrationError(
            "this registration failed its checks, so nothing was exported; set `export_failed` to use it regardless"
        )
