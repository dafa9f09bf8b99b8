"""What all exported DICOM objects share: they belong to the patient, study and frame of a reference series."""

import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, dcmwrite
from pydicom.uid import generate_uid
from pydicom.valuerep import format_number_as_ds

from ...core.grid import Grid
from ...errors import InputError
from ...version import __version__
from .series import Series, Slice

PRODUCT = "DualStreamRegistration"
_COPIED_KEYWORDS = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyInstanceUID", "StudyDate", "StudyTime"),
    *("StudyID", "AccessionNumber", "ReferringPhysicianName", "FrameOfReferenceUID", "PositionReferenceIndicator"),
)
_OPTIONAL_KEYWORDS = ("IssuerOfPatientID", "StudyDescription")
_VALUE_PATTERNS = {
    "PatientSex": "[MFO]",
    **dict.fromkeys(("PatientBirthDate", "StudyDate"), r"\d{8}"),
    "StudyTime": r"(\d\d){1,3}(\.\d{1,6})?",
    **dict.fromkeys(("StudyID", "AccessionNumber"), ".{0,16}"),
}
"""Attributes that may be empty, and that anonymisers often fill with invalid values."""
_LONG_STRING_BYTES = 64


def set_attributes(dataset: Dataset, **attributes: Any) -> Dataset:
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def make_item(**attributes: Any) -> Dataset:
    return set_attributes(Dataset(), **attributes)


def make_code_sequence(value: str, meaning: str, scheme: str = "DCM") -> list[Dataset]:
    return [make_item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def format_decimals(values: Iterable[float]) -> list[str]:
    return [format_number_as_ds(round(float(value), 9) + 0.0) for value in values]


def format_long_string(text: str) -> str:
    """``text`` without the characters and the length that the value representation LO forbids."""
    printable = "".join(character if character.isprintable() and character != "\\" else " " for character in text)
    return printable.encode()[:_LONG_STRING_BYTES].decode(errors="ignore")


def make_series_dataset(reference: Series, sop_class: str, modality: str, number: int, description: str) -> Dataset:
    """The first instance of a new series in the patient, study and frame of reference of ``reference``.

    ``highdicom.SOPClass`` would do this too, but it loads the standard's attribute tables, which takes seconds.
    """
    validate_reference(reference)
    date, time = datetime.now().strftime("%Y%m%d %H%M%S").split()
    keywords = (*_COPIED_KEYWORDS, *(keyword for keyword in _OPTIONAL_KEYWORDS if keyword in reference.header))
    return make_item(
        **{keyword: _get_valid_text(reference.header, keyword) for keyword in keywords},
        SOPClassUID=sop_class,
        InstanceCreationDate=date,
        InstanceCreationTime=time,
        InstanceNumber=1,
        Modality=modality,
        SeriesInstanceUID=generate_uid(None),
        SeriesNumber=number,
        SeriesDate=date,
        SeriesTime=time,
        SeriesDescription=f"{description} (research use)",
        Manufacturer=PRODUCT,
        ManufacturerModelName=PRODUCT,
        DeviceSerialNumber="0",
        SoftwareVersions=__version__,
    )


def _get_valid_text(header: Dataset, keyword: str) -> str:
    text = str(header.get(keyword) or "")
    return text if re.fullmatch(_VALUE_PATTERNS.get(keyword, "(?s).*"), text) else ""


def validate_reference(series: Series) -> None:
    if not series.can_be_referenced:
        raise InputError("the DICOM series lacks the study, series, image or frame UIDs that an export must reference")


def get_content_attributes(dataset: Dataset, label: str | None = None) -> dict[str, Any]:
    """The content date and time of ``dataset`` and, given a ``label``, its Content Identification macro."""
    attributes = {"ContentDate": dataset.SeriesDate, "ContentTime": dataset.SeriesTime}
    identification = {"ContentLabel": label, "ContentDescription": dataset.SeriesDescription, "ContentCreatorName": ""}
    return attributes | identification if label else attributes


def get_plane_attributes(grid: Grid) -> dict[str, Any]:
    """The position, orientation and pixel spacing of the first slice of ``grid``."""
    return {
        "ImagePositionPatient": format_decimals(grid.origin),
        "ImageOrientationPatient": format_decimals(grid.direction[:, :2].T.ravel()),
        "PixelSpacing": format_decimals(grid.spacing[1::-1]),
    }


def get_pixel_attributes(grid: Grid, bit_count: int, is_signed: bool = False) -> dict[str, Any]:
    return {
        "Rows": grid.shape[1],
        "Columns": grid.shape[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": bit_count,
        "BitsStored": bit_count,
        "HighBit": bit_count - 1,
        "PixelRepresentation": int(is_signed),
    }


def make_right_handed(values: np.ndarray, grid: Grid) -> tuple[np.ndarray, Grid]:
    """Reverse the slices of ``values`` if needed: DICOM's third axis is the cross product of the first two."""
    if np.linalg.det(grid.direction) > 0:
        return values, grid
    origin = grid.to_world((0, 0, grid.shape[0] - 1))
    return values[::-1], Grid.from_parts(grid.shape, grid.spacing, origin, grid.direction * (1, 1, -1))


def make_image_reference(item: Slice, include_frame: bool = True) -> Dataset:
    reference = make_item(
        ReferencedSOPClassUID=item.header.SOPClassUID, ReferencedSOPInstanceUID=item.header.SOPInstanceUID
    )
    if include_frame and item.frame_index is not None:
        reference.ReferencedFrameNumber = item.frame_index + 1
    return reference


def make_image_references(series: Series) -> list[Dataset]:
    """One reference for each file of ``series``."""
    return [make_image_reference(item, False) for item in {item.path: item for item in series.slices}.values()]


def make_series_reference(series: Series) -> Dataset:
    return make_item(
        SeriesInstanceUID=series.identity.series_uid, ReferencedInstanceSequence=make_image_references(series)
    )


def write_dataset(dataset: Dataset, path: Path, texts: Iterable[str] = ()) -> None:
    """Write ``dataset`` under a new SOPInstanceUID, in implicit VR, which has no limit on a contour's length.

    UTF-8 is declared only if a top-level attribute or one of the nested ``texts`` needs it: old systems refuse it.
    """
    dataset.SOPInstanceUID = generate_uid(None)
    values = (str(element.value) for element in dataset if element.VR in ("PN", "LO", "SH"))
    if not all(text.isascii() for text in (*values, *texts)):
        dataset.SpecificCharacterSet = "ISO_IR 192"
    dcmwrite(path, dataset, implicit_vr=True, little_endian=True, enforce_file_format=True)
