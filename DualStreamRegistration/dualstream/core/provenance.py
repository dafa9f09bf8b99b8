"""Where data came from, and what was lost on the way."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class DicomIdentity:
    """The patient and coordinate system of a DICOM object. Identifiers are kept out of ``repr``, and so of logs."""

    patient_id: str = field(default="", repr=False)
    frame_of_reference_uid: str = field(default="", repr=False)
    modality: str = ""
    """DICOM's term: ``CT``, ``MR``, ``PT``, ``RTDOSE``, ``RTSTRUCT``, ``SEG``, ``REG`` and so on."""
    series_uid: str = field(default="", repr=False)
    """For an RTSTRUCT or a SEG, the series that it references."""
    patient_name: str = field(default="", repr=False)
    series_description: str = field(default="", repr=False)
    series_date: str = field(default="", repr=False)
    """``YYYYMMDD``."""


@dataclass(frozen=True)
class DataLoss:
    """Something that was dropped, truncated or interpolated while data was read, warped or written."""

    message: str
    """A whole sentence, without a path."""
    structure: str = ""
    """The name of the affected segment, if there is one."""
    caps_verdict: bool = True
    """False if the result is as reliable as without it."""
