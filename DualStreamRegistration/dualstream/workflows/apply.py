"""Applies a saved transform to one file, and writes the output in the format that its name gives."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..atomic_write import stage_outputs
from ..core.field import Field, fit_affine_to_field
from ..core.grid import Grid
from ..core.points import Points
from ..core.provenance import DataLoss, DicomIdentity
from ..core.segmentation import Segmentation, SpatialData
from ..core.volume import Volume
from ..errors import InputError, attribute_errors
from ..io import result_directory
from ..io.dicom.derived_series import write_derived_series
from ..io.dicom.rtdose import write_rtdose
from ..io.images import get_series, write_volume
from ..io.paths import require_path
from ..io.points import write_points
from ..io.segmentations import write_segmentation
from ..io.transforms import read_transform
from ..resampling.transform_pair import TransformPair
from .checked_transform import CheckedTransform
from .fingerprint import compute_fingerprint
from .gate import require_export_allowed
from .result import StoredResult, load_result
from .sources import DataKind, SourceReader, is_dose, omit_series_option

POINT_SAMPLING_MARGIN_MM = 50.0
"""The margin around points within which a B-spline or a chain is sampled if there is no reference."""
_TRANSFORM_FILE_PAIRS = (
    (result_directory.TRANSFORM, result_directory.INVERSE),
    (result_directory.NRRD_TRANSFORM, result_directory.NRRD_INVERSE),
)


@dataclass(frozen=True, kw_only=True)
class ApplyRequest:
    """The fields are named like the options of ``dualstream apply``."""

    transform: list[Path]
    """A result directory, or transform files in the order of ``antsApplyTransforms``."""
    kind: DataKind
    source: Path
    out: Path
    inverse: bool = False
    reference: Path | None = None
    drawn_on: Path | None = None
    series: str | None = None
    reference_series: str | None = None
    point_coordinates: str | None = None
    nifti_form: str | None = None
    overwrite: bool = False
    export_failed: bool = False
    allow_different_patients: bool = False


def apply_transform(request: ApplyRequest) -> tuple[str | None, tuple[DataLoss, ...]]:
    """Write ``request.out``, completely or not at all. Returns the transform's verdict, if any, and the losses."""
    out = request.out
    if out.is_dir() and (request.kind != "image" or not _is_dicom_name(out)):
        raise InputError("this is a directory; give the name of the file to write", path=out)
    input_paths = filter(None, (*request.transform, request.source, request.reference, request.drawn_on))
    slice_paths = list(out.glob(result_directory.SLICE_PATTERN))
    with stage_outputs(
        out.parent, out.name, request.overwrite, lambda _: slice_paths, input_paths
    ) as staging_directory:
        data, reference, drawn_on = _read_data(request)
        with attribute_errors("transform"):
            transform, inverse, losses = _open_transform(request, data, reference, drawn_on)
        verdict_level = transform.record.get("verdict")
        if _is_dicom_name(out):
            require_export_allowed(verdict_level, request.export_failed)
        warped = transform.warp_data(
            request.kind,
            data,
            inverse=inverse,
            reference=reference,
            drawn_on=drawn_on,
            export_failed=request.export_failed,
            allow_different_patients=request.allow_different_patients,
        )
        try:
            losses += warped.losses + _write_output(request, warped, data, reference, staging_directory / out.name)
        except InputError as error:
            error.path = out
            raise
    return verdict_level, losses


def _is_dicom_name(path: Path) -> bool:
    return path.suffix.lower() in ("", ".dcm")


def _read_data(request: ApplyRequest) -> tuple[SpatialData, Volume | None, Volume | None]:
    """Return the data to warp, the reference and the scan that the data was drawn on."""
    reader = SourceReader(request.point_coordinates, request.nifti_form)
    is_volume = request.kind in ("image", "dose")
    with attribute_errors("reference", series="reference_series"):
        reference = reader.load_volume(request.reference, request.reference_series) if request.reference else None
    with attribute_errors("drawn_on"), omit_series_option() if is_volume else nullcontext():
        series = None if is_volume else request.series
        drawn_on = reader.load_volume(request.drawn_on, series) if request.drawn_on else None
    if _is_dicom_name(request.out) and request.kind != "points" and not get_series(reference):
        raise InputError("DICOM output needs the series that it belongs to; give it as `reference`", path=request.out)
    with attribute_errors(request.kind):
        return reader.load_data(request.kind, request.source, drawn_on, request.series), reference, drawn_on


def _open_transform(
    request: ApplyRequest, data: SpatialData, reference: Volume | None, drawn_on: Volume | None
) -> tuple[CheckedTransform, bool, tuple[DataLoss, ...]]:
    """Return the transform, whether the data goes from its fixed to its moving scan, and the losses in reading it."""
    paths, inverse = [require_path(path) for path in request.transform], request.inverse
    path = paths[0]
    is_result = any((path / name).exists() for name in (result_directory.REPORT, result_directory.TRANSFORM))
    if len(paths) == 1 and is_result:
        return load_result(path), inverse, ()
    if len(paths) == 1 and (path.parent / result_directory.REPORT).exists():
        for names in (*_TRANSFORM_FILE_PAIRS, (result_directory.RIGID, "")):
            if path.name in names:
                return StoredResult(path.parent, names), inverse != (path.name == names[1]), ()
    if isinstance(data, Points):
        data_grid = Grid.from_bounding_points(data.positions, 1.0, POINT_SAMPLING_MARGIN_MM)
    else:
        data_grid = data.grid
    source = data.identity or (drawn_on.identity if drawn_on else None)
    target = reference.identity if reference else None
    stored = read_transform(paths, reference.grid if reference and not inverse else data_grid, target, source)
    if isinstance(data, Points) and not (inverse or reference) and isinstance(stored.mapping, Field):
        # A B-spline has to be sampled where the points arrive, which can be far from where they start.
        fixed_region = data_grid.apply_affine(np.linalg.inv(fit_affine_to_field(stored.mapping)))
        stored = read_transform(paths, fixed_region, target, source)
    transforms = TransformPair(None, stored.mapping) if stored.is_reversed else TransformPair(stored.mapping)
    identities = {side: identity for side in ("fixed", "moving") if (identity := getattr(stored, side))}
    # The frames of reference of a DICOM registration object decide its direction, wherever they can.
    if len({identity.frame_of_reference_uid for identity in identities.values()}) == 2 and (source or target):
        inverse = False
    fingerprints = {
        side: compute_fingerprint(identity=DicomIdentity(identity.patient_id)) for side, identity in identities.items()
    }
    return CheckedTransform(transforms, {"fingerprints": fingerprints}), inverse, stored.losses


def _write_output(
    request: ApplyRequest, warped: SpatialData, source: Any, reference: Volume | None, path: Path
) -> tuple[DataLoss, ...]:
    series = get_series(reference)
    if isinstance(warped, Segmentation):
        return write_segmentation(warped, path, series)
    if isinstance(warped, Points):
        write_points(warped, path)
    elif not (series and _is_dicom_name(path)):
        write_volume(warped, path)
    elif request.kind == "dose" or is_dose(source):
        write_rtdose(warped, series, path, get_series(source))
    else:
        return write_derived_series(warped, series, path, get_series(source))
    return ()
