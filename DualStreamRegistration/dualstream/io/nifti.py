"""The NIfTI-1 header. ITK chooses between its two coordinate systems silently, and does not expose the qform."""

import gzip
import math
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..core.grid import Grid
from ..core.grid_operations import MAX_ROUNDING_SHEAR, MAX_SLIGHT_SHEAR, compute_shear, orthogonalize_grid
from ..errors import InputError
from .paths import make_corrupt_file_error

NIFTI_FORMS = ("sform", "qform")
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_HEADER_BYTES, _NIFTI2_HEADER_BYTES = 348, 540
_ORIGIN_TOLERANCE_MM = 0.1
_AXIS_TOLERANCE = 2e-3
"""Relative to an axis's length. A float32 quaternion resolves a rotation near 180 degrees only to about 1e-3."""


@dataclass(frozen=True)
class NiftiHeader:
    byte_count: int
    """The uncompressed size of the file that holds the voxels."""
    spacing: np.ndarray
    """``pixdim``, in millimetres."""
    forms: dict[str, Grid]
    """The grids of the ``sform`` and the ``qform``, where their codes are set."""

    @property
    def is_regular(self) -> bool:
        """Whether the axes are orthogonal and all statements agree, so that ITK's geometry is correct."""
        return not self.describe_conflict() and all(
            compute_shear(grid) < MAX_ROUNDING_SHEAR for grid in self.forms.values()
        )

    def describe_conflict(self) -> str | None:
        """How the sform contradicts the qform or ``pixdim``, beyond a shear that those cannot express."""
        if (sform := self.forms.get("sform")) is None:
            return None
        tolerance = _AXIS_TOLERANCE + 2 * compute_shear(sform)
        if qform := self.forms.get("qform"):
            difference = np.linalg.norm((sform.index_to_world - qform.index_to_world)[:3], axis=0)
            if difference[3] > _ORIGIN_TOLERANCE_MM or (difference[:3] > tolerance * sform.spacing).any():
                is_mirrored = np.linalg.det(sform.direction) * np.linalg.det(qform.direction) < 0
                distance_mm = np.linalg.norm(sform.get_corners() - qform.get_corners(), axis=1).max()
                return f"qform and sform disagree by up to {distance_mm:.1f} mm" + " and are mirrored" * int(
                    is_mirrored
                )
        elif (np.abs(self.spacing - sform.spacing) > tolerance * sform.spacing).any():
            spacings = [" x ".join(f"{step:.4g}" for step in spacing) for spacing in (self.spacing, sform.spacing)]
            return f"pixdim ({spacings[0]} mm) and sform ({spacings[1]} mm) disagree, and there is no qform"
        return None

    def select_grid(self, nifti_form: str | None, path: Path) -> Grid:
        """The grid of the sform, unless the header is contradictory, in which case ``nifti_form`` must choose."""
        form = next(iter(self.forms))
        if conflict := self.describe_conflict():
            if nifti_form not in self.forms:
                choices = " or ".join(self.forms)
                raise InputError(
                    f"the header's {conflict}; set `nifti_form` to {choices}", path=path, parameter="nifti_form"
                )
            form = nifti_form
        grid = self.forms[form]
        return orthogonalize_grid(grid) if compute_shear(grid) < MAX_SLIGHT_SHEAR else grid


def read_nifti_header(path: Path) -> NiftiHeader:
    """Read the header of a ``.nii``, ``.nii.gz`` or ``.hdr`` file."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else open(path, "rb") as file:
            data = file.read(_HEADER_BYTES)
        return _parse_header(data, path)
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error, ValueError, OverflowError) as error:
        raise make_corrupt_file_error(path) from error


def _parse_header(data: bytes, path: Path) -> NiftiHeader:
    byte_orders = {struct.unpack_from(f"{order}i", data)[0]: order for order in "<>"}
    if _NIFTI2_HEADER_BYTES in byte_orders:
        raise InputError("this is a NIfTI-2 file, which is not supported; save it as NIfTI-1", path=path)
    if (order := byte_orders.get(_HEADER_BYTES)) is None or len(data) < _HEADER_BYTES:
        raise ValueError("sizeof_hdr is not 348")
    rank, *sizes, bit_count = struct.unpack_from(f"{order}8h16xh", data, 40)
    handedness, *spacing, voxel_offset, units = struct.unpack_from(f"{order}4f16xf11xB", data, 76)
    qform_code, sform_code, *numbers = struct.unpack_from(f"{order}2h18f", data, 252)
    if data[344:348] not in (b"n+1\0", b"ni1\0"):
        raise InputError("this is an Analyze 7.5 file, which does not define left and right; use NIfTI", path=path)
    if rank < 3:
        raise InputError("this is a 2D image; a 3D scan is needed", path=path)
    if qform_code <= 0 and sform_code <= 0:
        raise InputError("the header has no orientation, so left and right are unknown; convert it again", path=path)
    if unit := {1: "metres", 3: "micrometres"}.get(units & 7):
        raise InputError(f"the header gives its spacing in {unit}; save the image in millimetres", path=path)
    matrices = {}
    if sform_code > 0:
        matrices["sform"] = np.reshape(numbers[6:], (3, 4))
    if qform_code > 0:
        axes = _convert_quaternion(np.array(numbers[:3])) * np.abs(spacing) * (1, 1, -1 if handedness < 0 else 1)
        matrices["qform"] = np.column_stack([axes, numbers[3:6]])
    try:
        forms = {
            name: Grid(tuple(sizes[2::-1]), RAS_TO_LPS @ np.vstack([rows, [0, 0, 0, 1]]))
            for name, rows in matrices.items()
        }
    except InputError as error:
        raise InputError(f"the header is invalid: {error.message}", path=path) from error
    return NiftiHeader(int(voxel_offset) + math.prod(sizes[:rank]) * bit_count // 8, np.abs(spacing), forms)


def _convert_quaternion(vector: np.ndarray) -> np.ndarray:
    """The rotation matrix of the unit quaternion with the vector part ``vector`` and a non-negative scalar part."""
    cross = np.cross(np.eye(3), vector)
    return np.eye(3) + 2 * math.sqrt(max(1 - vector @ vector, 0)) * cross + 2 * cross @ cross
