"""Loads the inputs of a request, and validates each against the scan that it belongs to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from os import PathLike
from typing import Any

import numpy as np

from ..core.field import Field, Transform
from ..core.grid_operations import contains_points, serialize_grid
from ..core.guidance import REGION_KINDS, SIDES, Guidance, Landmarks, Region, Side, parse_organ_name
from ..core.points import Points, pair_points
from ..core.provenance import DataLoss
from ..core.segmentation import Segment, Segmentation, SpatialData, match_segments
from ..core.validation import validate_scan
from ..core.volume import Volume
from ..errors import InputError, attribute_errors
from ..io.images import apply_modality
from ..io.transforms import read_transform
from ..resampling.transform_pair import TransformPair
from .fingerprint import compute_fingerprint, find_side, validate_same_pair, validate_same_patient, validate_side
from .guidance import PreviousResult
from .request import RegionSource, RegistrationRequest
from .result import Result, load_result
from .sources import DataKind, LabelSource, PointSource, SourceReader, is_dose, omit_series_option

_NON_SCAN_MODALITIES = {"PT": "a PET series", "RTDOSE": "a dose"}


@dataclass(frozen=True, eq=False)
class AttachedVolume:
    """A dose or a further image in the coordinates of the ``side`` scan, to be warped onto the other scan."""

    volume: Volume
    side: Side
    is_dose: bool


class InputLoader:
    """Loads both scans, then loads each other input, validates it against its scan and collects its losses."""

    def __init__(self, request: RegistrationRequest) -> None:
        self.request = request
        self.reader = SourceReader(request.point_coordinates, request.nifti_form)
        self.scans = {side: self._load_scan(side) for side in SIDES}
        if not request.allow_different_patients:
            validate_same_patient(self.scans["fixed"].identity, self.scans["moving"].identity)
        self.losses = [loss for scan in self.scans.values() for loss in scan.losses]
        self.records = {
            "grids": {side: serialize_grid(scan.grid) for side, scan in self.scans.items()},
            "fingerprints": {side: compute_fingerprint(scan) for side, scan in self.scans.items()},
        }

    def _load_scan(self, side: Side) -> Volume:
        source, series, modality = (getattr(self.request, side + suffix) for suffix in ("", "_series", "_modality"))
        with attribute_errors(side, series=f"{side}_series", modality=f"{side}_modality"):
            scan = apply_modality(self.reader.load_volume(source, series, f"{side} scan"), modality)
            dicom_modality = scan.identity.modality if scan.identity else None
            if dicom_modality in _NON_SCAN_MODALITIES:
                raise InputError(f"this is {_NON_SCAN_MODALITIES[dicom_modality]}, not CT or MR", path=scan.name)
            if dicom_modality not in (None, "", "CT", "MR") and modality is None:
                raise InputError(f"this series is {dicom_modality}, not CT or MR", path=scan.name)
            validate_scan(scan)
        return scan

    def _validate_attachment(self, data: SpatialData, side: Side, parameter: str) -> None:
        validate_side(self.records, side, data, self.request.allow_different_patients, "give it for that scan")
        self.losses += data.losses
        if (found := find_side(self.records, data, use_grid=True)) and found[0] != side:
            message = (
                f"The input {parameter} has the voxel grid of the {found[0]} scan, but was used on the {side} scan."
            )
            self.losses.append(DataLoss(message))

    def _load_labels(self, source: LabelSource, side: Side, parameter: str) -> Segmentation:
        with attribute_errors(parameter, drawn_on=side):
            labels = self.reader.load_labels(source, self.scans[side])
            if not (labels.points or any(map(labels.compute_volume_ml, labels.segments))):
                raise InputError("these labels are empty", path=labels.name)
            self._validate_attachment(labels, side, parameter)
        return labels

    def _load_points(self, source: PointSource, side: Side, parameter: str) -> Points:
        with attribute_errors(parameter):
            points = self.reader.load_points(source)
            self._validate_attachment(points, side, parameter)
        return points

    def load_optional_labels(self, side: Side) -> Segmentation | None:
        source = getattr(self.request, f"{side}_labels")
        return None if source is None else self._load_labels(source, side, f"{side}_labels")

    def load_scoring_points(self) -> tuple[Points | None, Points | None]:
        fixed_source, moving_source = self.request.fixed_points, self.request.moving_points
        moving = None if moving_source is None else self._load_points(moving_source, "moving", "moving_points")
        if fixed_source is None:
            return None, moving
        if moving is None:
            raise InputError("they only score the result, so they need `moving_points`", parameter="fixed_points")
        with attribute_errors("fixed_points"):
            return pair_points(moving, self._load_points(fixed_source, "fixed", "fixed_points")), moving

    def iter_attached_volumes(self) -> Iterator[AttachedVolume]:
        kinds: tuple[DataKind, ...] = ("dose", "image")
        for side, kind in product(SIDES, kinds):
            parameter = f"{side}_{kind}s"
            sources = getattr(self.request, parameter)
            for source in sources if isinstance(sources, list | tuple) else [sources]:
                with attribute_errors(parameter, labels=f"{side}_labels"), omit_series_option():
                    volume: Any = self.reader.load_data(kind, source, None)
                    self._validate_attachment(volume, side, parameter)
                yield AttachedVolume(volume, side, kind == "dose" or is_dose(volume))

    def load_guidance(self, tumor: Region | None, ablation_zone: Region | None) -> Guidance:
        regions: dict[str, Any] = {
            kind: tuple(region for source in getattr(self.request, kind) for region in self._load_regions(source, kind))
            for kind in REGION_KINDS
        }
        if tumor:
            regions["rigid"] += (tumor,)
        if tumor and ablation_zone:
            # Neither shows on the other scan, so matching intensities there would bias the tumour towards the zone.
            regions["ignore"] += (tumor, ablation_zone)
        return Guidance(
            initial=self._load_initial_transform(),
            landmarks=self._load_landmarks(),
            contours=self._load_contours(),
            target_organ=parse_organ_name(self.request.target),
            **regions,
        )

    def load_single_region(self, parameter: str) -> Region | None:
        source = getattr(self.request, parameter)
        regions = [] if source is None else self._load_regions(source, parameter)
        if len(regions) > 1:
            raise InputError(f"it has {len(regions)} segments; name one of them", parameter=parameter)
        return regions[0] if regions else None

    def _load_regions(self, source: RegionSource, parameter: str) -> list[Region]:
        if not isinstance(source, list | tuple) or len(source) < 2 or str(source[0]) not in SIDES:
            message = "a region is 'fixed' or 'moving', then its labels, then any segment names"
            raise InputError(message, parameter=parameter)
        side, label_source, *names = source
        labels = self._load_labels(label_source, side, parameter)
        with attribute_errors(parameter):
            segments = labels.select_segments(names)
            for segment in segments if names else ():
                if not labels.compute_volume_ml(segment):
                    raise InputError(f"segment {segment.name!r} is empty", path=labels.name)
        return [
            Region(labels.get_cropped_mask(segment), side) for segment in filter(labels.compute_volume_ml, segments)
        ]

    def _load_landmarks(self) -> Landmarks | None:
        if self.request.landmarks is None:
            return None
        point_sets = []
        with attribute_errors("landmarks"):
            for side, source in _split_pair(self.request.landmarks):
                point_sets.append(points := self._load_points(source, side, "landmarks"))
                if not (inside := contains_points(self.scans[side].grid, points.positions)).all():
                    raise InputError(f"point {inside.argmin() + 1} lies outside the {side} scan", path=points.name)
            return point_sets[0].positions, pair_points(*point_sets).positions

    def _load_contours(self) -> tuple[tuple[Volume, Volume], ...]:
        if self.request.guide_contours is None:
            return ()
        with attribute_errors("guide_contours"):
            pair = _split_pair(self.request.guide_contours)
            fixed, moving = (self._load_labels(source, side, "guide_contours") for side, source in pair)
            matches = [
                (fixed_segment, moving_segment)
                for fixed_segment, moving_segment in require_matches(fixed, moving)
                if fixed.compute_volume_ml(fixed_segment) and moving.compute_volume_ml(moving_segment)
            ]
            if not matches:
                raise InputError("no segment is drawn on both scans")
        return tuple((fixed.get_cropped_mask(first), moving.get_cropped_mask(second)) for first, second in matches)

    def _load_initial_transform(self) -> Transform | None:
        source: Any = self.request.initial_transform
        fixed, moving = self.scans.values()
        if source is not None and self.request.previous is not None:
            raise InputError("give either `initial_transform` or `previous`, not both")
        if source is None or isinstance(source, Field):
            return source
        with attribute_errors("initial_transform"):
            if isinstance(source[0] if isinstance(source, list | tuple) and source else source, str | PathLike):
                stored = read_transform(source, fixed.grid, fixed.identity, moving.identity)
                self.losses += stored.losses
                return (
                    TransformPair(None, stored.mapping).cover_grid(fixed.grid) if stored.is_reversed else stored.mapping
                )
            matrix = np.asarray(source)
            if matrix.shape != (4, 4) or matrix.dtype.kind not in "iuf" or not np.isfinite(matrix).all():
                raise InputError(f"expected a path, a Field or a finite 4x4 matrix, not the shape {matrix.shape}")
        return matrix.astype(float)

    def load_previous(self) -> PreviousResult:
        source = self.request.previous
        with attribute_errors("previous"):
            source = load_result(source) if isinstance(source, str | PathLike) else source
            if not isinstance(source, Result | PreviousResult):
                raise InputError(f"expected a result or its directory, not {type(source).__name__}")
            # The caller of a `PreviousResult` has adapted its fields to wherever the scans are now.
            record = (
                source.report if isinstance(source, Result) else {"fingerprints": source.report.get("fingerprints", {})}
            )
            validate_same_pair(record, self.scans["fixed"], self.scans["moving"], "a correction needs the same pair")
            if isinstance(source, PreviousResult):
                return source
            return PreviousResult(source.transform, source.inverse, source.report, source.guidance)


def _split_pair(sources: Sequence[Any]) -> Iterator[tuple[Side, Any]]:
    if not isinstance(sources, list | tuple | np.ndarray) or len(sources) != 2:
        raise InputError("expected a pair: (fixed, moving)")
    return zip(SIDES, sources, strict=True)


def require_matches(fixed: Segmentation, moving: Segmentation) -> list[tuple[Segment, Segment]]:
    if matches := match_segments(fixed, moving):
        return matches
    raise InputError("the fixed and the moving labels have no segment name or label value in common")
