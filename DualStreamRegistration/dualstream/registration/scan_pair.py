"""A preprocessed pair of scans and the grids on which they are compared."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..core.affine import make_matrix
from ..core.grid import Grid
from ..tensor_ops.filters import get_constant
from ..tensor_ops.image import TensorImage, apply_affine, get_grid_points
from .parameters import scan_pair as parameters
from .preprocessing.scan import PreprocessedScan, find_mask_corners


@dataclass(frozen=True)
class ScanPair:
    """Similarity is evaluated on the reference's grid, where the floating scan is interpolated; see `ImageRoles`."""

    reference: PreprocessedScan
    floating: PreprocessedScan
    organ_weights: Tensor
    """The weight of each channel of the scans' ``organs``."""
    weight_masks: tuple[TensorImage | None, TensorImage | None] = (None, None)
    """Voxel weights of the similarity terms, on the reference and on the floating scan."""
    translated: TensorImage | None = None
    """The synthetic MR of a floating CT."""

    @property
    def scans(self) -> tuple[PreprocessedScan, PreprocessedScan]:
        return self.reference, self.floating


def make_level_grid(box: Grid, voxel_count: float) -> Grid:
    """Return a grid of about ``voxel_count`` voxels over ``box``. Thick slices are kept, never interpolated."""
    spacing = box.spacing
    for _ in range(parameters.SPACING_ITERATIONS):
        excess = np.prod(box.extent / spacing) / voxel_count
        spacing = np.maximum(box.spacing, spacing.min() * excess**parameters.SPACING_EXPONENT)
    return box.with_spacing(np.where(spacing < parameters.MIN_DOWNSAMPLING_RATIO * box.spacing, box.spacing, spacing))


def compute_inside_weight(grid: Grid, points: Tensor, margin: np.ndarray) -> Tensor:
    """Return ``(1, ...)``: 1 for ``points`` at least ``margin`` mm inside ``grid``, falling to 0 at its faces."""
    to_centred = make_matrix(grid.direction.T / margin[:, None], -grid.direction.T @ grid.centre / margin)
    half_extent = get_constant(grid.extent / 2 / margin, points.device)
    x, y, z = (half_extent - apply_affine(to_centred, points).abs_()).unbind(-1)
    return torch.minimum(torch.minimum(x, y), z).clamp_(0, 1)[None]


def find_overlap_box(pair: ScanPair, matrix: np.ndarray, margin: float = parameters.OVERLAP_MARGIN_MM) -> Grid:
    """Return the subgrid of the reference's ``source`` within ``margin`` mm of the floating scan under ``matrix``."""
    box = pair.reference.source.grid
    coarse = box.with_spacing(parameters.OVERLAP_SPACING_MM)
    points = apply_affine(matrix, get_grid_points(coarse, pair.reference.device))
    overlap = compute_inside_weight(pair.floating.grid, points, np.ones(3))
    return box.get_subgrid(*box.get_index_box(find_mask_corners(overlap, coarse), margin)) if overlap.any() else box
