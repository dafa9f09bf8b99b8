"""Text for the status line."""

from slicer.i18n import tr as _

from dualstream.errors import DualStreamError


def format_error(error: Exception) -> str:
    """Return ``error`` as a sentence that names the panel's controls instead of keywords."""
    text = (error.format(_get_parameter_label) if isinstance(error, DualStreamError) else str(error)).rstrip(".")
    return text[:1].upper() + text[1:] + ("" if text.endswith("?") else ".")


def _get_parameter_label(parameter: str) -> str:
    labels = {
        "fixed_segmentation": _("Fixed contours"),
        "fixed_labels": _("Fixed contours"),
        "guide_contours": _("Fixed contours"),
        "fixed_points": _("Fixed landmarks"),
        "moving_points": _("Moving landmarks"),
        "rigid": _("Keep rigid"),
        "previous": _("Correct"),
        "target": _("Target organ"),
    }
    if parameter.startswith("moving_") and parameter.endswith(("labels", "doses", "images")):
        return _("Carry from moving")
    if parameter.startswith("fixed_") and parameter.endswith(("doses", "images")):
        return _("Carry from fixed")
    return labels.get(parameter, parameter.replace("_", " ").capitalize())


def format_stage(stage: str) -> str:
    texts = {
        "copy": _("Copying the scans"),
        "start": _("Loading the networks"),
        "prepare": _("Preprocessing the scans"),
        "anatomy": _("Segmenting the organs"),
        "align": _("Rigid and affine registration"),
        "translate": _("Computing the synthetic MR"),
        "streams": _("Estimating the deformation"),
        "refine": _("Refining the deformation"),
        "compose": _("Building the transform"),
        "verdict": _("Estimating the error"),
        "warp": _("Warping"),
        "report": _("Writing the report"),
        "show": _("Showing the result"),
        "export": _("Writing DICOM files"),
    }
    return texts.get(stage, stage.capitalize()) + "\N{HORIZONTAL ELLIPSIS}"


def format_list(lines: list[str] | tuple[str, ...]) -> str:
    return "\n".join(f"\N{BULLET} {line}" for line in lines)
