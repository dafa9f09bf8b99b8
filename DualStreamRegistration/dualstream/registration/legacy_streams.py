"""The input of guided streams from weights formats 1 and 2. Its constants are fixed by those weights."""

import torch
from torch import Tensor

from ..core.grid import Grid
from ..networks.dual_stream import DualStream
from ..networks.organ_unet import ORGAN_COUNT
from ..similarity.local_linear import linearize_intensity_term
from ..similarity.mind import compute_mind_ssc
from ..similarity.mind_correlation import MindCorrelation
from ..similarity.normal_equations import linearize_ssd_term
from ..tensor_ops.batched import resize_batch
from ..tensor_ops.filters import compute_gradient, dilate, gaussian_blur
from ..tensor_ops.image import TensorImage
from .regularization import RegularizedSolver
from .stream_passes import StreamBatch


class _FullMindCorrelation(MindCorrelation):
    def compute_mind(self, image: Tensor) -> Tensor:
        return compute_mind_ssc(image, 0.45 * self.spacing.min() / self.spacing)


def _estimate_local_update(equations: Tensor, sigma_voxels: float, ridge: float) -> Tensor:
    """A windowed, diagonal solution of the normal equations, in units of 10 mm."""
    sums = gaussian_blur(torch.cat([equations[:3], equations[3:6].sum(0, keepdim=True)]), sigma_voxels)
    return sums[:3] / (10 * (sums[3] + ridge))


def _estimate_smooth_update(equations: Tensor, grid: Grid) -> Tensor:
    """Twice the regularised solution of the normal equations, in voxels."""
    nodes = grid.with_spacing(1.7 * grid.spacing)
    solver = RegularizedSolver(nodes, 20, 0, 0.05, equations.device)
    update = solver.solve_update(
        TensorImage(equations, grid).resample_adjoint(nodes), equations.new_zeros(3, *nodes.shape)
    )
    return (TensorImage(update, nodes).resample(grid) * (2 / grid.spacing.mean())).clamp(-4, 4)


def _compute_sample_inputs(grid: Grid, reference: Tensor, floating: Tensor, own_maps: Tensor, maps: Tensor) -> Tensor:
    """Both streams' 19 channels for one pair; `floating` and `maps` are warped already."""
    (original, translated), overlap = floating.clamp(min=0).split(1), (own_maps[-1:] > 0.99) * maps[-1:]
    weight = dilate((reference > 0.06).float(), 1) * overlap
    difference = (own_maps - maps)[:ORGAN_COUNT] * overlap
    gradients = compute_gradient(gaussian_blur((own_maps + maps)[:ORGAN_COUNT] / 2, 0.5), grid.spacing)
    organs = linearize_ssd_term(gaussian_blur(difference, 0.5), gradients) * overlap
    mind = _FullMindCorrelation(reference, grid.spacing, weight)
    structure = mind.linearize(mind.compute_descriptor(floating[:1]), weight)
    intensity = linearize_intensity_term(reference, translated, weight, grid.spacing)
    shared = [reference * overlap, overlap, difference]
    shared += [_estimate_local_update(organs, 1, 1e-4), _estimate_local_update(organs, 3, 2e-5)]
    phi_o = [2 * _estimate_local_update(structure, 1.5, 2e-4), _estimate_smooth_update(structure + 2 * organs, grid)]
    phi_s = [
        4 * _estimate_local_update(intensity, 1.5, 2e-3),
        _estimate_smooth_update(intensity + 10 * organs, grid) / 2,
    ]
    return torch.cat([original * overlap, *shared, *phi_o, translated * overlap, *shared, *phi_s])


@torch.no_grad()
def compute_legacy_inputs(
    network: DualStream, batch: StreamBatch, displacement_mm: Tensor, spacing_mm: float
) -> dict[str, Tensor]:
    """Like `compute_stream_inputs`, for guided streams that are not layered."""
    shape = batch.get_shape(spacing_mm)
    grid = Grid.from_parts(shape, batch.extent_mm / shape[::-1])
    images = resize_batch(batch.reference, shape), batch.warp(batch.floating, displacement_mm, shape)
    maps = resize_batch(batch.reference_maps, shape), batch.warp(batch.floating_maps, displacement_mm, shape, "zeros")
    inputs = torch.stack([_compute_sample_inputs(grid, *sample) for sample in zip(*images, *maps, strict=True)])
    return dict(zip(network.streams, inputs.chunk(2, 1), strict=True))
