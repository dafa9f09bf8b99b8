"""Displacement fields on a grid."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InputError
from .affine import fit_affine
from .grid import Grid
from .sitk_image import make_sitk_transform

if TYPE_CHECKING:
    import SimpleITK as sitk

FIT_POINTS_PER_AXIS = 12


@dataclass(frozen=True, eq=False)
class Field:
    """A displacement field: it maps the point ``p`` to ``p + vectors(p)``."""

    vectors: np.ndarray
    """``(k, j, i, 3)``, LPS millimetres."""
    grid: Grid

    def __post_init__(self) -> None:
        if self.vectors.shape != (*self.grid.shape, 3):
            raise InputError(f"vectors have shape {self.vectors.shape}, but the grid needs {(*self.grid.shape, 3)}")

    def to_sitk(self) -> sitk.DisplacementFieldTransform:
        """Return a copy as a SimpleITK transform."""
        return make_sitk_transform(self.vectors, self.grid)


type Transform = np.ndarray | Field
"""A 4x4 matrix or a displacement field."""


def fit_affine_to_field(field: Field) -> np.ndarray:
    """Return the 4x4 matrix nearest to ``field``, by least squares."""
    axes = (np.linspace(0, size - 1, FIT_POINTS_PER_AXIS).astype(int) for size in field.grid.shape)
    k, j, i = np.reshape(np.meshgrid(*axes), (3, -1))
    points = field.grid.to_world(np.column_stack([i, j, k]))
    return fit_affine(points, points + field.vectors[k, j, i])
