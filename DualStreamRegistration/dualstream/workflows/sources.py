"""Converts a path or an object in memory into a typed input, the same way for `register` and `apply`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal

import numpy as np

from ..core.modality import sample_values
from ..core.points import Points
from ..core.segmentation import Segmentation, SpatialData
from ..core.validation import MIN_LEVEL_COUNT, is_label_map
from ..core.volume import Volume
from ..errors import InputError
from ..io.dicom.selection import SERIES_REMEDY
from ..io.images import convert_to_volume, read_dose, read_volume
from ..io.points import read_points
from ..io.segmentations import read_segmentation

type PathSource = str | PathLike[str]
type VolumeSource = PathSource | Volume | Any
"""A file, a DICOM directory, a `Volume`, or a SimpleITK or nibabel image."""
type LabelSource = VolumeSource | Segmentation
type PointSource = PathSource | Points | np.ndarray
"""An array is ``(n, 3)`` in LPS millimetres."""
type DataKind = Literal["image", "dose", "labels", "points"]

MIN_DOSE_VALUE = -500.0
"""A volume with lower values is a CT in Hounsfield units."""


@dataclass(frozen=True)
class SourceReader:
    """Loads inputs, with the options that resolve ambiguous files."""

    point_coordinates: str | None = None
    nifti_form: str | None = None

    def load_data(self, kind: DataKind, source: Any, scan: Volume | None, series: str | None = None) -> SpatialData:
        """Load data that is to be warped. ``scan`` is the one that it belongs to."""
        if kind == "dose":
            return self.load_dose(source, series)
        if kind == "image":
            image = self.load_volume(source, series)
            if not is_dose(image):
                _validate_interpolable(image)
            return image
        return self.load_labels(source, scan) if kind == "labels" else self.load_points(source)

    def load_volume(self, source: VolumeSource, series: str | int | None = None, name: str = "image") -> Volume:
        if isinstance(source, str | PathLike):
            return read_volume(str(source), series, nifti_form=self.nifti_form)
        return convert_to_volume(source, name)

    def load_dose(self, source: VolumeSource, series: str | int | None = None) -> Volume:
        if isinstance(source, str | PathLike):
            source = read_dose(str(source), series, nifti_form=self.nifti_form)
        dose = convert_to_volume(source, "dose")
        if dose.identity and dose.identity.modality in ("CT", "MR", "PT"):
            raise InputError(f"this is a {dose.identity.modality} series, not a dose", path=dose.name)
        if (minimum := sample_values(dose.voxels).min(initial=0)) < MIN_DOSE_VALUE:
            raise InputError(f"its values reach {minimum:.0f}, so this is a CT, not a dose", path=dose.name)
        return dose

    def load_labels(self, source: LabelSource, scan: Volume | None = None) -> Segmentation:
        """``scan`` is the one that the labels were drawn on; only an RTSTRUCT needs it."""
        if isinstance(source, str | PathLike):
            return read_segmentation(str(source), scan, nifti_form=self.nifti_form)
        if isinstance(source, Segmentation):
            return source
        return Segmentation.from_label_map(convert_to_volume(source, "labels"))

    def load_points(self, source: PointSource) -> Points:
        if isinstance(source, str | PathLike):
            return read_points(str(source), self.point_coordinates)
        if isinstance(source, Points):
            return source
        try:
            return Points(np.array(source, float, ndmin=2))
        except (TypeError, ValueError) as error:
            raise InputError(f"points must be a path or an (n, 3) array, not {type(source).__name__}") from error


@contextmanager
def omit_series_option() -> Iterator[None]:
    """Change the remedy for a directory of several volumes, for an input that has no ``series`` parameter."""
    try:
        yield
    except InputError as error:
        if error.parameter == "series":
            remedy = "give the file of one, or a directory that holds only one"
            error.message, error.parameter = error.message.replace(SERIES_REMEDY, remedy), None
        raise


def is_dose(data: SpatialData) -> bool:
    return data.identity is not None and data.identity.modality == "RTDOSE"


def _validate_interpolable(image: Volume) -> None:
    if len(np.unique(sample_values(image.voxels))) < MIN_LEVEL_COUNT or is_label_map(image.voxels):
        message = "this looks like a label map, which interpolation would blur; give it to `labels` as a label map"
        raise InputError(message, path=image.name)
