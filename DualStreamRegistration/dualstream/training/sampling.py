"""Scans that stay on the training device, and batches of random crops from them.

Points and displacements are ``(n, 3, k, j, i)`` in millimetres.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..core.grid import Grid
from ..networks.organ_unet import VOXEL_SPACING_MM
from ..tensor_ops.device import upload_array
from ..tensor_ops.filters import get_constant
from ..tensor_ops.image import sample_normalized

Shape = tuple[int, ...]


class DeviceVolume:
    """Channels ``(c, k, j, i)`` on a grid, stored in half precision."""

    def __init__(self, data: Tensor, grid: Grid, device: torch.device) -> None:
        self.data, size = data.to(device).half(), np.array(grid.shape[::-1])
        index_to_normalized = Grid.from_parts((1, 1, 1), 2 / size, 1 / size - 1).index_to_world
        self.world_to_normalized = (index_to_normalized @ grid.world_to_index)[:3]


def apply_matrices(matrices: ArrayLike, points: Tensor) -> Tensor:
    """Map each sample's `points` through its affine matrix; `matrices` is ``(n, 3 or 4, 4)``."""
    rows = upload_array(matrices, points.device)[:, :3]
    return torch.baddbmm(rows[..., 3:], rows[..., :3], points.flatten(2)).view(points.shape)


def sample_volumes(volumes: Sequence[DeviceVolume], points: Tensor, mode: str = "bilinear") -> Tensor:
    """Sample volume ``b`` at the world points ``points[b]``, with edge padding. Returns ``(n, c, k, j, i)``."""
    grids = apply_matrices([volume.world_to_normalized for volume in volumes], points).movedim(1, -1)
    pairs = zip(volumes, grids, strict=True)
    return torch.stack([sample_normalized(volume.data.float(), grid, mode=mode) for volume, grid in pairs])


def compute_inside_masks(volumes: Sequence[DeviceVolume], points: Tensor) -> Tensor:
    """1 where ``points[b]`` lies in the box of volume ``b``, as ``(n, 1, k, j, i)``."""
    normalized = apply_matrices([volume.world_to_normalized for volume in volumes], points)
    return (normalized.abs_().amax(1, keepdim=True) < 1).float()


def get_crop_offsets(shape: Shape, device: torch.device, spacing_mm: float = VOXEL_SPACING_MM) -> Tensor:
    """The voxel centres of a crop relative to its centre, ``(1, 3, *shape)``."""
    k, j, i = (get_constant((np.arange(size) - (size - 1) / 2) * spacing_mm, device) for size in shape)
    return torch.stack(torch.broadcast_tensors(i, j[:, None], k[:, None, None]))[None]


def draw_linear_map(rng: np.random.Generator, angle_sd_degrees: ArrayLike, log_scale_sd: float) -> np.ndarray:
    """A random 3x3 rotation and anisotropic scaling; `angle_sd_degrees` is about ``(x, y, z)``."""
    generator = np.cross(np.eye(3), np.radians(rng.normal(0, np.asarray(angle_sd_degrees, float), 3)))
    rotation = np.linalg.solve(np.eye(3) - generator / 2, np.eye(3) + generator / 2)
    return rotation * np.exp(rng.normal(0, log_scale_sd) + rng.normal(0, 0.7 * log_scale_sd, 3))
