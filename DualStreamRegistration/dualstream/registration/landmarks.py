"""Fits transforms to landmarks ``(2, n, 3)``: reference points and the corresponding floating points."""

import numpy as np
import torch
from torch import Tensor

from ..core.affine import fit_rigid
from ..tensor_ops.image import apply_affine
from ..tensor_ops.jacobian import remove_folds
from ..tensor_ops.transform import DeformableTransform, compose_displacements, convert_to_grid_vectors
from .parameters import constraints as parameters


def compute_landmark_residuals(transform: DeformableTransform, landmarks: Tensor) -> Tensor:
    """Return ``(n,)`` distances in millimetres."""
    return (transform.transform_points(landmarks[0]) - landmarks[1]).norm(dim=1)


def fit_rigid_to_landmarks(landmarks: Tensor, rotation: np.ndarray) -> np.ndarray:
    """Return the least-squares rigid matrix. It keeps the 3x3 ``rotation`` unless the landmarks span a plane."""
    source, target = landmarks.cpu().double().numpy()
    spreads = np.linalg.svd(source - source.mean(0), compute_uv=False)
    spans_plane = len(source) > 2 and spreads[1] > parameters.MIN_PLANAR_SPREAD_MM
    return fit_rigid(source, target, rotation=None if spans_plane else rotation)


def _evaluate_basis(distance_mm: Tensor) -> Tensor:
    return torch.exp(-((distance_mm / parameters.LANDMARK_SIGMA_MM) ** 2) / 2)


def interpolate_landmarks(transform: DeformableTransform, landmarks: Tensor) -> DeformableTransform:
    """Compose small Gaussian radial-basis updates with ``transform`` until it meets the landmarks."""
    displacement, grid, device = transform.displacement, transform.displacement.grid, landmarks.device
    source, target = landmarks[0], apply_affine(np.linalg.inv(transform.matrix), landmarks[1])
    indices = apply_affine(grid.world_to_index, source)
    i, j, k = (
        _evaluate_basis((indices[:, axis, None] - torch.arange(size, device=device)) * spacing)
        for axis, (size, spacing) in enumerate(zip(grid.shape[::-1], grid.spacing, strict=True))
    )
    kernel = _evaluate_basis(torch.cdist(source, source))
    kernel += parameters.LANDMARK_RIDGE * torch.eye(len(source), device=device)
    for _ in range(parameters.MAX_LANDMARK_ITERATIONS):
        residuals = convert_to_grid_vectors(target - source, grid) - displacement.sample_points(source)
        if residuals.norm(dim=0).max() < parameters.LANDMARK_TOLERANCE_MM:
            break
        coefficients = torch.linalg.solve(kernel, residuals.T)
        step = torch.einsum("nckj,ni->ckji", torch.einsum("nc,nk,nj->nckj", coefficients, k, j), i)
        scale = parameters.LANDMARK_STEP_FRACTION * (parameters.MAX_LANDMARK_STEP_MM / step.abs().max()).clamp(max=1)
        displacement = compose_displacements(displacement, scale * step)
    return DeformableTransform(transform.matrix, remove_folds(displacement, parameters.LANDMARK_MIN_JACOBIAN))
