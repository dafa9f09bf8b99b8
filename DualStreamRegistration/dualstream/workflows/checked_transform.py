"""Warps further data through a registration, after checking that the data belongs to the stated scan."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.guidance import OPPOSITE_SIDE, SIDES, Side
from ..core.points import Points
from ..core.provenance import DataLoss
from ..core.segmentation import Segmentation, SpatialData
from ..core.volume import Volume
from ..errors import InputError, attribute_errors
from ..quality.tolerances import Tolerances
from ..resampling.transform_pair import TransformPair
from .fingerprint import get_scan_grid, validate_same_patient, validate_side
from .gate import require_export_allowed
from .sources import DataKind, LabelSource, PointSource, SourceReader, VolumeSource, is_dose, omit_series_option


class CheckedTransform:
    """A transform with what is known about its scans. Each method raises `InputError` for data of another scan, and
    all but `warp_image` raise `FailedRegistrationError` if the verdict is ``failed``. `warp_data` lists the options.

    Attributes:
        transforms: The transform and its inverse.
        record: The report's ``verdict``, ``grids``, ``fingerprints`` and ``tolerances``, as far as they are known.
    """

    def __init__(self, transforms: TransformPair, record: dict[str, Any]) -> None:
        self.transforms, self.record = transforms, record

    def warp_image(self, image: VolumeSource, **options: Any) -> Volume:
        """Interpolate linearly, with the image's minimum outside it. An RTDOSE is warped as a dose."""
        return self.warp_data("image", image, **options)

    def warp_dose(self, dose: VolumeSource, **options: Any) -> Volume:
        """Interpolate linearly in floating point, with 0 outside the dose grid."""
        return self.warp_data("dose", dose, **options)

    def warp_labels(self, labels: LabelSource, **options: Any) -> Segmentation:
        """Warp segments onto the output grid, which is enlarged to keep them whole."""
        return self.warp_data("labels", labels, **options)

    def transform_points(self, points: PointSource, **options: Any) -> Any:
        """Map points onto the other scan. An array in LPS millimetres gives an array, and a file gives `Points`."""
        warped = self.warp_data("points", points, **options)
        return warped.positions.reshape(np.shape(points)) if isinstance(points, np.ndarray | list | tuple) else warped

    def warp_data(
        self,
        kind: DataKind,
        source: Any,
        *,
        inverse: bool = False,
        reference: VolumeSource | None = None,
        drawn_on: VolumeSource | None = None,
        export_failed: bool = False,
        allow_different_patients: bool = False,
        point_coordinates: str | None = None,
        nifti_form: str | None = None,
    ) -> Any:
        """Warp ``source`` from the moving scan onto the fixed scan, or the other way if ``inverse``.

        Args:
            reference: A volume on the target scan that gives the output grid. Default: the target scan's grid.
            drawn_on: The scan that the data belongs to. An RTSTRUCT needs it.
        """
        reader = SourceReader(point_coordinates, nifti_form)
        reference, drawn_on = _load_scan(reader, reference, "reference"), _load_scan(reader, drawn_on, "drawn_on")
        with attribute_errors(kind), omit_series_option():
            data = reader.load_data(kind, source, drawn_on)
        is_image = kind == "image" and not is_dose(data)
        require_export_allowed(self.record.get("verdict"), export_failed or is_image)
        side: Side = "fixed" if inverse else "moving"
        transforms = self.transforms.reverse() if inverse else self.transforms
        with attribute_errors(kind):
            self._validate_data(data, side, reference, drawn_on, allow_different_patients)
            if isinstance(data, Points):
                return transforms.warp_points(data)
            if not (reference or "grids" in self.record):
                raise InputError("this transform has no result directory, so give `reference` for the output grid")
            grid = reference.grid if reference else get_scan_grid(self.record, OPPOSITE_SIDE[side])
            if isinstance(data, Segmentation):
                labels, tolerances = transforms.warp_segmentation(data, grid), self.record.get("tolerances", {})
                max_percent = tolerances.get("max_volume_change_percent", Tolerances.max_volume_change_percent)
                return replace(labels, losses=(*labels.losses, *_iter_volume_changes(data, labels, max_percent)))
            if is_image:
                return _require_signal(data, transforms.warp_image(data, grid))
            dose = _require_signal(data, transforms.warp_dose(data, grid))
            return replace(dose, losses=dose.losses + transforms.find_dose_truncation(data, grid))

    def _validate_data(
        self, data: SpatialData, side: Side, reference: Volume | None, drawn_on: Volume | None, allow_others: bool
    ) -> None:
        for item, item_side in ((drawn_on, side), (data, side), (reference, OPPOSITE_SIDE[side])):
            if item is not None:
                use_grid = item is data and item_side == side and drawn_on is None
                validate_side(self.record, item_side, item, allow_others, "check `inverse`", use_grid)
        knows_patients = all("patient" in self.record.get("fingerprints", {}).get(scan, ()) for scan in SIDES)
        for scan in filter(None, () if allow_others or knows_patients else (drawn_on, reference)):
            validate_same_patient(data.identity or (drawn_on.identity if drawn_on else None), scan.identity, scan.name)


def _load_scan(reader: SourceReader, source: VolumeSource | None, parameter: str) -> Volume | None:
    with attribute_errors(parameter), omit_series_option():
        return None if source is None else reader.load_volume(source, name=parameter)


def _iter_volume_changes(source: Segmentation, warped: Segmentation, max_percent: float) -> Iterator[DataLoss]:
    for segment in source.segments:
        source_ml, warped_ml = source.compute_volume_ml(segment), warped.compute_volume_ml(segment)
        if warped_ml and abs(warped_ml - source_ml) > source_ml * max_percent / 100:
            message = f"The warp changes the volume of {segment.name!r} from {source_ml:.3g} to {warped_ml:.3g} ml."
            yield DataLoss(message, segment.name)


def _require_signal(source: Volume, warped: Volume) -> Volume:
    if np.nanmin(warped.voxels) == np.nanmax(warped.voxels) and np.nanmin(source.voxels) < np.nanmax(source.voxels):
        raise InputError("none of it is mapped onto the output grid; check `inverse`", path=source.name)
    return warped
