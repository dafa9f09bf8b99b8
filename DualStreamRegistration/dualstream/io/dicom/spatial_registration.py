"""Spatial Registration and Deformable Spatial Registration objects (DICOM PS3.3 C.20.2 and C.20.3).

An object's own frame of reference, the registered frame, is that of the fixed scan. The two kinds point in opposite
directions: a matrix maps source (moving) points to the registered frame, and a deformation maps registered points to
the source frame, as ITK does.
"""

from functools import reduce
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset
from pydicom.uid import DeformableSpatialRegistrationStorage, SpatialRegistrationStorage

from ...core.affine import apply_matrix, compute_max_log_scale, fit_affine
from ...core.field import Field, Transform
from ...core.grid import Grid
from ...core.grid_operations import orthogonalize_grid
from ...core.provenance import DataLoss, DicomIdentity
from ...core.validation import validate_grid_size
from ...errors import InputError
from .dataset import (
    format_decimals,
    get_content_attributes,
    make_code_sequence,
    make_image_references,
    make_item,
    make_right_handed,
    make_series_dataset,
    make_series_reference,
    set_attributes,
    validate_reference,
    write_dataset,
)
from .headers import get_identity, report_corruption
from .series import Series, parse_orientation

_MAX_RIGID_LOG_SCALE = 1e-4


class StoredTransform(NamedTuple):
    """A transform that was read from a file."""

    mapping: Transform
    """A 4x4 matrix or a field, in LPS millimetres, from fixed points to moving points unless `is_reversed`."""
    is_reversed: bool = False
    """True if the frames of reference of a deformable registration object show that it maps moving points."""
    fixed: DicomIdentity | None = None
    """The patient and the frame of reference of each side, which only a registration object states."""
    moving: DicomIdentity | None = None
    losses: tuple[DataLoss, ...] = ()


class _Source(NamedTuple):
    frame_of_reference_uid: str
    mapping: Transform
    """From the registered frame to this one."""
    losses: tuple[DataLoss, ...] = ()


def read_registration(
    path: Path, dataset: Dataset, fixed: DicomIdentity | None, moving: DicomIdentity | None
) -> StoredTransform:
    """Select the transform between the frames of ``fixed`` and ``moving``. By default the registered frame is fixed."""
    with report_corruption(path):
        registered = _Source(str(dataset.FrameOfReferenceUID), np.eye(4))
        sources = [_parse_matrix_item(item) for item in dataset.get("RegistrationSequence", ())]
        sources += [_parse_deformation_item(item, path) for item in dataset.get("DeformableRegistrationSequence", ())]
    if not sources:
        raise InputError("the object has no RegistrationSequence or DeformableRegistrationSequence", path=path)

    def is_registered_frame(source: _Source) -> bool:
        is_identity = not isinstance(source.mapping, Field) and np.allclose(source.mapping, np.eye(4))
        return is_identity and source.frame_of_reference_uid in ("", registered.frame_of_reference_uid)

    def matches_scan(source: _Source, scan: DicomIdentity | None) -> bool:
        frame = scan.frame_of_reference_uid if scan else ""
        # An item may name its images instead of its frame.
        is_unnamed = not source.frame_of_reference_uid and frame != registered.frame_of_reference_uid
        return is_unnamed or frame in ("", source.frame_of_reference_uid)

    sources = [source for source in sources if not is_registered_frame(source)] or sources[:1]
    linear_sources = [source for source in sources if not isinstance(source.mapping, Field)]
    for pairs in (
        [(registered, source) for source in sources],
        [(source, registered) for source in sources],
        list(permutations(linear_sources, 2)),
    ):
        if candidates := [(a, b) for a, b in pairs if matches_scan(a, fixed) and matches_scan(b, moving)]:
            break
    else:
        raise InputError(
            "the registration object does not connect the frames of reference of these two scans", path=path
        )
    if len(candidates) > 1:
        raise InputError(
            f"the object holds {len(candidates)} registrations; give both scans as DICOM, so that one can be selected",
            path=path,
        )
    first, second = candidates[0]
    if isinstance(first.mapping, Field) or isinstance(second.mapping, Field):
        mapping = first.mapping if isinstance(first.mapping, Field) else second.mapping
    else:
        mapping = second.mapping @ np.linalg.inv(first.mapping)
    identities = [get_identity(dataset, source.frame_of_reference_uid, "") for source in (first, second)]
    return StoredTransform(
        mapping, isinstance(first.mapping, Field), identities[0], identities[1], first.losses + second.losses
    )


