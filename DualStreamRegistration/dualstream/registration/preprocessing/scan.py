"""Orients, normalizes and crops a scan, and computes its body and field-of-view masks."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations

import numpy as np
import torch
from torch import Tensor

from ...core.affine import make_rotation
from ...core.grid import Grid
from ...core.modality import get_modality
from ...core.volume import Modality, Volume
from ...errors import InputError
from ...networks.organ_unet import VOXEL_SPACING_MM
from ...tensor_ops.image import TensorImage
from ..parameters import preprocessing as parameters
from ..parameters.preprocessing import COARSE_SPACING_MM
from .body_mask import compute_body_mask
from .field_of_view import compute_fov_mask
from .intensity import normalize_intensities


@dataclass(frozen=True, eq=False)
class PreprocessedScan:
    """A scan whose array axes ``(i, j, k)`` point to the patient's left, back and head, whatever its world axes."""

    modality: Modality
    source: TensorImage
    """Normalized intensities in the acquired slices, cropped to the body."""
    grid: Grid
    """The box of `source` at about 3 mm. Each tensor below is ``(channels, k, j, i)`` on this grid."""
    image: Tensor
    body: Tensor
    fov_mask: Tensor
    """0 where the file holds only padding."""
    organs: Tensor | None = None
    """The probability of each of `ORGAN_NAMES`."""
    cavity: Tensor | None = None
    """The probability of lying inside the ribs, spine and body wall."""
    bone: Tensor | None = None
    cache: dict[str, Tensor] = field(default_factory=dict, init=False)
    """Values derived from the tensors above. It is empty in a modified copy."""

    @property
    def device(self) -> torch.device:
        return self.image.device

    def apply_affine(self, matrix: np.ndarray) -> "PreprocessedScan":
        """Return the scan with its grids transformed by the rigid 4x4 ``matrix``."""
        source = TensorImage(self.source.data, self.source.grid.apply_affine(matrix))
        return replace(self, source=source, grid=self.grid.apply_affine(matrix))

    @cached_property
    def coarse(self) -> "PreprocessedScan":
        """The scan at about `COARSE_SPACING_MM`."""
        if self.grid.spacing.min() > parameters.MIN_COARSENING_RATIO * COARSE_SPACING_MM:
            return self
        grid = self.grid.with_spacing(COARSE_SPACING_MM)
        image, body, fov_mask = (
            TensorImage(torch.cat([self.image, self.body, self.fov_mask]), self.grid).downsample(grid).split(1)
        )
        organs, cavity, bone = (
            None if maps is None else TensorImage(maps, self.grid).downsample(grid)
            for maps in (self.organs, self.cavity, self.bone)
        )
        masks = body.round(), (fov_mask > parameters.MIN_VALID_FRACTION).float()
        source = TensorImage(image, grid)
        return PreprocessedScan(self.modality, source, grid, image, *masks, organs, cavity, bone)

    @cached_property
    def body_volume(self) -> float:
        """Cubic millimetres."""
        return float(self.body.sum()) * self.grid.voxel_volume


def orient_image(image: TensorImage) -> TensorImage:
    """Permute and flip the array axes of ``image`` so that they lie nearest to L, P and S. No voxel moves."""
    direction = image.grid.direction
    order = max(permutations(range(3)), key=lambda axes: np.abs(direction[range(3), axes]).sum())
    is_flipped = [direction[world_axis, axis] < 0 for world_axis, axis in enumerate(order)]
    data = image.data.permute(0, *(3 - axis for axis in order[::-1]))
    data = data.flip([3 - world_axis for world_axis in range(3) if is_flipped[world_axis]]).contiguous()
    new_to_old = np.diag([0.0, 0, 0, 1])
    for world_axis, axis in enumerate(order):
        new_to_old[axis, world_axis] = -1 if is_flipped[world_axis] else 1
        new_to_old[axis, 3] = (data.shape[3 - world_axis] - 1) * is_flipped[world_axis]
    return TensorImage(data, Grid(data.shape[1:], image.grid.index_to_world @ new_to_old))


def _orthogonalize_image(image: TensorImage, remove_roll: bool) -> tuple[TensorImage, TensorImage]:
    """Return ``image`` on an orthogonal grid, and a mask of where it has values."""
    axes, triangle = np.linalg.qr(image.grid.direction)
    axes *= np.sign(np.diag(triangle))
    roll_degrees = np.degrees(np.arctan2(axes[0, 1], axes[0, 0]))
    if remove_roll and abs(roll_degrees) > parameters.MAX_ROLL_DEGREES:
        axes = axes @ make_rotation(2, roll_degrees)
    grid = Grid.from_parts(image.grid.shape, image.grid.spacing, image.grid.origin, axes)
    if grid.matches(image.grid, parameters.MAX_SHEAR_MM):
        return TensorImage(image.data, grid), TensorImage(image.data.new_ones(1, 1, 1, 1), grid.with_shape((1, 1, 1)))
    grid = Grid.from_bounding_points(image.grid.get_corners(), grid.spacing, -grid.spacing.min() / 2, axes)
    coverage = TensorImage(torch.ones_like(image.data), image.grid).resample(grid, "zeros")
    return TensorImage(image.resample(grid), grid), TensorImage((coverage >= 0.5).float(), grid)


def find_mask_corners(mask: Tensor, grid: Grid) -> np.ndarray:
    """Return the corners ``(8, 3)`` of the bounding box of a non-empty ``mask`` ``(1, k, j, i)``."""
    projections = torch.cat([mask[0].amax([other for other in range(3) if other != axis]) for axis in range(3)])
    by_axis = np.split(projections.cpu().numpy(), np.cumsum(grid.shape[:2]))
    first, last = np.transpose([np.flatnonzero(projection)[[0, -1]] for projection in by_axis])
    return grid.get_subgrid(first, last + 1).get_corners()


def preprocess_scan(volume: Volume, device: torch.device) -> PreprocessedScan:
    modality = get_modality(volume)
    return preprocess_normalized(normalize_intensities(volume, modality, device), modality, volume.name)


def reorient_scan(scan: PreprocessedScan, matrix: np.ndarray) -> PreprocessedScan:
    """Preprocess ``scan`` again, after the rotation or reflection ``matrix`` (4x4) that makes the patient upright."""
    return preprocess_normalized(scan.apply_affine(matrix).source, scan.modality, remove_roll=True)


def preprocess_normalized(
    normalized: TensorImage, modality: Modality, name: str = "image", remove_roll: bool = False
) -> PreprocessedScan:
    """Preprocess the output of `normalize_intensities`.

    ``name`` is the subject of error messages. ``remove_roll`` resamples each slice so that its rows run along x.
    """
    oriented, coverage = _orthogonalize_image(orient_image(normalized), remove_roll)
    grid = oriented.grid.with_spacing(VOXEL_SPACING_MM)
    image = oriented.downsample(grid)
    body = compute_body_mask(image, modality)
    if not body.any():
        raise InputError(f"shows no tissue when read as {modality.upper()}; check the scan and its modality", path=name)
    fov_mask = compute_fov_mask(TensorImage(image, grid), body, oriented.grid.spacing) * (coverage.resample(grid) > 0.5)
    source = oriented.get_subgrid(*oriented.grid.get_index_box(find_mask_corners(body, grid), parameters.AIR_MARGIN_MM))
    cropped = source.grid.with_spacing(VOXEL_SPACING_MM)
    body, fov_mask = (TensorImage(torch.cat([body, fov_mask]), grid).resample(cropped) > 0.5).float().split(1)
    return PreprocessedScan(modality, source, cropped, source.downsample(cropped), body * fov_mask, fov_mask)
