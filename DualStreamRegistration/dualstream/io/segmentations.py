"""Segmentations: label maps, Slicer's ``.seg.nrrd``, DICOM RTSTRUCT and DICOM SEG."""

import re
from pathlib import Path

import numpy as np

from ..core.grid_operations import get_nonzero_bounds
from ..core.provenance import DataLoss
from ..core.segmentation import Segment, Segmentation
from ..core.volume import Volume
from ..errors import InputError
from .dicom.headers import find_object
from .dicom.rtstruct_reader import read_rtstruct
from .dicom.rtstruct_writer import write_rtstruct
from .dicom.seg_reader import read_seg
from .dicom.seg_writer import write_seg
from .dicom.series import Series
from .images import is_dicom_path, write_volume
from .itk import ImageFile, read_image, write_image
from .paths import require_path

_AUTOMATIC_KEY = "DualStreamRegistration_Automatic"


def read_segmentation(path: str | Path, scan: Volume | None = None, *, nifti_form: str | None = None) -> Segmentation:
    """Read a segmentation file, or the only RTSTRUCT or SEG in a directory.

    Args:
        path: The file or directory.
        scan: The scan that it was drawn on. An RTSTRUCT has no grid, so it needs one.
        nifti_form: ``sform`` or ``qform``, for a NIfTI header in which they disagree.
    """
    path = require_path(path)
    if is_dicom_path(path):
        path, header = find_object(path, ("RTSTRUCT", "SEG"), scan.identity if scan else None)
        return read_seg(path, header, scan) if header.Modality == "SEG" else read_rtstruct(path, header, scan)
    image = read_image(path, nifti_form)
    if "Segment0_ID" not in image.header:
        return Segmentation.from_label_map(Volume(image.values, image.grid, name=str(path)))
    try:
        return _parse_seg_nrrd(image, str(path))
    except (ValueError, IndexError) as error:
        raise InputError("the segment list in the header is corrupt", path=path) from error


def write_segmentation(
    segmentation: Segmentation, path: str | Path, reference: Series | None = None
) -> tuple[DataLoss, ...]:
    """Write ``.seg.nrrd``, ``.seg.dcm`` (SEG), ``.dcm`` (RTSTRUCT) or, under any other suffix, a label map.

    ``reference`` is the series on which the segments lie; the DICOM formats need it. Returns what the file omits.
    """
    path = Path(path)
    losses: tuple[DataLoss, ...] = ()
    if path.suffix.lower() == ".dcm":
        if reference is None:
            raise InputError("DICOM output needs a DICOM series as `reference`", path=path)
        if not path.name.lower().endswith(".seg.dcm"):
            return write_rtstruct(segmentation, reference, path)
        losses = write_seg(segmentation, reference, path)
    elif path.name.endswith(".seg.nrrd"):
        _write_seg_nrrd(segmentation, path)
    elif len(segmentation.layers) > 1:
        raise InputError("a label map cannot hold overlapping segments; use a .seg.nrrd file", path=path)
    else:
        write_volume(segmentation.layers[0], path, labels=True)
        if segmentation.named:
            legend = ", ".join(f"{segment.value} is {segment.name!r}" for segment in segmentation.segments)
            losses = (DataLoss(f"A label map holds values and no names: {legend}.", caps_verdict=False),)
    point_names = dict.fromkeys(segmentation.points.labels if segmentation.points else ())
    message = "The point {!r} is not in the segmentation file, because only an RTSTRUCT can hold points."
    return losses + tuple(DataLoss(message.format(name), name, caps_verdict=False) for name in point_names)


def _parse_seg_nrrd(image: ImageFile, name: str) -> Segmentation:
    stack = np.moveaxis(image.values.reshape(*image.grid.shape, -1), -1, 0)
    layers = [np.ascontiguousarray(layer) for layer in stack]
    fields: dict[int, dict[str, str]] = {}
    for key, value in image.header.items():
        if match := re.fullmatch(r"Segment(\d+)_(.+)", key):
            fields.setdefault(int(match[1]), {})[match[2]] = value.encode(errors="replace").decode()
    segments = []
    for index, details in sorted(fields.items()):
        details.pop("Extent", None)
        layer = range(len(layers))[int(details.pop("Layer", index))]
        if "LabelValue" not in details:
            # Slicer before 4.11 gave each segment a layer, filled with any value.
            layers[layer] = (layers[layer] != 0).astype(image.values.dtype)
        color = tuple(map(float, details.pop("Color", "").split())) or None
        label = int(details.pop("LabelValue", 1))
        segments.append(Segment(details.pop("Name", str(label)), label, layer, color, details))
    volumes = tuple(Volume(layer, image.grid, name=name) for layer in layers)
    return Segmentation(volumes, tuple(segments), name=name, is_automatic=_AUTOMATIC_KEY in image.header)


def _write_seg_nrrd(segmentation: Segmentation, path: Path) -> None:
    header = {
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
    } | ({_AUTOMATIC_KEY: "1"} if segmentation.is_automatic else {})
    bounds = [get_nonzero_bounds(layer.voxels) for layer in segmentation.layers]
    for index, segment in enumerate(segmentation.segments):
        start, stop = bounds[segment.layer]
        fields = {
            "ID": f"Segment_{index + 1}",
            **segment.details,
            "Name": segment.name,
            "LabelValue": str(segment.value),
            "Layer": str(segment.layer),
            "Color": " ".join(f"{channel:.6g}" for channel in segment.display_color),
            "Extent": " ".join(f"{low} {high - 1}" for low, high in zip(start[::-1], stop[::-1], strict=True)),
        }
        header |= {f"Segment{index}_{key}": value for key, value in fields.items()}
    layers = [layer.voxels for layer in segmentation.layers]
    write_image(layers[0] if len(layers) == 1 else np.stack(layers, -1), segmentation.grid, path, header)
