"""The Jacobian determinant of a displacement, and fold removal."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from .filters import gaussian_blur, get_constant
from .image import TensorImage

CPU_SLAB_CELL_COUNT = 200_000
"""Cells whose corner determinants are computed at once, which keeps the temporaries in the processor's cache."""
COMPRESSION_RAMP_FRACTION = 0.3
"""Smoothing reaches its full weight this fraction of ``min_jacobian`` below that limit."""
WEIGHT_GAIN, WEIGHT_SIGMA_RATIO = 6.0, 1.2
TARGET_JACOBIAN_RATIO = 1.5
"""Fold removal smooths the cells below this multiple of ``min_jacobian``."""
MAX_LOCAL_ITERATIONS, SWEEPS_PER_ITERATION = 16, 2
INITIAL_SIGMA, SIGMA_GROWTH = 0.8, 1.08
"""Voxels, and the factor per iteration, of the smoothing that follows if the local iterations leave a fold."""


def _compute_corner_minimum(data: Tensor, spacing: np.ndarray) -> Tensor:
    """``data`` is ``(3, k, j, i, ...)``; the result has one value fewer along each of ``k``, ``j`` and ``i``."""
    edges = []
    for axis in range(3):
        unit = get_constant(np.eye(3)[axis], data.device).view(3, *[1] * (data.ndim - 1))
        edge = unit.add(data.diff(dim=3 - axis), alpha=1 / float(spacing[axis]))
        for dim in (1, 2, 3):
            edge = edge.unsqueeze(-1) if dim == 3 - axis else edge.unfold(dim, 2, 1)
        edges.append(edge.movedim((-3, -2, -1), (1, 2, 3)))
    a, b, c = edges
    determinant = data.new_empty(2, 2, 2, *a.shape[4:]).zero_()
    for x, y, z in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        cross = torch.zeros_like(determinant).addcmul_(b[y], c[z]).addcmul_(b[z], c[y], value=-1)
        determinant.addcmul_(a[x], cross)
    return determinant.flatten(0, 2).amin(0)


