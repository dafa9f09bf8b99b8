"""Reads DICOM headers, without pixel data."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pydicom
from pydicom import Dataset
from pydicom.dataelem import RawDataElement

from ...core.provenance import DicomIdentity
from ...errors import InputError
from ..paths import list_files, make_corrupt_file_error

_UNDEFINED_LENGTH = 0xFFFFFFFF


def read_header(path: Path) -> Dataset | None:
    """Return ``None`` if the file is not DICOM. Raises `InputError` if it is DICOM but cannot be parsed."""
    try:
        with open(path, "rb") as file:
            start = file.read(132)
            has_preamble = start[128:] == b"DICM"
            # Old files have no preamble and begin with group 2 or 8.
            if not has_preamble and start[:2] not in (b"\x02\x00", b"\x08\x00"):
                is_truncated_preamble = not any(start) and path.name[-1].isdigit() and not file.read(1)
                if is_truncated_preamble or path.suffix.lower() in (".dcm", ".ima"):
                    raise make_corrupt_file_error(path)
                return None
            file.seek(0)
            try:
                header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
            except Exception:
                header = None
    except OSError as error:
        raise InputError(str(error.strerror), path=path) from error
    if has_preamble and not header:
        raise make_corrupt_file_error(path)
    return header or None


def find_object(path: Path, modalities: Sequence[str], scan: DicomIdentity | None = None) -> tuple[Path, Dataset]:
    """The only object of one of ``modalities`` in a file or directory. Among several, those of ``scan`` count."""
    found, errors, other_modalities = [], [], set()
    for file in list_files(path):
        try:
            header = read_header(file)
        except InputError as error:
            errors.append(error)
            continue
        if header and header.get("Modality") in modalities:
            found.append((file, header))
        elif header:
            other_modalities.add(str(header.get("Modality") or "of unknown modality"))
    if not found:
        actual = f"DICOM {', '.join(sorted(other_modalities))}" if other_modalities else "no DICOM object"
        raise (errors or [InputError(f"expected a DICOM {' or '.join(modalities)}, found {actual}", path=path)])[0]
    if scan and len(found) > 1:
        found = [
            (file, header) for file, header in found if scan.frame_of_reference_uid in _get_frames(header)
        ] or found
    if len(found) > 1:
        kinds = ", ".join(header.Modality for _, header in found)
        raise InputError(f"the directory holds {len(found)} objects ({kinds}); give the path of one file", path=path)
    file, header = found[0]
    # pydicom accepts a file that ends inside its last element.
    last = header.get_item(max(header.keys()))
    if isinstance(last, RawDataElement) and len(last.value or b"") < last.length != _UNDEFINED_LENGTH:
        raise make_corrupt_file_error(file)
    return file, header


def get_identity(header: Dataset, frame_uid: str | None = None, series_uid: str | None = None) -> DicomIdentity:
    """The identity of ``header``. The two UIDs override its own, for an object that describes another series."""

    def get_text(keyword: str) -> str:
        return str(header.get(keyword) or "").strip()

    return DicomIdentity(
        patient_id=get_text("PatientID"),
        frame_of_reference_uid=get_text("FrameOfReferenceUID") if frame_uid is None else frame_uid,
        modality=get_text("Modality"),
        series_uid=get_text("SeriesInstanceUID") if series_uid is None else series_uid,
        patient_name=get_text("PatientName"),
        series_description=get_text("SeriesDescription"),
        series_date=get_text("SeriesDate") or get_text("StudyDate"),
    )


@contextmanager
def report_corruption(path: Path) -> Iterator[None]:
    """Convert the errors of pydicom, which parses lazily and raises many types, into one `InputError`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise make_corrupt_file_error(path) from error


def _get_frames(header: Dataset) -> set[str]:
    items = (header, *header.get("ReferencedFrameOfReferenceSequence", ()))
    return {item.FrameOfReferenceUID for item in items if "FrameOfReferenceUID" in item}
