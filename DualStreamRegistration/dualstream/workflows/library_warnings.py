"""A process-wide setting that only entry points apply. Apart from `process`, since training runs without SimpleITK."""

import warnings

import SimpleITK as sitk


def silence_library_warnings() -> None:
    """Warnings from pydicom and ITK quote attribute values and paths, which may identify the patient."""
    warnings.filterwarnings("ignore", module=r"pydicom\.")
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
