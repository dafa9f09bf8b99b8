"""ConvexAdam on MIND-SSC with its default parameters, from the package convexadam."""

import sys
from collections.abc import Callable
from importlib.util import find_spec
from pkgutil import resolve_name
from types import ModuleType

import numpy as np
import torch

from dualstream.core.field import Field
from dualstream.core.volume import Volume
from dualstream.tensor_ops.image import TensorImage

from . import Baseline

SPACING_MM = 2.0
"""Its parameters count voxels, and it needs both scans on one grid. Learn2Reg's abdominal scans have this spacing."""


def import_convex_adam() -> Callable:
    """Its registration function. Given tensors, it uses SimpleITK and nibabel only in annotations, so stubs suffice."""
    for library, class_name in (("SimpleITK", "Image"), ("nibabel", "Nifti1Image")):
        if find_spec(library) is None:
            sys.modules[library] = ModuleType(library)
            setattr(sys.modules[library], class_name, object)
    return resolve_name("convexAdam.convex_adam_MIND:convex_adam_pt")


convex_adam_pt = import_convex_adam()


class ConvexAdam(Baseline):
    def convert_volume(self, volume: Volume) -> TensorImage:
        return TensorImage(torch.from_numpy(volume.voxels.astype(np.float32))[None], volume.grid)

    def register(self) -> None:
        self.grid = self.fixed_grid.with_spacing(SPACING_MM)
        fixed, moving = map(self.resample_image, (self.fixed, self.moving))
        if not moving.any():
            raise RuntimeError("the scans do not overlap, and ConvexAdam has no global search")
        dtype = torch.float32 if self.device == "cpu" else torch.float16
        self.displacement = convex_adam_pt(fixed, moving, dtype=dtype, device=torch.device(self.device))
        if not np.isfinite(self.displacement).all():
            raise RuntimeError("ConvexAdam's displacement is not finite")

    def resample_image(self, image: TensorImage) -> torch.Tensor:
        """`image` on the common grid, ``(k, j, i)``, offset so that its minimum equals the zero padding."""
        data = image.data.to(self.device)
        return TensorImage(data - data.min(), image.grid).resample(self.grid, "zeros")[0].contiguous()

    def convert_result(self) -> Field:
        # Its displacement is in voxels along (k, j, i).
        return Field(self.displacement[..., ::-1] @ self.grid.index_to_world[:3, :3].T, self.grid)
