"""Scans and doses, from image files, DICOM and other libraries' objects."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import SimpleITK as sitk
from pydicom.misc import is_dicom

from ..core.grid import Grid
from ..core.grid_operations import orthogonalize_grid
from ..core.sitk_image import get_sitk_grid
from ..core.validation import validate_grid_size, validate_grid_units
from ..core.volume import Modality, Volume
from ..errors import InputError
from ..resampling.volumes import resample_volume
from ..settings import MODALITIES
from .dicom.selection import select_series
from .dicom.series import Series
from .dicom.volume import DicomVolume, read_dicom_volume
from .itk import NIFTI_SUFFIXES, READABLE_SUFFIXES, get_nifti_paths, read_image, validate_image_type, write_image
from .nifti import RAS_TO_LPS
from .paths import find_suffix, list_files, require_path
from .truncation import list_detached_files

SYNTHETIC_NOTE = "SYNTHETIC MR computed from a CT. Not a scan; not for diagnosis."
_UNSUPPORTED_FORMATS = {
    "a 2D picture": (".png", ".jpg", ".jpeg", ".bmp", ".gif"),
    "a TIFF image": (".tif", ".tiff"),
    "a MINC image": (".mnc", ".mnc.gz"),
    "a FreeSurfer MGH image": (".mgh", ".mgz"),
    "a GIPL image": (".gipl", ".gipl.gz"),
    "a Philips PAR/REC image": (".par", ".rec"),
    "an AFNI image": (".head", ".brik", ".brik.gz"),
    "an MRtrix image": (".mif", ".mif.gz"),
    "a compressed NIfTI pair or Analyze image": (".hdr.gz", ".img.gz"),
    "a VTK file": (".vtk", ".vti", ".vtp", ".vtm"),
    "a surface mesh": (".stl", ".obj", ".ply"),
    "an array without geometry": (".npy", ".npz", ".mat", ".raw", ".zraw"),
    "an HDF5 file": (".h5", ".hdf5"),
    "a Slicer scene": (".mrb", ".mrml"),
    "an archive": (".zip", ".tar", ".tgz", ".gz", ".7z", ".rar"),
}


@runtime_checkable
class _NibabelImage(Protocol):
    dataobj: Any
    affine: Any
    header: Any


def is_dicom_path(path: Path) -> bool:
    """Whether ``path`` goes to the DICOM readers, which accept any suffix. Refuses known unsupported formats."""
    if path.is_dir() or (os.access(path, os.R_OK) and is_dicom(path)):
        return True
    if find_suffix(path, READABLE_SUFFIXES):
        return False
    for description, suffixes in _UNSUPPORTED_FORMATS.items():
        if suffix := find_suffix(path, suffixes):
            raise InputError(
                f"this is {description} ({suffix}), which is not supported; use 3D NIfTI, NRRD, MetaImage or DICOM",
                path=path,
            )
    return True


def read_volume(
    path: str | Path,
    series: str | int | None = None,
    modality: Modality | None = None,
    *,
    nifti_form: str | None = None,
) -> Volume:
    """Read a NIfTI, NRRD or MetaImage file, a DICOM directory or a multi-frame DICOM file.

    Args:
        path: The file or directory.
        series: Chooses among several DICOM volumes, by the number that the error lists or by SeriesInstanceUID.
        modality: Overrides the header's.
        nifti_form: ``sform`` or ``qform``, for a NIfTI header in which they disagree.
    """
    return apply_modality(_read_image_or_series(require_path(path), series, nifti_form, False), modality)


def read_dose(path: str | Path, series: str | int | None = None, *, nifti_form: str | None = None) -> Volume:
    """Read an RTDOSE, or an image file that holds a dose, as float32. The parameters are those of `read_volume`."""
    dose = _read_image_or_series(require_path(path), series, nifti_form, True)
    return replace(dose, voxels=dose.voxels.astype(np.float32, copy=False))


def _read_image_or_series(path: Path, series: str | int | None, nifti_form: str | None, is_dose: bool) -> Volume:
    if is_dicom_path(path):
        return read_dicom_volume(select_series(path, series, is_dose), path)
    if series is not None:
        raise InputError("`series` applies only to DICOM", path=path)
    image = read_image(path, nifti_form)
    if "Segment0_ID" in image.header:
        raise InputError("this is a segmentation, not a scan", path=path)
    if min(image.grid.shape) == 1:
        raise InputError("this is a 2D image of one slice; a 3D scan is needed", path=path)
    return Volume(image.values, image.grid, name=str(path), synthetic=SYNTHETIC_NOTE in image.header.values())


def convert_to_volume(image: object, name: str = "image") -> Volume:
    """Convert a SimpleITK or nibabel image; a `Volume` is returned unchanged. ``name`` identifies it in errors."""
    if isinstance(image, Volume):
        return image
    if isinstance(image, sitk.Image):
        validate_image_type(image, name, allow_components=False)
        grid, voxels = get_sitk_grid(image), sitk.GetArrayFromImage(image)
        synthetic = any(image.GetMetaData(key) == SYNTHETIC_NOTE for key in image.GetMetaDataKeys())
    elif isinstance(image, _NibabelImage):
        shape, dtype = image.dataobj.shape, image.dataobj.dtype
        if len(shape) < 3 or max(shape[3:], default=1) > 1 or dtype.kind not in "biuf":
            raise InputError(f"expected a real-valued 3D image, got shape {shape} and type {dtype}", path=name)
        codes = [image.header.get(f"{form}_code") for form in ("sform", "qform")] if image.affine is not None else []
        if not any(code != 0 for code in codes):
            raise InputError("the image has no orientation, so left and right are unknown", path=name)
        grid, voxels = Grid(shape[2::-1], RAS_TO_LPS @ image.affine), np.asarray(image.dataobj).T
        voxels, synthetic = np.array(voxels, voxels.dtype.newbyteorder("="), order="C"), False
    else:
        raise InputError(
            f"expected a path, a Volume, a SimpleITK image or a nibabel image, got {type(image).__name__}", path=name
        )
    validate_grid_size(grid.shape, name)
    validate_grid_units(grid, name)
    return Volume(voxels.reshape(grid.shape), grid, name=name, synthetic=synthetic)


def apply_modality(volume: Volume, modality: str | None) -> Volume:
    """``volume`` with ``modality``, which is ``ct`` or ``mr`` in any case. ``None`` changes nothing."""
    if modality is None:
        return volume
    if modality.lower() not in MODALITIES:
        raise InputError(f"there is no modality {modality!r}; choose from {', '.join(MODALITIES)}")
    return replace(volume, modality="ct" if modality.lower() == "ct" else "mr")


def get_series(volume: Volume | None) -> Series | None:
    """The DICOM series that ``volume`` was read from, if any."""
    return volume.series if isinstance(volume, DicomVolume) else None


def list_source_files(path: Path) -> list[Path]:
    """Every file that reading ``path`` depends on: a directory's files, or a header and its voxel files."""
    if find_suffix(path, (".mhd", ".nhdr")) and path.is_file():
        return [path, *list_detached_files(path)]
    return list_files(path) if path.is_dir() else list(dict.fromkeys(get_nifti_paths(path)))


def write_volume(volume: Volume, path: str | Path, labels: bool = False) -> None:
    """Write NIfTI, NRRD or MetaImage atomically.

    NIfTI cannot hold a sheared grid, so such a volume is resampled: by nearest neighbour if ``labels``, else linearly.
    """
    path = Path(path)
    is_nifti = find_suffix(path, NIFTI_SUFFIXES)
    header = {"ITK_FileNotes" if is_nifti else "Description": SYNTHETIC_NOTE} if volume.synthetic else {}
    if is_nifti and (grid := orthogonalize_grid(volume.grid)) is not volume.grid:
        volume = resample_volume(volume, grid, nearest=labels)
    write_image(volume.voxels, volume.grid, path, header)
