"""The one DICOM export: which objects are written, and under which names."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..atomic_write import stage_outputs
from ..core.field import Field, Transform
from ..core.modality import find_hounsfield_offset
from ..core.provenance import DataLoss
from ..core.segmentation import Segmentation
from ..core.volume import Modality, Volume
from ..errors import InputError
from ..io.dicom.derived_series import write_derived_series
from ..io.dicom.rtdose import write_rtdose
from ..io.dicom.series import Series
from ..io.dicom.spatial_registration import write_registration
from ..io.result_directory import REGISTRATION, SLICE_PATTERN
from ..io.segmentations import write_segmentation
from .gate import require_export_allowed

RIGID_REGISTRATION = "rigid_registration.dcm"
RTSTRUCT, SEG = "rtstruct.dcm", "segmentation.seg.dcm"
WARPED_SERIES = "warped_series"
IMAGE_SERIES_NUMBER = 9010
"""Further images get the series numbers that follow this one."""
ON_MOVING = "on_moving"
MISSING_UIDS = "lacks the study, series, image or frame of reference UIDs that exported objects must refer to"
_FILE_PATTERNS = (
    *(REGISTRATION, RIGID_REGISTRATION, RTSTRUCT, SEG, "rtdose_[0-9].dcm", "rtdose_[0-9][0-9].dcm"),
    *(f"{name}/{SLICE_PATTERN}" for name in (WARPED_SERIES, "image_[0-9]", "image_[0-9][0-9]")),
)


@dataclass(frozen=True, eq=False)
class SourcedVolume:
    """A warped dose or image, and the series that it was read from."""

    volume: Volume
    source: Series | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class DicomContent:
    """What to export onto the fixed series, in its coordinates and on any grid."""

    fixed_to_moving: Transform | None = None
    """A matrix becomes a Spatial Registration object, and a field a Deformable Spatial Registration object."""
    rigid_matrix: np.ndarray | None = None
    """The rigid part, which is exported beside a field."""
    warped: Volume | None = None
    segmentation: Segmentation | None = None
    write_seg: bool = False
    """Export `segmentation` as a SEG as well as an RTSTRUCT."""
    doses: tuple[SourcedVolume, ...] = ()
    images: tuple[SourcedVolume, ...] = ()
    on_moving: DicomContent | None = None
    """What to export onto the moving series, in a subdirectory."""


def assign_modality(warped: Volume, moving: Volume, modality: Modality) -> Volume:
    """Return ``warped`` with ``modality``. A CT is converted to Hounsfield units if ``moving`` has an offset."""
    offset = find_hounsfield_offset(moving.voxels) if modality == "ct" else None
    return replace(warped, voxels=warped.voxels - np.float32(offset) if offset else warped.voxels, modality=modality)


def export_dicom(
    output_directory: Path,
    fixed: Series,
    moving: Series | None,
    content: DicomContent,
    *,
    verdict_level: str,
    export_failed: bool = False,
    overwrite: bool = False,
) -> tuple[list[Path], list[DataLoss]]:
    """Export ``content`` completely or not at all. Returns the files and series directories, and the losses."""
    require_export_allowed(verdict_level, export_failed)
    if not fixed.can_be_referenced:
        raise InputError(f"the fixed series {MISSING_UIDS}")
    with stage_outputs(output_directory, REGISTRATION, overwrite, _iter_exported_files) as staging_directory:
        losses = write_dicom_objects(staging_directory, fixed, moving, content)
        paths = [output_directory / path.name for path in sorted(staging_directory.iterdir())]
    return paths, losses


def write_dicom_objects(
    directory: Path, fixed: Series | None, moving: Series | None, content: DicomContent
) -> list[DataLoss]:
    """Write into a staging ``directory`` the objects whose series are known. The caller applies the gate."""
    losses = []
    if content.on_moving:
        losses += write_dicom_objects(directory / ON_MOVING, moving, fixed, content.on_moving)
    has_data = any((content.warped, content.segmentation, content.doses, content.images))
    if fixed is None or not (has_data or content.fixed_to_moving is not None):
        return losses
    if not fixed.can_be_referenced:
        return [*losses, DataLoss(f"DICOM export was skipped for a series that {MISSING_UIDS}.", caps_verdict=False)]
    directory.mkdir(parents=True, exist_ok=True)
    if content.warped:
        losses += write_derived_series(content.warped, fixed, directory / WARPED_SERIES, moving)
    if content.segmentation:
        losses += write_segmentation(content.segmentation, directory / RTSTRUCT, fixed)
        if content.write_seg and content.segmentation.segments:
            # The points are in the RTSTRUCT, so the SEG does not lose them.
            losses += write_segmentation(replace(content.segmentation, points=None), directory / SEG, fixed)
    for number, dose in enumerate(content.doses, 1):
        write_rtdose(dose.volume, fixed, directory / f"rtdose_{number}.dcm", dose.source)
    for number, image in enumerate(content.images, 1):
        losses += write_derived_series(
            image.volume, fixed, directory / f"image_{number}", image.source, IMAGE_SERIES_NUMBER + number
        )
    if content.fixed_to_moving is not None and moving and moving.can_be_referenced:
        write_registration(content.fixed_to_moving, fixed, moving, directory / REGISTRATION)
        if isinstance(content.fixed_to_moving, Field) and content.rigid_matrix is not None:
            write_registration(content.rigid_matrix, fixed, moving, directory / RIGID_REGISTRATION)
    return losses


def _iter_exported_files(directory: Path) -> Iterator[Path]:
    for pattern in _FILE_PATTERNS:
        yield from (*directory.glob(pattern), *directory.glob(f"{ON_MOVING}/{pattern}"))
