"""Scalar volumes on a grid."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from ..errors import InputError
from .grid import Grid
from .provenance import DataLoss, DicomIdentity
from .sitk_image import make_sitk_image

if TYPE_CHECKING:
    import SimpleITK as sitk

Modality = Literal["ct", "mr"]


@dataclass(frozen=True, eq=False)
class Volume:
    """One value per voxel: a scan, a label map or a mask."""

    voxels: np.ndarray
    grid: Grid
    modality: Modality | None = None
    """If ``None``, it is inferred from the intensities."""
    name: str = "image"
    """The subject of error messages. It is never written to a report."""
    _: KW_ONLY
    synthetic: bool = False
    """True for an MR that was computed from a CT. Every file that it is written to says so."""
    identity: DicomIdentity | None = None
    losses: tuple[DataLoss, ...] = ()

    def __post_init__(self) -> None:
        if self.voxels.shape != self.grid.shape:
            raise InputError(f"voxels have shape {self.voxels.shape}, but the grid {self.grid.shape}", path=self.name)

    def to_sitk(self) -> sitk.Image:
        """Return a copy as a SimpleITK image."""
        return make_sitk_image(self.voxels, self.grid)