def compute_min_jacobian(displacement: TensorImage) -> Tensor:
    """Return each cell's lowest Jacobian determinant at its eight corners; central differences could hide a fold."""
    data, grid = displacement
    slice_count = grid.shape[0] if data.is_cuda else max(CPU_SLAB_CELL_COUNT // (grid.shape[1] * grid.shape[2]), 1)
    slabs = (data[:, start : start + slice_count + 1] for start in range(0, grid.shape[0] - 1, slice_count))
    return torch.cat([_compute_corner_minimum(slab, grid.spacing) for slab in slabs])


def _get_cell_offsets(shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the strides ``(3,)`` of a node's flat index, and the index offsets ``(8, 1, 3)`` of a cell's corners."""
    strides = get_constant([shape[1] * shape[2], shape[2], 1], device).long()
    return strides, get_constant(list(product((0, 1), repeat=3)), device).long()[:, None]


def _compute_cell_jacobians(displacement: TensorImage, cells: Tensor) -> Tensor:
    """`compute_min_jacobian` of only the ``cells`` ``(n, 3)``."""
    data, grid = displacement
    strides, corners = _get_cell_offsets(grid.shape, data.device)
    patches = data.view(3, -1)[:, (cells * strides).sum(-1) + (corners * strides).sum(-1)]
    return _compute_corner_minimum(patches.view(3, 2, 2, 2, -1), grid.spacing).flatten()


def _find_compressed_cells(displacement: TensorImage, min_jacobian: float) -> Tensor:
    """Return the cells ``(n, 3)`` with a determinant below ``min_jacobian``.

    If the displacement's gradient has a Frobenius norm ``f`` below 1, the determinant is at least ``(1 - f)**3``,
    which rules out most cells at little cost.
    """
    data, grid = displacement
    squared_norm = torch.zeros((), device=data.device)
    for axis, step in enumerate(grid.spacing[::-1].tolist()):
        squares = data.diff(dim=axis + 1).square_().sum(0)
        for other in {0, 1, 2} - {axis}:
            squares = torch.maximum(*(squares.narrow(other, start, grid.shape[other] - 1) for start in (0, 1)))
        squared_norm = squared_norm.add(squares, alpha=step**-2)
    cells = (squared_norm > (1 - min_jacobian ** (1 / 3)) ** 2).nonzero()
    is_compressed = [
        _compute_cell_jacobians(displacement, part) < min_jacobian for part in cells.split(CPU_SLAB_CELL_COUNT)
    ]
    return cells[torch.cat(is_compressed)]


def smooth_compressed_regions(displacement: TensorImage, min_jacobian: float, sigma: float = 1.0) -> TensorImage:
    """Smooth ``displacement`` by ``sigma`` voxels around the cells whose determinant is below ``min_jacobian``."""
    data, grid = displacement
    deficit = ((min_jacobian - compute_min_jacobian(displacement)) / (COMPRESSION_RAMP_FRACTION * min_jacobian)).clamp(
        0, 1
    )
    weight = gaussian_blur(TensorImage(deficit[None], grid.get_cell_grid()).resample(grid), WEIGHT_SIGMA_RATIO * sigma)
    return TensorImage(data.lerp(gaussian_blur(data, sigma), (WEIGHT_GAIN * sigma**3 * weight).clamp(max=1)), grid)


def _smooth_cells(displacement: TensorImage, cells: Tensor, min_jacobian: float) -> tuple[TensorImage, bool]:
    """Average the nodes of ``cells`` ``(n, 3)`` with their neighbours. Also return whether that removed every fold."""
    data, grid, device = displacement.data.clone(), displacement.grid, cells.device
    values, last = data.view(3, -1), get_constant(grid.shape, device).long() - 1
    strides, corners = _get_cell_offsets(grid.shape, device)
    neighbours = get_constant(np.vstack([np.eye(3), -np.eye(3), np.zeros(3)]), device).long()[:, None]

    def find_unique(indices: Tensor) -> Tensor:
        return (indices * strides).sum(-1).unique()[:, None] // strides % (last + 1)

    for _ in range(MAX_LOCAL_ITERATIONS):
        nodes = find_unique(cells + corners)
        stencils = ((nodes + neighbours).clamp_(min=0).minimum(last) * strides).sum(-1)
        for _ in range(SWEEPS_PER_ITERATION):
            values[:, stencils[-1]] = values[:, stencils].mean(1)
        cells = find_unique((nodes - corners).clamp_(min=0).minimum(last - 1))
        jacobian = _compute_cell_jacobians(TensorImage(data, grid), cells)
        if jacobian.min() >= min_jacobian:
            return TensorImage(data, grid), True
        cells = cells[jacobian < TARGET_JACOBIAN_RATIO * min_jacobian]
    return TensorImage(data, grid), False


def remove_folds(displacement: TensorImage, min_jacobian: float) -> TensorImage:
    """Smooth ``displacement`` locally until its Jacobian determinant is at least ``min_jacobian`` in every cell.

    Only the nodes near a violation change, so shear elsewhere stays sharp.
    """
    displacement = TensorImage(displacement.data.contiguous(), displacement.grid)
    cells = _find_compressed_cells(displacement, min_jacobian)
    if not len(cells):
        return displacement
    displacement, is_done = _smooth_cells(displacement, cells, min_jacobian)
    sigma = INITIAL_SIGMA
    # This ends because sigma grows, and a constant displacement has no folds.
    while not is_done and compute_min_jacobian(displacement).min() < min_jacobian:
        displacement = smooth_compressed_regions(displacement, TARGET_JACOBIAN_RATIO * min_jacobian, sigma)
        sigma *= SIGMA_GROWTH
    return displacement
