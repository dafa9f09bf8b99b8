"""Writes an image as a derived series, with one instance at the position of each slice of a reference series."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid

from ...core.provenance import DataLoss
from ...core.volume import Volume
from ...resampling.volumes import resample_volume
from .dataset import (
    PRODUCT,
    format_decimals,
    get_content_attributes,
    get_pixel_attributes,
    get_plane_attributes,
    make_code_sequence,
    make_series_dataset,
    set_attributes,
    write_dataset,
)
from .series import Series

_SOP_CLASSES = {"CT": uid.CTImageStorage, "MR": uid.MRImageStorage, "PT": uid.PositronEmissionTomographyImageStorage}
_MIN_INTEGER_RANGE = 1000
"""Floating-point values of a wider range are rounded to integers, because many viewers ignore an MR's rescale slope."""
_PET_REQUIRED_KEYWORDS = (
    *("Units", "CountsSource", "CorrectedImage", "DecayCorrection", "CollimatorType", "FrameReferenceTime"),
    *("AcquisitionDate", "AcquisitionTime", "ActualFrameDuration", "RadiopharmaceuticalInformationSequence"),
    *("PatientOrientationCodeSequence", "PatientGantryRelationshipCodeSequence"),
)
_PET_OPTIONAL_KEYWORDS = ("SeriesDate", "SeriesTime", "DecayFactor", "SUVType", "PatientWeight", "PatientSize")
"""With the required ones, what a viewer needs to compute SUV. Decay is corrected to the original series time."""


def write_derived_series(
    image: Volume, reference: Series, directory: Path, source: Series | None = None, series_number: int = 9001
) -> tuple[DataLoss, ...]:
    """Write ``image`` as CT, MR or PET, or as secondary captures with geometry if its modality is none of these.

    Args:
        image: On any grid in the frame of ``reference``.
        reference: Gives the patient, the study and the slices.
        directory: Created for the files.
        source: The series that ``image`` was warped from, for its modality and acquisition parameters.
        series_number: The new SeriesNumber.

    Returns:
        What 16-bit pixels cannot hold.
    """
    modality = (image.modality or "").upper() or (source.identity.modality if source else "")
    modality = modality if modality in _SOP_CLASSES else "OT"
    title = "SYNTHETIC MR" if image.synthetic else "image" if modality == "OT" else modality
    sop_class = _SOP_CLASSES.get(modality, uid.SecondaryCaptureImageStorage)
    dataset = make_series_dataset(reference, sop_class, modality, series_number, f"Warped {title}")
    is_finite = image.voxels.dtype.kind != "f" or bool(np.isfinite(image.voxels).all())
    values = image.voxels if is_finite else image.voxels[np.isfinite(image.voxels)]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    is_integral = values.dtype.kind != "f" or modality == "CT" or (modality == "MR" and high - low > _MIN_INTEGER_RANGE)
    dtype, slope = _select_storage(low, high, is_integral)
    set_attributes(
        dataset,
        **get_content_attributes(dataset),
        **get_pixel_attributes(reference.slices[0].grid, 16, low < 0),
        DerivationDescription=f"Registered by {PRODUCT}; shapes and positions are not those acquired",
        DerivationCodeSequence=make_code_sequence("113085", "Spatial resampling"),
        Laterality="",
        SliceThickness=format_decimals([np.median(np.diff(reference.positions_mm)).round(4)]),
    )
    set_attributes(dataset, **_get_modality_attributes(modality, reference, source))
    if modality != "MR" or slope != "1":
        dataset.RescaleIntercept, dataset.RescaleSlope = "0", slope
    directory.mkdir(parents=True)
    for number, item in enumerate(reference.slices, 1):
        plane = resample_volume(image, item.grid, fill_value=low).voxels[0]
        if plane.dtype.kind == "f" or slope != "1":
            plane = np.rint(np.nan_to_num(plane, nan=low, posinf=high, neginf=low) / float(slope))
        set_attributes(dataset, **get_plane_attributes(item.grid), InstanceNumber=number)
        if modality == "PT":
            dataset.ImageIndex = number
        dataset.add_new("PixelData", "OW", plane.astype(dtype).tobytes())
        write_dataset(dataset, directory / f"{number:04}.dcm")
    message = f"The derived series holds {low:g} or {high:g} where the image is not finite."
    return () if is_finite else (DataLoss(message, caps_verdict=False),)


def _select_storage(low: float, high: float, is_integral: bool) -> tuple[str, str]:
    """A 16-bit type and the rescale slope, which is 1 if ``is_integral`` and the values fit."""
    dtype, max_value = ("<i2", 32767) if low < 0 else ("<u2", 65535)
    magnitude = max(-low, high)
    if magnitude == 0 or (is_integral and max(-low - 1, high) <= max_value):
        return dtype, "1"
    return dtype, f"{magnitude / (max_value - 1):.6g}"


def _get_modality_attributes(modality: str, reference: Series, source: Series | None) -> dict[str, Any]:
    """The attributes that the standard requires of an image of ``modality``, from ``source`` where it has them."""

    def copy_attributes(*keywords: str) -> dict[str, Any]:
        return {keyword: source.slices[0].get_attribute(keyword) if source else None for keyword in keywords}

    if modality == "PT":
        optional = {key: value for key, value in copy_attributes(*_PET_OPTIONAL_KEYWORDS).items() if value is not None}
        attributes = copy_attributes(*_PET_REQUIRED_KEYWORDS) | optional
        sequences = {key: deepcopy(list(value or ())) for key, value in attributes.items() if key.endswith("Sequence")}
        geometry = {"SeriesType": ["STATIC", "IMAGE"], "NumberOfSlices": len(reference.slices)}
        return attributes | sequences | geometry | {"ImageType": ["DERIVED", "PRIMARY"]}
    attributes = {"PatientPosition": str(reference.header.get("PatientPosition") or "")}
    if modality == "OT":
        conversion = {"ConversionType": "WSD", "RescaleType": "US", "PatientOrientation": ""}
        return attributes | conversion | {"ImageType": ["DERIVED", "SECONDARY"]}
    if modality == "CT":
        return (
            attributes
            | copy_attributes("KVP")
            | {"ImageType": ["DERIVED", "SECONDARY", "AXIAL"], "AcquisitionNumber": None}
        )
    attributes |= copy_attributes("ScanningSequence", "SequenceVariant", "MRAcquisitionType", "EchoTrainLength")
    attributes |= copy_attributes("RepetitionTime", "EchoTime") | {"ImageType": ["DERIVED", "SECONDARY", "OTHER"]}
    attributes["ScanningSequence"] = attributes["ScanningSequence"] or "RM"
    attributes["SequenceVariant"] = attributes["SequenceVariant"] or "NONE"
    inversion = copy_attributes("InversionTime") if "IR" in attributes["ScanningSequence"] else {}
    return attributes | inversion | {"ScanOptions": ""}
