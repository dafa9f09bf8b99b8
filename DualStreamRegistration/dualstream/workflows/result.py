"""The public `Result`, and results that are read from a directory."""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from ..core.field import Field
from ..core.guidance import Guidance, Side
from ..core.points import Points
from ..core.result import Verdict
from ..core.segmentation import Segmentation
from ..core.volume import Volume
from ..errors import InputError
from ..io import result_directory
from ..io.images import read_volume
from ..io.paths import require_path
from ..io.points import read_points
from ..io.segmentations import read_segmentation
from ..io.transforms import read_transform
from ..resampling.fields import convert_to_field
from ..resampling.transform_pair import TransformPair
from .checked_transform import CheckedTransform
from .fingerprint import get_scan_grid
from .guidance import deserialize_guidance
from .sources import PathSource


class Result(CheckedTransform, ABC):
    """A registration, from `register` or `load_result`. Members are computed or read when they are first used."""

    @property
    @abstractmethod
    def report(self) -> dict[str, Any]:
        """The content of ``report.json``."""

    @property
    @abstractmethod
    def guidance(self) -> Guidance | None:
        """What a correction has to keep, or ``None`` if it was not stored."""

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.report["verdict"], tuple(self.report["reasons"]))

    @cached_property
    def transform(self) -> Field:
        """Maps fixed points to moving points, so it resamples moving images."""
        return self._get_field(self.transforms, "fixed")

    @cached_property
    def inverse(self) -> Field:
        """Maps moving points to fixed points."""
        return self._get_field(self.transforms.reverse(), "moving")

    def _get_field(self, transforms: TransformPair, side: Side) -> Field:
        grid = get_scan_grid(self.record, side)
        transform = transforms.cover_grid(grid) if transforms.fixed_to_moving is None else transforms.fixed_to_moving
        return convert_to_field(transform, grid)


class StoredResult(Result):
    """A result directory. A member whose file was not written is ``None``."""

    def __init__(self, directory: Path, names: tuple[str, str]) -> None:
        self.directory = directory
        report = result_directory.read_report(directory)
        forward, inverse = read_transform(directory / names[0], get_scan_grid(report, "fixed")).mapping, None
        if inverse_path := self._find_file(names[1]):
            inverse = read_transform(inverse_path, get_scan_grid(report, "moving")).mapping
        super().__init__(TransformPair(forward, inverse), report)

    def _find_file(self, *names: str) -> Path | None:
        return next(filter(Path.is_file, map(self.directory.joinpath, names)), None)

    def _read_volume(self, name: str) -> Volume | None:
        path = self._find_file(name)
        return read_volume(path) if path else None

    @property
    def report(self) -> dict[str, Any]:
        return self.record

    @property
    def guidance(self) -> Guidance | None:
        path = self._find_file(result_directory.GUIDANCE)
        try:
            return deserialize_guidance(path.read_bytes()) if path else None
        except (BadZipFile, EOFError, KeyError, ValueError) as error:
            raise InputError("the stored guidance is corrupt; delete it and give it again", path=path) from error

    @property
    def rigid_matrix(self) -> np.ndarray | None:
        return np.array(self.report["rigid"]["matrix"]) if "rigid" in self.report else None

    @cached_property
    def warped(self) -> Volume | None:
        return self._read_volume(result_directory.WARPED)

    @cached_property
    def translated(self) -> Volume | None:
        return self._read_volume(result_directory.TRANSLATED)

    @cached_property
    def confidence(self) -> Volume | None:
        return self._read_volume(result_directory.CONFIDENCE)

    @cached_property
    def estimated_error(self) -> Volume | None:
        return self._read_volume(result_directory.ESTIMATED_ERROR)

    @cached_property
    def labels(self) -> Segmentation | None:
        path = self._find_file(result_directory.SEGMENTATION, result_directory.LABEL_MAP)
        return read_segmentation(path) if path else None

    @cached_property
    def points(self) -> Points | None:
        path = self._find_file(*result_directory.POINT_FILES.values())
        return read_points(path) if path else None


def load_result(directory: PathSource) -> StoredResult:
    """Open a directory that ``dualstream register`` or `save` wrote. This does not load torch."""
    return StoredResult(require_path(Path(directory)), (result_directory.TRANSFORM, result_directory.INVERSE))