def write_registration(fixed_to_moving: Transform, fixed: Series, moving: Series, path: Path) -> None:
    """Write a 4x4 matrix as a Spatial Registration, or a field as a Deformable Spatial Registration."""
    validate_reference(moving)
    codes = (
        make_code_sequence("125021", "Frame of Reference Identity"),
        make_code_sequence("125024", "Image Content-based Alignment"),
    )
    if isinstance(fixed_to_moving, Field):
        dataset = make_series_dataset(
            fixed, DeformableSpatialRegistrationStorage, "REG", 9003, "Deformable registration"
        )
        dataset.DeformableRegistrationSequence = [
            make_item(
                SourceFrameOfReferenceUID=series.identity.frame_of_reference_uid,
                ReferencedImageSequence=make_image_references(series),
                RegistrationTypeCodeSequence=code,
            )
            for series, code in ((moving, codes[1]), (fixed, codes[0]))
        ]
        deformation = dataset.DeformableRegistrationSequence[0]
        deformation.PreDeformationMatrixRegistrationSequence = _make_matrix_sequence(np.eye(4))
        deformation.PostDeformationMatrixRegistrationSequence = _make_matrix_sequence(np.eye(4))
        deformation.DeformableRegistrationGridSequence = [_make_grid_item(fixed_to_moving)]
        label = "DEFORMABLE"
    else:
        matrices = _make_matrix_sequence(np.eye(4)), _make_matrix_sequence(np.linalg.inv(fixed_to_moving))
        label = matrices[1][0].FrameOfReferenceTransformationMatrixType
        dataset = make_series_dataset(fixed, SpatialRegistrationStorage, "REG", 9006, f"{label.title()} registration")
        dataset.RegistrationSequence = [
            make_item(
                FrameOfReferenceUID=series.identity.frame_of_reference_uid,
                ReferencedImageSequence=make_image_references(series),
                MatrixRegistrationSequence=[make_item(RegistrationTypeCodeSequence=code, MatrixSequence=matrix)],
            )
            for series, code, matrix in zip((fixed, moving), codes, matrices, strict=True)
        ]
    set_attributes(dataset, **get_content_attributes(dataset, label), Laterality="")
    dataset.ReferencedSeriesSequence = [make_series_reference(fixed)]
    if (study_uid := moving.header.StudyInstanceUID) == dataset.StudyInstanceUID:
        dataset.ReferencedSeriesSequence.append(make_series_reference(moving))
    else:
        study = make_item(StudyInstanceUID=study_uid, ReferencedSeriesSequence=[make_series_reference(moving)])
        dataset.StudiesContainingOtherReferencedInstancesSequence = [study]
    write_dataset(dataset, path)


def _multiply_matrices(sequence: list[Dataset] | None) -> np.ndarray:
    """The product of a matrix sequence, whose first item is applied first."""
    matrices = (np.array(item.FrameOfReferenceTransformationMatrix, float).reshape(4, 4) for item in sequence or ())
    return reduce(lambda product, matrix: matrix @ product, matrices, np.eye(4))


def _parse_matrix_item(item: Dataset) -> _Source:
    to_registered = _multiply_matrices(item.MatrixRegistrationSequence[0].MatrixSequence)
    return _Source(str(item.get("FrameOfReferenceUID") or ""), np.linalg.inv(to_registered))


def _parse_deformation_item(item: Dataset, path: Path) -> _Source:
    """A grid point ``p`` maps to ``post(pre(p) + vector(p))``."""
    frame = str(item.SourceFrameOfReferenceUID)
    pre, post = (
        _multiply_matrices(item.get(f"{step}DeformationMatrixRegistrationSequence")) for step in ("Pre", "Post")
    )
    if not item.get("DeformableRegistrationGridSequence"):
        return _Source(frame, post @ pre)
    stored = item.DeformableRegistrationGridSequence[0]
    shape, origin = tuple(stored.GridDimensions)[::-1], np.array(stored.ImagePositionPatient, float)
    validate_grid_size(shape, path, 3)
    grid = Grid.from_parts(shape, stored.GridResolution, origin, parse_orientation(stored.ImageOrientationPatient))
    vectors = np.frombuffer(stored.VectorGridData, "<f4").reshape(*shape, 3).copy()
    losses = []
    # The standard marks a point without a deformation by NaN.
    if (is_undefined := np.isnan(vectors).any(-1)).any():
        defined, undefined = grid.points()[~is_undefined], grid.points()[is_undefined]
        vectors[is_undefined] = (
            apply_matrix(fit_affine(defined, defined + vectors[~is_undefined]), undefined) - undefined
        )
        message = f"An affine fit replaces the {is_undefined.mean():.1%} of the registration object that is undefined."
        losses.append(DataLoss(message))
    for index, plane in enumerate(vectors if not np.allclose([pre, post], np.eye(4), 0, 1e-9) else ()):
        points = grid.get_subgrid((index, 0, 0), (index + 1, *shape[1:])).points()[0]
        plane[:] = apply_matrix(post, apply_matrix(pre, points) + plane) - points
    return _Source(frame, Field(vectors, grid), tuple(losses))


def _make_matrix_sequence(matrix: np.ndarray) -> list[Dataset]:
    is_rigid = compute_max_log_scale(matrix) < _MAX_RIGID_LOG_SCALE and np.linalg.det(matrix) > 0
    item = make_item(
        FrameOfReferenceTransformationMatrixType="RIGID" if is_rigid else "AFFINE",
        FrameOfReferenceTransformationMatrix=format_decimals(matrix.ravel()),
    )
    return [item]


def _make_grid_item(field: Field) -> Dataset:
    if orthogonalize_grid(field.grid) is not field.grid:
        raise InputError("a DICOM registration object cannot hold a field on a sheared grid")
    vectors, grid = make_right_handed(field.vectors, field.grid)
    return make_item(
        ImagePositionPatient=format_decimals(grid.origin),
        ImageOrientationPatient=format_decimals(grid.direction[:, :2].T.ravel()),
        GridDimensions=list(grid.shape[::-1]),
        GridResolution=grid.spacing.tolist(),
        VectorGridData=vectors.astype("<f4", copy=False).tobytes(),
    )
