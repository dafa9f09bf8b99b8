"""NIfTI, NRRD and MetaImage files through SimpleITK, with the checks that ITK omits."""

import errno
import os
import shutil
import struct
import tempfile
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from ..atomic_write import write_atomically
from ..core.grid import Grid
from ..core.sitk_image import get_sitk_grid, make_sitk_image
from ..core.validation import validate_grid_size, validate_grid_units
from ..errors import InputError
from .nifti import NIFTI_FORMS, read_nifti_header
from .paths import find_suffix, make_corrupt_file_error, require_path
from .threads import map_in_threads
from .truncation import find_data_file_field, has_byte_count, is_metaimage_complete, is_nrrd_complete

NIFTI_SUFFIXES = (".nii", ".nii.gz")
NIFTI_PAIR_SUFFIXES = (".hdr", ".img")
WRITABLE_SUFFIXES = (*NIFTI_SUFFIXES, ".nrrd", ".mha")
READABLE_SUFFIXES = (*WRITABLE_SUFFIXES, *NIFTI_PAIR_SUFFIXES, ".nhdr", ".mhd")
# Left to choose, ITK also offers each file to HDF5, which is not thread-safe.
_IMAGE_IOS = {"NiftiImageIO": (*NIFTI_SUFFIXES, *NIFTI_PAIR_SUFFIXES), "NrrdImageIO": (".nrrd", ".nhdr")}
_NIFTI_SIZE_OFFSET, _NIFTI_VOXEL_OFFSET = 42, 352
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_CHUNK_BYTES = 1 << 19
_SETTINGS_LOCK = threading.Lock()


class ImageFile(NamedTuple):
    values: np.ndarray
    """``(k, j, i)``, or ``(k, j, i, components)``."""
    grid: Grid
    header: dict[str, str]


class _ImageBuffer:
    """Exposes an image's memory to numpy, and keeps the image alive for as long as the array."""

    def __init__(self, image: sitk.Image) -> None:
        interface = sitk.GetArrayViewFromImage(image).__array_interface__
        self.image, self.__array_interface__ = image, interface | {"data": (interface["data"][0], False)}


def take_array(image: sitk.Image) -> np.ndarray:
    """The voxels of ``image`` without a copy. The caller must not use ``image`` afterwards."""
    return np.asarray(_ImageBuffer(image))


def read_image(path: Path, nifti_form: str | None = None, allow_components: bool = False) -> ImageFile:
    """Read one 3D image. It may have several values a voxel if ``allow_components`` or if it is a ``.seg.nrrd``."""
    if nifti_form not in (None, *NIFTI_FORMS):
        raise InputError(f"{nifti_form!r} is not one of {', '.join(NIFTI_FORMS)}", parameter="nifti_form")
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_get_image_io(require_path(path)))
    try:
        header_path, voxel_path = get_nifti_paths(path)
        nifti = read_nifti_header(require_path(header_path)) if reader.GetImageIO() == "NiftiImageIO" else None
        grid = nifti.select_grid(nifti_form, path) if nifti and not nifti.is_regular else None
        with get_itk_name(path) as name, _accept_irregular_sform() if grid else nullcontext():
            reader.SetFileName(name)
            # ITK prints to the terminal when it parses a truncated MetaImage header.
            if reader.GetImageIO() == "MetaImageIO" and not find_data_file_field(path):
                raise make_corrupt_file_error(path)
            reader.ReadImageInformation()
            header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
            component_count = validate_image_type(reader, path, allow_components or "Segment0_ID" in header)
            grid = grid or get_sitk_grid(reader)
            validate_grid_size(grid.shape, path, component_count)
            validate_grid_units(grid, path)
            if nifti and not has_byte_count(require_path(voxel_path), nifti.byte_count):
                raise make_corrupt_file_error(voxel_path)
            if reader.GetImageIO() == "MetaImageIO" and not is_metaimage_complete(path):
                raise make_corrupt_file_error(path)
            values = take_array(reader.Execute())
    except RuntimeError as error:
        raise make_corrupt_file_error(path) from error
    except OSError as error:
        raise InputError(str(error.strerror), path=path) from error
    return ImageFile(values.reshape(grid.shape + (component_count,) * (component_count > 1)), grid, header)


def validate_image_type(image: sitk.Image | sitk.ImageFileReader, path: str | Path, allow_components: bool) -> int:
    """Refuse what is not one real-valued 3D image, and return the number of values a voxel."""
    if isinstance(image, sitk.Image):
        component_count = image.GetNumberOfComponentsPerPixel()
    else:
        component_count = image.GetNumberOfComponents()
    if image.GetDimension() < 3:
        raise InputError("this is a 2D image; a 3D scan is needed", path=path)
    if (volume_count := max(image.GetSize()[3:], default=1)) > 1:
        raise InputError(f"this is a 4D series of {volume_count} volumes; save one as a 3D image", path=path)
    if image.GetPixelID() in (sitk.sitkComplexFloat32, sitk.sitkComplexFloat64):
        raise InputError("the voxels are complex numbers; save the magnitude", path=path)
    if component_count > 1 and not allow_components:
        raise InputError(
            f"there are {component_count} values a voxel, as in an RGB image or a 4D series; save one scalar volume",
            path=path,
        )
    return int(component_count)


