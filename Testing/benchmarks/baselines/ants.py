"""ANTs SyN with its default parameters, from the package antspyx."""

import ants
import numpy as np
import SimpleITK as sitk

from dualstream.core.field import Field
from dualstream.core.volume import Volume

from . import Baseline
from .sitk_transforms import sample_transforms


class AntsSyn(Baseline):
    def convert_volume(self, volume: Volume) -> ants.ANTsImage:
        grid = volume.grid
        return ants.from_numpy(
            volume.voxels.T.astype(np.float32), list(grid.origin), list(grid.spacing), grid.direction
        )

    def register(self) -> None:
        # Only a seed: the deterministic mode would limit ANTs to one thread.
        ants.config.set_ants_deterministic(False, seed_value=1)
        initial_transform = None if self.translation is None else "Identity"
        prefix = str(self.temporary_directory / "ants")
        self.paths = ants.registration(self.fixed, self.moving, "SyN", initial_transform, prefix)["fwdtransforms"]

    def convert_result(self) -> Field:
        warp_path, affine_path = self.paths
        warp = sitk.DisplacementFieldTransform(sitk.ReadImage(warp_path, sitk.sitkVectorFloat64))
        return sample_transforms([warp, sitk.ReadTransform(affine_path)], self.fixed_grid)
