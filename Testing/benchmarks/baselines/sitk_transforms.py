"""Converts the results of the ITK-based baselines."""

import SimpleITK as sitk

from dualstream.core.field import Field
from dualstream.core.grid import Grid


def sample_transforms(transforms: list[sitk.Transform], grid: Grid) -> Field:
    """The displacement on `grid` of applying `transforms` to a point in the listed order."""
    geometry = (grid.shape[::-1], grid.origin.tolist(), grid.spacing.tolist(), grid.direction.ravel().tolist())
    composite = sitk.CompositeTransform(transforms[::-1])
    image = sitk.TransformToDisplacementField(composite, sitk.sitkVectorFloat32, *geometry)
    return Field(sitk.GetArrayFromImage(image), grid)
