"""elastix as a library, from the package itk-elastix."""

import itk
import numpy as np
import SimpleITK as sitk

from dualstream.core.field import Field
from dualstream.core.volume import Volume

from . import Baseline
from .elastix_parameters import write_parameter_files
from .sitk_transforms import sample_transforms

# ITK loads its modules on first attribute access, which takes many seconds and must not be timed.
REGISTRATION_METHOD = itk.ElastixRegistrationMethod


class Elastix(Baseline):
    def convert_volume(self, volume: Volume) -> itk.Image:
        image = itk.image_from_array(volume.voxels.astype(np.float32))
        image.SetSpacing(volume.grid.spacing.tolist())
        image.SetOrigin(volume.grid.origin.tolist())
        image.SetDirection(itk.matrix_from_array(volume.grid.direction))
        return image

    def register(self) -> None:
        parameters = itk.ParameterObject.New()
        for path in write_parameter_files(self.temporary_directory, self.translation is None, write_image=False):
            parameters.AddParameterFile(path)
        method = REGISTRATION_METHOD.New(self.fixed, self.moving, parameter_object=parameters, log_to_console=False)
        method.Update()
        self.result = method.GetTransformParameterObject()

    def convert_result(self) -> Field:
        def get_values(stage: int, *keys: str) -> list[float]:
            return [float(value) for key in keys for value in self.result.GetParameter(stage, key)]

        rigid = sitk.Euler3DTransform()
        rigid.SetCenter(get_values(0, "CenterOfRotationPoint"))
        rigid.SetParameters(get_values(0, "TransformParameters"))
        # elastix lists a direction matrix by columns, and ITK by rows.
        direction = np.reshape(get_values(1, "GridDirection"), (3, 3)).T.ravel().tolist()
        spline = sitk.BSplineTransform(3)
        spline.SetFixedParameters(get_values(1, "GridSize", "GridOrigin", "GridSpacing") + direction)
        spline.SetParameters(get_values(1, "TransformParameters"))
        return sample_transforms([rigid, spline], self.fixed_grid)
