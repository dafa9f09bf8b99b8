"""Transform files: ITK's, displacement fields, ANTs' pairs, elastix's linear parameters and DICOM registrations.

Transforms map fixed points to moving points, in LPS millimetres.
"""

import re
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ..atomic_write import write_atomically
from ..core.field import Field, Transform
from ..core.grid import Grid
from ..core.grid_operations import get_index_bounds
from ..core.provenance import DataLoss, DicomIdentity
from ..core.sitk_image import get_sitk_grid, make_sitk_transform
from ..core.validation import validate_grid_size
from ..errors import InputError
from .dicom.headers import find_object, read_header
from .dicom.spatial_registration import StoredTransform, read_registration
from .elastix import ELASTIX_PATTERN, get_transform_matrix, read_elastix_transform
from .hdf5 import write_hdf5_transform
from .itk import READABLE_SUFFIXES, get_itk_name, read_image, take_array, write_image
from .paths import find_suffix, require_path

_HDF5_LOCK = threading.Lock()
"""ITK's copy of the HDF5 library is not thread-safe."""
_SAMPLING_SPACING_MM, _SAMPLING_MARGIN_MM = 2.5, 10.0
_QUANTUM_MM = 2.0**-10
"""Displacements in an HDF5 file are rounded to multiples of this, which leaves the low bits for compression."""
_MIN_DETERMINANT = 1e-6
_SIGNATURE_BYTES = 1 << 16
_UNSUPPORTED_FORMATS = {
    rb"ThinPlateSpline|Inverse\w+Transform": (
        "a thin-plate spline or an inverted non-linear transform; convert it to a grid transform in Slicer"
    ),
    rb"\AMGH_GPUIT_BSP": "a plastimatch B-spline; convert it with 'plastimatch xf-convert --output-type vf'",
    rb"\AMNI Transform File": "an MNI transform; convert it to an ITK transform",
    rb"(?m)^type\s*=\s*\d+.*\n\s*nxforms": "a FreeSurfer LTA transform; convert it with 'lta_convert --outitk'",
    rb"\A\s*(?:[-+.\deE]+[\s,]+){11,15}[-+.\deE]+\s*\Z": (
        "a plain matrix, as from FSL or NiftyReg, which does not state its coordinates; convert it to an ITK transform"
    ),
}


