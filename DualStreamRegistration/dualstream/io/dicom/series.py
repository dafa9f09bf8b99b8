"""The slices of DICOM image objects, and a series of them that forms one volume."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from ...core.grid import Grid
from ...core.provenance import DataLoss, DicomIdentity
from ...core.validation import MAX_SIDE
from ...errors import InputError
from .headers import get_identity

SAME_POSITION_MM = 0.02


@dataclass(frozen=True, eq=False)
class Slice:
    """One frame of a DICOM file."""

    path: Path
    frame_index: int | None
    """``None`` in a single-frame file."""
    datasets: tuple[Dataset, ...] = field(repr=False)
    """Where its attributes are looked up: its functional groups, and last the file's header."""
    grid: Grid
    """One voxel thick, with a normal of 1 mm."""

    @property
    def header(self) -> Dataset:
        return self.datasets[-1]

    def get_attribute(self, keyword: str, default: Any = None) -> Any:
        return _get_attribute(self.datasets, keyword, default)

    def get_number(self, keyword: str, default: float = 0.0) -> float:
        """An optional numeric attribute. A malformed value, which pydicom returns as text, counts as absent."""
        return float(value) if isinstance(value := self.get_attribute(keyword), int | float) else default


@dataclass(frozen=True, eq=False)
class Series:
    """The parallel slices of one volume, sorted along their normal."""

    slices: tuple[Slice, ...] = field(repr=False)
    qualifiers: tuple[str, ...] = ()
    """What distinguishes it from the other volumes of its DICOM series, such as ``echo 2``."""
    losses: tuple[DataLoss, ...] = ()
    error: InputError | None = None
    """The defect of one of its files, which is raised if this series is selected."""
    skipped_files: tuple[Path, ...] = ()
    """Corrupt files beside it whose series is unknown. They may be its missing slices."""

    @property
    def header(self) -> Dataset:
        return self.slices[0].header

    @cached_property
    def identity(self) -> DicomIdentity:
        return get_identity(self.header)

    @property
    def can_be_referenced(self) -> bool:
        """False if an anonymiser removed the UIDs by which other objects refer to it."""
        keywords = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SOPClassUID", "SOPInstanceUID")
        return all(self.header.get(keyword) for keyword in keywords)

    @property
    def normal(self) -> np.ndarray:
        return self.slices[0].grid.direction[:, 2]

    @cached_property
    def positions_mm(self) -> np.ndarray:
        """The coordinate of each slice along `normal`."""
        return np.array([item.grid.origin for item in self.slices]) @ self.normal


def iter_slices(path: Path, header: Dataset) -> Iterator[Slice]:
    """Yield each frame of an image. Raises `ValueError`, `TypeError` or the like if its geometry is incomplete."""
    frame_count = int(header.get("NumberOfFrames") or 1)
    if frames := header.get("PerFrameFunctionalGroupsSequence"):
        shared = [
            macro for groups in header.get("SharedFunctionalGroupsSequence") or () for macro in _get_macros(groups)
        ]
        for index, groups in zip(range(frame_count), frames, strict=True):
            datasets = (*_get_macros(groups), *shared, header)
            yield Slice(path, index, datasets, _make_plane_grid(datasets))
    elif "GridFrameOffsetVector" in header and frame_count > 1:
        offsets = np.array(header.GridFrameOffsetVector[: MAX_SIDE + 1], float)
        for index, offset in zip(range(min(frame_count, MAX_SIDE + 1)), offsets - offsets[0], strict=True):
            yield Slice(path, index, (header,), _make_plane_grid((header,), offset))
    else:
        yield Slice(path, None, (header,), _make_plane_grid((header,)))


def are_parallel(first: Grid, second: Grid) -> bool:
    """Whether two slices have the same size, pixel spacing and orientation."""
    difference = np.abs(first.index_to_world - second.index_to_world)[:3, :3]
    return first.shape == second.shape and bool(difference.max() < 1e-3)


def parse_orientation(cosines: Sequence[float]) -> np.ndarray:
    """The 3x3 matrix whose columns are the unit row, column and normal vectors of an ImageOrientationPatient."""
    row, column = np.reshape(np.array(cosines, float), (2, 3))
    direction = np.column_stack([row, column, np.cross(row, column)])
    return direction / np.maximum(np.linalg.norm(direction, axis=0), 1e-9)


def _get_macros(groups: Dataset) -> list[Dataset]:
    elements = (groups[tag] for tag in groups.keys() if not tag.is_private)  # noqa: SIM118
    return [element.value[0] for element in elements if element.VR == "SQ" and element.value]


def _get_attribute(datasets: Sequence[Dataset], keyword: str, default: Any = None) -> Any:
    return next((value for dataset in datasets if (value := dataset.get(keyword)) not in (None, "")), default)


def _make_plane_grid(datasets: Sequence[Dataset], offset_mm: float = 0.0) -> Grid:
    direction = parse_orientation(_get_attribute(datasets, "ImageOrientationPatient"))
    row_spacing, column_spacing = map(float, _get_attribute(datasets, "PixelSpacing"))
    origin = np.array(_get_attribute(datasets, "ImagePositionPatient"), float).reshape(3) + offset_mm * direction[:, 2]
    shape = (1, datasets[-1].Rows, datasets[-1].Columns)
    return Grid.from_parts(shape, (column_spacing, row_spacing, 1), origin, direction)
