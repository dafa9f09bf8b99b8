"""The only module that decodes pixel data. Decoders return stored values, which are scaled here, once per frame."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.pixels import apply_modality_lut, iter_pixels

from ...errors import InputError
from ..itk import take_array
from ..threads import map_in_threads
from .headers import report_corruption
from .series import Slice

_PIXEL_KEYWORDS = [
    *("SamplesPerPixel", "PhotometricInterpretation", "NumberOfFrames", "Rows", "Columns"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData"),
]
_GDCM_SYNTAXES = {
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *uid.RLETransferSyntaxes,
    *(uid.JPEG2000Lossless, uid.JPEG2000),
}


def decode_slices(slices: Sequence[Slice]) -> Iterator[np.ndarray]:
    """Yield the real values ``(rows, columns)`` of each slice: integers if its scale keeps them so, else float32.

    ``MONOCHROME1`` describes the display and does not change the values.
    """
    files = [list(group) for _, group in groupby(slices, lambda item: item.path)]
    if len(files) > 1 and slices[0].header.file_meta.get("TransferSyntaxUID") in _GDCM_SYNTAXES:
        return chain.from_iterable(map_in_threads(lambda items: list(_decode_file(items)), files))
    return chain.from_iterable(map(_decode_file, files))


def _decode_file(items: Sequence[Slice]) -> Iterator[np.ndarray]:
    with report_corruption(items[0].path):
        frames = _decode_stored_values(items[0].path, items[0].header, [item.frame_index or 0 for item in items])
        yield from (_scale_frame(frame, item) for frame, item in zip(frames, items, strict=True))


def _scale_frame(stored: np.ndarray, item: Slice) -> np.ndarray:
    if (dose_scale := item.get_attribute("DoseGridScaling")) is not None:
        return (stored * float(dose_scale)).astype(np.float32)
    slope, intercept = item.get_attribute("RescaleSlope"), float(item.get_attribute("RescaleIntercept", 0))
    if slope is None and item.header.get("Modality") == "RTDOSE":
        raise InputError("the RTDOSE has no DoseGridScaling, so its values are undefined", path=item.path)
    if slope is None and item.header.get("ModalityLUTSequence"):
        return apply_modality_lut(stored, item.header)
    slope = 1.0 if slope is None else float(slope)
    if slope == 1 and intercept.is_integer() and stored.itemsize <= 2:
        return np.add(stored, int(intercept), dtype=np.int32) if intercept else stored
    return stored.astype(np.float32) * np.float32(slope) + np.float32(intercept)


def _decode_stored_values(path: Path, header: Dataset, frame_indices: Sequence[int]) -> Iterable[np.ndarray]:
    syntax, shape = header.file_meta.get("TransferSyntaxUID"), (header.Rows, header.Columns)
    if syntax in (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian) and header.BitsAllocated > 1:
        # Given a path, pydicom reads one frame at a time.
        return iter_pixels(path, indices=frame_indices)
    dataset = pydicom.dcmread(path, force=True, specific_tags=_PIXEL_KEYWORDS)
    syntax = dataset.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian).value
    if not dataset.PixelData:
        raise EOFError("PixelData is empty")
    if syntax in uid.UncompressedTransferSyntaxes and header.BitsAllocated == 1:
        return (_unpack_bits(dataset.PixelData, index, shape) for index in frame_indices)
    if syntax in _GDCM_SYNTAXES and header.BitsAllocated > 1:
        frames = _decode_with_gdcm(dataset).reshape(-1, *shape)
        return (frames[index] for index in frame_indices)
    try:
        is_supported = pydicom.pixels.get_decoder(syntax).is_available
    except NotImplementedError:
        is_supported = False
    if not is_supported:
        raise InputError(f"the transfer syntax {syntax.name!r} is not supported; export it uncompressed", path=path)
    return iter_pixels(dataset, indices=frame_indices)


def _unpack_bits(data: bytes, frame_index: int, shape: tuple[int, int]) -> np.ndarray:
    """Frames of one bit a pixel follow one another without padding, so a frame may start within a byte."""
    count = shape[0] * shape[1]
    offset, shift = divmod(frame_index * count, 8)
    packed = np.frombuffer(data, np.uint8, (shift + count + 7) // 8, offset)
    return np.unpackbits(packed, bitorder="little")[shift : shift + count].reshape(shape)


def _decode_with_gdcm(dataset: Dataset) -> np.ndarray:
    """GDCM rescales and inverts as the header says, so it gets a copy that has only the pixel description."""
    dataset.PhotometricInterpretation = "MONOCHROME2"
    dataset.SOPClassUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    dataset.SOPInstanceUID = "1.2"
    with tempfile.TemporaryDirectory() as directory:
        dataset.save_as(Path(directory, "pixels.dcm"), enforce_file_format=True)
        del dataset.PixelData
        return take_array(sitk.ReadImage(Path(directory, "pixels.dcm"), imageIO="GDCMImageIO"))