def get_nifti_paths(path: Path) -> tuple[Path, Path]:
    """The header file and the voxel file, which differ only for a ``.hdr`` and ``.img`` pair."""
    if not find_suffix(path, NIFTI_PAIR_SUFFIXES):
        return path, path
    header, voxels = (suffix.upper() if path.suffix.isupper() else suffix for suffix in NIFTI_PAIR_SUFFIXES)
    return path.with_suffix(header), path.with_suffix(voxels)


def write_image(values: np.ndarray, grid: Grid, path: Path, header: Mapping[str, str], compress: bool = True) -> None:
    """Write ``values`` ``(k, j, i[, components])`` atomically, in the format that the suffix of ``path`` names."""
    if not path.name.endswith(WRITABLE_SUFFIXES):
        raise InputError(f"an image's name must end in one of {', '.join(WRITABLE_SUFFIXES)}", path=path)
    with write_atomically(path) as partial_path:
        if not path.name.endswith(NIFTI_SUFFIXES):
            _write_checked(values, grid, partial_path, header, compress)
            return
        # ITK would copy the voxels, and compress them on one thread, so it writes only the header.
        with tempfile.TemporaryDirectory() as directory:
            _write_checked(values[:2, :2, :2], grid, stub_path := Path(directory, "header.nii"), header, False)
            nifti_header = bytearray(stub_path.read_bytes()[:_NIFTI_VOXEL_OFFSET])
        struct.pack_into("3h", nifti_header, _NIFTI_SIZE_OFFSET, *grid.shape[::-1])
        step = max(_CHUNK_BYTES // values[0].nbytes, 1)
        chunks = chain(
            [bytes(nifti_header)], (values[index : index + step].tobytes() for index in range(0, len(values), step))
        )
        with open(partial_path, "wb") as file:
            file.writelines(_compress_chunks(chunks) if path.suffix == ".gz" else chunks)


@contextmanager
def get_itk_name(path: Path, is_output: bool = False) -> Iterator[str]:
    """Yield a name under which ITK can open ``path``: its own, or that of a temporary copy.

    SimpleITK takes only valid UTF-8 names, and on Windows most formats then open them in the local code page.
    """
    name = str(path)
    is_portable = name.isascii() or (os.name != "nt" and name.encode(errors="replace").decode() == name)
    # A copy of a detached header would not find its voxel file.
    if is_portable or find_suffix(path, (*NIFTI_PAIR_SUFFIXES, ".nhdr", ".mhd")):
        yield name
        return
    with tempfile.TemporaryDirectory() as directory:
        copy = Path(directory, f"copy{find_suffix(path, READABLE_SUFFIXES) or path.suffix}")
        if not is_output:
            shutil.copyfile(path, copy)
        yield str(copy)
        if is_output:
            shutil.copyfile(copy, path)


def _get_image_io(path: Path) -> str:
    return next((name for name, suffixes in _IMAGE_IOS.items() if find_suffix(path, suffixes)), "MetaImageIO")


@contextmanager
def _accept_irregular_sform() -> Iterator[None]:
    """Let ITK read the voxels of a sheared or contradictory header, silently. Both settings are process-wide."""
    variable = "ITK_NIFTI_SFORM_PERMISSIVE"
    with _SETTINGS_LOCK:
        was_set, showed_warnings = variable in os.environ, sitk.ProcessObject.GetGlobalWarningDisplay()
        os.environ.setdefault(variable, "1")
        sitk.ProcessObject.SetGlobalWarningDisplay(False)
        try:
            yield
        finally:
            sitk.ProcessObject.SetGlobalWarningDisplay(showed_warnings)
            if not was_set:
                del os.environ[variable]


def _write_checked(values: np.ndarray, grid: Grid, path: Path, header: Mapping[str, str], compress: bool) -> None:
    """Raise `OSError` for an incomplete file. ITK reports success for some formats when the disk is full."""
    image = make_sitk_image(values, grid)
    for key, value in header.items():
        image.SetMetaData(key, value)
    path.touch()
    try:
        with get_itk_name(path, is_output=True) as name:
            sitk.WriteImage(image, name, compress, 1, imageIO=_get_image_io(path))
    except RuntimeError:
        is_complete = False
    else:
        if path.suffix == ".nrrd":
            is_complete = is_nrrd_complete(path, values.nbytes, compress)
        elif path.suffix == ".mha":
            is_complete = is_metaimage_complete(path)
        else:
            is_complete = has_byte_count(path, _NIFTI_VOXEL_OFFSET + values.nbytes)
    if not is_complete:
        raise OSError(errno.EIO, "an image file could not be written completely; is the disk full?")


def _compress_chunks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield one gzip stream whose chunks are deflated in parallel."""

    def deflate_chunk(chunk: bytes) -> tuple[bytes, bytes]:
        compressor = zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
        return chunk, compressor.compress(chunk) + compressor.flush(zlib.Z_SYNC_FLUSH)

    checksum = byte_count = 0
    yield _GZIP_HEADER
    for chunk, deflated in map_in_threads(deflate_chunk, chunks):
        checksum, byte_count = zlib.crc32(chunk, checksum), byte_count + len(chunk)
        yield deflated
    yield zlib.compress(b"", wbits=-zlib.MAX_WBITS) + struct.pack("<2I", checksum, byte_count % 2**32)
