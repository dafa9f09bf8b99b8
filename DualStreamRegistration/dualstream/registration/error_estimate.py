"""Estimates a 90% bound on the registration error at each voxel, from evidence that the optimizer did not minimize."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ..tensor_ops.filters import compute_gradient, get_constant
from ..tensor_ops.transform import DeformableTransform
from .alignment_features import compute_structure_tensor
from .block_matching import match_blocks
from .parameters import diagnostics as parameters
from .parameters.diagnostics import ERROR_COEFFICIENTS, LOCAL_SIGMA_MM
from .warped_pair import WarpedPair


class StructureMatch(NamedTuple):
    """The agreement of the two scans' structure tensors. All but the first are maps ``(k, j, i)``."""

    correlation: Tensor
    local_correlation: Tensor
    residual_update_mm: Tensor
    """The length of a local Gauss-Newton step."""
    position_uncertainty: Tensor
    """The root of the trace of the inverse diagonal Hessian: high where no matched edge constrains some direction."""


class ErrorEvidence(NamedTuple):
    structure: StructureMatch
    block_shift_mm: Tensor
    stream_disagreement_mm: Tensor | None
    features: dict[str, Tensor]
    """The maps in which the logarithm of the bound is linear, by their names in `ERROR_COEFFICIENTS`."""


def compute_length(vectors: Tensor, dim: int = 0) -> Tensor:
    return vectors.square().sum(dim).sqrt_()


def _compute_correlation(sums: Tensor) -> Tensor:
    return sums[0] / ((sums[1] * sums[2]).sqrt() + parameters.FLAT_ENERGY)


def _match_structure(warped: WarpedPair) -> StructureMatch:
    tensors = torch.stack([compute_structure_tensor(image[None], warped.grid.spacing) for image in warped.images])
    tensors -= warped.average(tensors)[..., None, None, None]
    (reference, floating), gradients = tensors, compute_gradient(tensors, warped.grid.spacing)
    products = torch.cat([(reference * floating).sum(0, keepdim=True), tensors.square().sum(1)])
    descent = (gradients[:, 1] * reference).addcmul_(gradients[:, 0], floating, value=-1).sum(1) / 2
    hessian = gradients[:, 0].square().sum(1)
    local = warped.blur(torch.cat([products, descent, hessian]).mul_(warped.valid_mask), LOCAL_SIGMA_MM)
    correlation = _compute_correlation(local).clamp_(min=0)
    damped = local[6:] + (parameters.UPDATE_DAMPING * warped.average(hessian).mean() + 1e-9)
    return StructureMatch(
        _compute_correlation(warped.average(products) * warped.tissue.sum()),
        correlation,
        compute_length(local[3:6] / damped) / correlation.clamp(min=parameters.MIN_UPDATE_GAIN),
        (local[6:] * correlation + parameters.HESSIAN_FLOOR).reciprocal_().sum(0).sqrt_(),
    )


def collect_error_evidence(
    warped: WarpedPair, transform: DeformableTransform, streams: Mapping[str, DeformableTransform], is_refined: bool
) -> ErrorEvidence:
    grid, structure = warped.grid, _match_structure(warped)
    block_shift, ambiguity = match_blocks(warped)
    strain = compute_gradient(transform.displacement.resample(grid), grid.spacing).square_().sum((0, 1))
    disagreement = None
    if "phi_o" in streams and "phi_s" in streams:
        first, second = (streams[name].displacement.resample(grid) for name in ("phi_o", "phi_s"))
        disagreement = compute_length(first - second)
    outline_mismatch = (warped.bodies[0] - warped.bodies[1]).square_() * warped.has_outlines
    local = {
        "position_uncertainty": structure.position_uncertainty,
        "residual_update": structure.residual_update_mm,
        "outline_mismatch": warped.blur(outline_mismatch, LOCAL_SIGMA_MM),
    }
    sums = torch.stack([*local.values(), warped.tissue]).mul_(warped.tissue)
    sums = warped.blur(sums, parameters.REGIONAL_SIGMA_MM)
    features = dict(zip(local, sums[:-1] / sums[-1].clamp(min=1e-6), strict=True)) | {
        "constant": torch.ones_like(strain),
        "ambiguity": ambiguity,
        "global_mismatch": (1 - structure.correlation).expand_as(strain),
        "noise_level": warped.noise_level.expand_as(strain),
        # An unrefined matrix has no strain, however much the anatomy moved.
        "unrefined_matrix": torch.full_like(strain, not is_refined and transform.is_affine),
        "strain": warped.blur(strain, parameters.STRAIN_SIGMA_MM).sqrt_(),
        "stream_disagreement": torch.full_like(strain, parameters.TYPICAL_STREAM_DISAGREEMENT_MM),
    }
    if disagreement is not None:
        features["stream_disagreement"] = disagreement
    features |= {name: (features[name] + offset).log_() for name, offset in parameters.LOGARITHM_OFFSETS.items()}
    return ErrorEvidence(structure, block_shift, disagreement, features)


def estimate_error(evidence: ErrorEvidence) -> Tensor:
    """Return the bound ``(k, j, i)`` in millimetres."""
    features = torch.stack([evidence.features[name] for name in ERROR_COEFFICIENTS])
    bound = torch.tensordot(get_constant(list(ERROR_COEFFICIENTS.values()), features.device), features, 1).exp_()
    return bound.add_(evidence.block_shift_mm).clamp_(max=parameters.MAX_ERROR_MM)
