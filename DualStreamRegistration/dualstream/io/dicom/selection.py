"""Finds the volumes in a set of DICOM files from their headers, and selects one."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from ...errors import InputError
from ..paths import list_files
from .headers import read_header
from .series import Series, Slice, are_parallel, iter_slices
from .sorting import split_into_volumes

SERIES_REMEDY = "choose one with `series`"
_VOLUME_CLASSES = {
    *(uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage),
    *(uid.MRImageStorage, uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage),
    uid.PositronEmissionTomographyImageStorage,
    uid.RTDoseStorage,
}
"""SOP classes whose objects are defective, and not merely of no interest, if they have no geometry."""


def select_series(path: Path, choice: str | int | None, is_dose: bool = False) -> Series:
    """The only candidate volume in a file or directory, or the one that ``choice`` names.

    Args:
        path: A DICOM file, or a directory that is searched recursively.
        choice: A number from the error's listing, or a SeriesInstanceUID.
        is_dose: Accept only an RTDOSE. Otherwise a dose or a colour series is a candidate only if nothing else is.
    """
    volumes = _find_volumes(list_files(path), path)
    numbers = [_get_series_number(series) for series in volumes]
    keys = [f"{n}.{numbers[: i + 1].count(n)}" if numbers.count(n) > 1 else str(n) for i, n in enumerate(numbers)]
    listed = dict(zip(keys, volumes, strict=True))
    preferred = {key: series for key, series in listed.items() if _is_preferred(series, is_dose)} or listed
    if choice is not None:
        chosen = [series for key, series in listed.items() if str(choice) in (key, series.identity.series_uid)]
    else:
        chosen = list(preferred.values())
    if is_dose and chosen and not any(_is_preferred(series, is_dose) for series in chosen):
        modalities = " and ".join(sorted({series.identity.modality for series in chosen}))
        subject = "this" if choice is None else f"series {choice}"
        raise InputError(f"{subject} is {modalities}, not a dose; a DICOM dose must be an RTDOSE", path=path)
    if len(chosen) != 1:
        problem = f"there are {len(chosen)} volumes" if choice is None else f"{choice} does not name one volume"
        listing = "; ".join(f"[{key}] {_describe_series(series)}" for key, series in preferred.items())
        raise InputError(f"{problem}; {SERIES_REMEDY}: {listing}", path=path, parameter="series")
    if chosen[0].error:
        raise chosen[0].error
    return chosen[0]


def read_series_headers(files: Iterable[str | Path]) -> Series:
    """The one volume that ``files`` hold."""
    volumes = _find_volumes([Path(file) for file in files], None)
    if len(volumes) > 1:
        raise InputError(f"the DICOM files of the scan hold {len(volumes)} volumes, not one")
    if volumes[0].error:
        raise volumes[0].error
    return volumes[0]


def _find_volumes(files: list[Path], path: Path | None) -> list[Series]:
    """Every volume of two slices or more, by series number. A defective file affects only its own series."""
    stacks: dict[Hashable, list[list[Slice]]] = defaultdict(list)
    errors: dict[Path, tuple[str | None, InputError]] = {}
    seen_slices = set()
    for file in files:
        series_uid = None
        try:
            if (header := read_header(file)) is None:
                continue
            series_uid = str(header.get("SeriesInstanceUID") or "")
            slices = _read_slices(file, header)
        except InputError as error:
            errors[file] = series_uid, error
            continue
        # The doses of several beams or plans share a series, and each is one file.
        is_whole_dose = header.get("Modality") == "RTDOSE" and len(slices) > 1
        instance = str(header.get("SOPInstanceUID") or file)
        candidates = stacks[series_uid, str(header.get("PatientID")), instance if is_whole_dose else None]
        for item in slices:
            key = (series_uid, instance, str(header.get("InstanceNumber")), item.frame_index, *item.grid.origin)
            if key not in seen_slices:
                seen_slices.add(key)
                stack = next((stack for stack in candidates if are_parallel(stack[0].grid, item.grid)), None)
                if stack is None:
                    candidates.append(stack := [])
                stack.append(item)
    found = [series for candidates in stacks.values() for stack in candidates for series in split_into_volumes(stack)]
    volumes = sorted((series for series in found if len(series.slices) > 1), key=_get_series_number)
    if not volumes:
        raise next((error for _, error in errors.values()), _make_no_volume_error(found, path))
    series_errors = dict(errors.values())
    volume_uids = {series.identity.series_uid for series in volumes}
    skipped = tuple(file for file, (series_uid, _) in errors.items() if series_uid not in volume_uids)
    return [
        replace(series, error=series_errors.get(series.identity.series_uid), skipped_files=skipped)
        for series in volumes
    ]


def _read_slices(path: Path, header: Dataset) -> list[Slice]:
    """The slices of an image; none for a scout, a screen capture or an object that is not an image."""
    image_type = header.get("ImageType") or ()
    if header.get("Modality") == "SEG" or "LOCALIZER" in image_type:
        return []
    try:
        return list(iter_slices(path, header))
    except Exception as error:
        sop_class = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
        is_screen_capture = "Rows" in header and "SECONDARY" in image_type and not header.get("ImagePositionPatient")
        is_histogram_only = sop_class == uid.RTDoseStorage and "DVHSequence" in header and "Rows" not in header
        if sop_class not in _VOLUME_CLASSES or is_screen_capture or is_histogram_only:
            return []
        message = "the DICOM file is truncated, or its image position, orientation or pixel spacing is missing"
        raise InputError(message, path=path) from error


def _make_no_volume_error(single_slices: list[Series], path: Path | None) -> InputError:
    if any("MOSAIC" in (series.header.get("ImageType") or ()) for series in single_slices):
        message = "this is a Siemens mosaic, which is not supported; convert it to NIfTI, for example with dcm2niix"
    elif single_slices:
        message = "this is one slice, not a volume; give the directory that holds the whole series"
    else:
        message = "there is no image volume here; NIfTI, NRRD, MetaImage and DICOM images are supported"
    return InputError(message, path=path)


def _is_preferred(series: Series, is_dose: bool) -> bool:
    return (series.identity.modality == "RTDOSE") == is_dose and series.header.get("SamplesPerPixel", 1) == 1


def _get_series_number(series: Series) -> int:
    number = series.header.get("SeriesNumber")
    return int(number) if isinstance(number, int) else 0


def _describe_series(series: Series) -> str:
    plane = ("sagittal", "coronal", "axial")[int(np.abs(series.normal).argmax())]
    title = " ".join(
        str(series.header.get(key) or "") for key in ("Modality", "DoseSummationType", "SeriesDescription")
    )
    title = " ".join("".join(filter(str.isprintable, title)).split())
    return ", ".join(filter(None, (title, f"{len(series.slices)} {plane} slices", *series.qualifiers)))
