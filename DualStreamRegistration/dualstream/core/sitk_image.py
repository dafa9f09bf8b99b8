"""Conversion to and from SimpleITK, which is imported on first use so that the package needs only numpy."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .grid import Grid

if TYPE_CHECKING:
    import SimpleITK as sitk


def make_sitk_image(values: np.ndarray, grid: Grid) -> sitk.Image:
    """Copy ``values``, of shape ``(k, j, i)`` or ``(k, j, i, components)``, into an image on ``grid``."""
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(values.view(np.uint8) if values.dtype == bool else values, values.ndim == 4)
    image.SetSpacing(grid.spacing.tolist())
    image.SetOrigin(grid.origin.tolist())
    image.SetDirection(grid.direction.ravel().tolist())
    return image


def make_sitk_transform(vectors: np.ndarray, grid: Grid) -> sitk.DisplacementFieldTransform:
    """Copy the displacements ``(k, j, i, 3)``, in LPS millimetres, into a transform."""
    import SimpleITK as sitk

    return sitk.DisplacementFieldTransform(make_sitk_image(vectors.astype(np.float64, copy=False), grid))


def get_sitk_grid(image: sitk.Image | sitk.ImageFileReader) -> Grid:
    """The grid of the first three axes of ``image``."""
    direction = np.reshape(image.GetDirection(), (image.GetDimension(), -1))[:3, :3]
    return Grid.from_parts(image.GetSize()[2::-1], image.GetSpacing()[:3], image.GetOrigin()[:3], direction)