def read_transform(
    paths: str | Path | Sequence[str | Path],
    grid: Grid,
    fixed: DicomIdentity | None = None,
    moving: DicomIdentity | None = None,
) -> StoredTransform:
    """Read a transform as a 4x4 matrix if it is linear, and otherwise as a field.

    Args:
        paths: One file, or several in the order of ``antsApplyTransforms``: the first acts first on fixed points.
            ANTs' ``1Warp`` or ``1InverseWarp`` alone is combined with the ``0GenericAffine.mat`` beside it.
        grid: The region on which a B-spline or a chain is sampled.
        fixed: With ``moving``, selects the direction of a DICOM registration object by its frames of reference.
        moving: See ``fixed``.
    """
    files = [require_path(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
    if not (dicom_files := [file for file in files if _is_dicom_object(file)]):
        stored = _read_chain(files, grid)
    elif len(files) > 1:
        raise InputError("a DICOM registration object cannot be combined with other transforms", path=dicom_files[0])
    else:
        stored = read_registration(*find_object(files[0], ("REG",)), fixed, moving)
    mapping = stored.mapping
    if not np.isfinite(mapping.vectors if isinstance(mapping, Field) else mapping).all():
        raise InputError("the transform holds values that are not finite", path=files[0])
    if not isinstance(mapping, Field) and abs(np.linalg.det(mapping)) < _MIN_DETERMINANT:
        raise InputError("the transform's matrix is singular", path=files[0])
    return stored


def write_transform(transform: Transform, path: str | Path) -> None:
    """Write an ITK transform as ``.h5``, or a field as a vector ``.nrrd``, atomically."""
    path = Path(path)
    if isinstance(transform, Field):
        grid, vectors = transform.grid, np.ascontiguousarray(transform.vectors, np.float32)
        if path.suffix == ".nrrd":
            write_image(vectors, grid, path, {}, compress=False)
            return
        name, parameters = "DisplacementField", np.rint(vectors.reshape(-1, 3) / _QUANTUM_MM) * _QUANTUM_MM
        fixed_parameters = np.concatenate([grid.shape[::-1], grid.origin, grid.spacing, grid.direction.ravel()])
    else:
        name, fixed_parameters, parameters = "Affine", np.zeros(3), np.append(transform[:3, :3], transform[:3, 3])
    with write_atomically(path) as partial_path:
        write_hdf5_transform(partial_path, f"{name}Transform_double_3_3", fixed_parameters, parameters)


def _is_dicom_object(path: Path) -> bool:
    return path.is_dir() or (not find_suffix(path, READABLE_SUFFIXES) and read_header(path) is not None)


def _read_chain(files: list[Path], grid: Grid) -> StoredTransform:
    steps, losses = [_read_step(file) for file in files], []
    match = re.fullmatch(r"(.*)1(Inverse)?Warp\.nii(\.gz)?", files[0].name) if len(files) == 1 else None
    if match and (affine_path := files[0].with_name(f"{match[1]}0GenericAffine.mat")).is_file():
        affine = _read_step(affine_path)
        steps = [np.linalg.inv(affine), *steps] if match[2] and isinstance(affine, np.ndarray) else [*steps, affine]
        losses.append(DataLoss("ANTs' warp was combined with the 0GenericAffine.mat beside it.", caps_verdict=False))
    if len(steps) == 1 and not isinstance(steps[0], sitk.Transform):
        return StoredTransform(steps[0])
    # A composite transform applies its last member first.
    chain = sitk.CompositeTransform([_convert_to_itk(step) for step in reversed(steps)])
    if chain.IsLinear():
        return StoredTransform(get_transform_matrix(chain))
    if isinstance(steps[0], Field):
        # On the first field's own lattice, a following matrix adds no interpolation error.
        corners = np.concatenate(
            [steps[0].grid.to_world([(0, 0, 0), np.array(steps[0].grid.shape[::-1]) - 1]), grid.get_corners()]
        )
        nodes = steps[0].grid.get_subgrid(*get_index_bounds(steps[0].grid, corners))
    else:
        nodes = Grid.from_bounding_points(grid.get_corners(), _SAMPLING_SPACING_MM, _SAMPLING_MARGIN_MM)
    validate_grid_size(nodes.shape, files[0], 3)
    geometry = (nodes.origin.tolist(), nodes.spacing.tolist(), nodes.direction.ravel().tolist())
    image = sitk.TransformToDisplacementField(chain, sitk.sitkVectorFloat32, nodes.shape[::-1], *geometry)
    return StoredTransform(Field(take_array(image), nodes), losses=tuple(losses))


def _read_step(path: Path) -> Transform | sitk.Transform:
    if find_suffix(path, READABLE_SUFFIXES):
        image = read_image(path, allow_components=True)
        if image.values.shape[3:] != (3,):
            raise InputError("this image is not a displacement field, which has three values a voxel", path=path)
        return Field(image.values.astype(np.float32, copy=False), image.grid)
    with open(path, "rb") as file:
        start = file.read(_SIGNATURE_BYTES)
    if ELASTIX_PATTERN.search(start):
        return read_elastix_transform(path)
    for pattern, description in _UNSUPPORTED_FORMATS.items():
        if re.search(pattern, start):
            raise InputError(f"this is {description}", path=path)
    try:
        with _HDF5_LOCK, get_itk_name(path) as name:
            transform = sitk.ReadTransform(name)
    except RuntimeError as error:
        message = "the file is truncated, or is not an ITK, ANTs, elastix or DICOM transform"
        raise InputError(message, path=path) from error
    if transform.GetDimension() != 3:
        raise InputError("this transform is not 3D", path=path)
    transform = transform.Downcast()
    if isinstance(transform, sitk.DisplacementFieldTransform):
        image = transform.GetDisplacementField()
        return Field(sitk.GetArrayViewFromImage(image).astype(np.float32), get_sitk_grid(image))
    return get_transform_matrix(transform) if transform.IsLinear() else transform


def _convert_to_itk(step: Transform | sitk.Transform) -> sitk.Transform:
    if isinstance(step, np.ndarray):
        return sitk.AffineTransform(step[:3, :3].ravel().tolist(), step[:3, 3].tolist())
    return make_sitk_transform(step.vectors, step.grid) if isinstance(step, Field) else step
