"""Other registration programs, from the extra ``baselines``. Each is imported only when it is requested."""

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from dualstream.core.field import Field
from dualstream.core.volume import Volume

BASELINES = {"elastix": "elastix:Elastix", "ants-syn": "ants:AntsSyn", "convexadam": "convexadam:ConvexAdam"}


class Baseline(ABC):
    """One registration by another program. Only `register` is timed, not the conversions before and after it."""

    def __init__(
        self, fixed: Volume, moving: Volume, translation: np.ndarray | None, device: str, temporary_directory: Path
    ) -> None:
        """`translation`, in LPS mm from fixed to moving points, replaces the program's own initialisation."""
        self.translation, self.device, self.temporary_directory = translation, device, temporary_directory
        if translation is not None:
            matrix = np.eye(4)
            matrix[:3, 3] = -translation
            moving = replace(moving, grid=moving.grid.apply_affine(matrix))
        self.fixed_grid = fixed.grid
        self.fixed, self.moving = self.convert_volume(fixed), self.convert_volume(moving)

    @abstractmethod
    def convert_volume(self, volume: Volume) -> object:
        """`volume` as the program's own image type."""

    @abstractmethod
    def register(self) -> None:
        """Register the converted images. Raises RuntimeError if the program fails."""

    @abstractmethod
    def convert_result(self) -> Field:
        """The program's transform from the fixed image to the translated moving image."""

    def compute_fixed_to_moving(self) -> Field:
        """The whole transform after `register`, with the initial translation."""
        field = self.convert_result()
        return field if self.translation is None else Field(field.vectors + self.translation, field.grid)


def load_baseline(name: str) -> type[Baseline]:
    return resolve_name(f"{__name__}.{BASELINES[name]}")
