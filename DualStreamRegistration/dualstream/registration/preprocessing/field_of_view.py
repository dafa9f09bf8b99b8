"""Finds the acquired region inside a padded grid, so that its boundary is not taken for skin."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...tensor_ops.filters import compute_gradient, gaussian_blur, get_constant
from ...tensor_ops.image import TensorImage, get_grid_points
from ..parameters import preprocessing as parameters


def _sample_surface(body: TensorImage) -> tuple[Tensor, Tensor, Tensor]:
    """Return points ``(n, 3)`` on the surface of ``body``, their outward normals, and their areas in mm²."""
    mask, grid = body
    gradient = compute_gradient(gaussian_blur(mask[0], parameters.SURFACE_SIGMA), grid.spacing).movedim(0, -1)
    gradient = gradient @ mask.new_tensor(grid.direction.T)
    areas = gradient.norm(dim=-1) * grid.voxel_volume
    is_surface = areas > parameters.MIN_SURFACE_GRADIENT * areas.max()
    stride = max(1, int(is_surface.sum()) // parameters.SURFACE_POINT_COUNT)
    points, gradient, areas = (x[is_surface][::stride] for x in (get_grid_points(grid, mask.device), gradient, areas))
    return points, F.normalize(-gradient, dim=1), stride * areas


def _fit_largest_plane(points: Tensor, normals: Tensor, areas: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the centre, the outward normal and the inlier mask of the plane that holds the largest area."""
    candidates = slice(None, None, max(1, len(points) // parameters.PLANE_CANDIDATE_COUNT))
    distances = points @ normals[candidates].T - (points[candidates] * normals[candidates]).sum(1)
    inliers = normals @ normals[candidates].T > parameters.MIN_INLIER_COSINE
    inliers &= distances.abs() < parameters.MAX_INLIER_DISTANCE_MM
    inliers = inliers[:, (areas @ inliers.float()).argmax()]
    centre = areas[inliers] @ points[inliers] / areas[inliers].sum()
    deviations = (points[inliers] - centre) * areas[inliers, None].sqrt()
    normal = torch.linalg.eigh(deviations.T @ deviations).eigenvectors[:, 0]
    return centre, normal * torch.sign(normal @ normals[inliers].mean(0)), inliers


def _compute_circular_mask(is_padding: Tensor, body: TensorImage) -> Tensor:
    """Return 1, or 0 outside the circle inscribed in the slices if it truncates the body and has padding outside."""
    grid, margin = body.grid, parameters.CIRCLE_MARGIN_MM
    i, j = (
        (np.arange(size) - (size - 1) / 2) * step for size, step in zip(grid.shape[:0:-1], grid.spacing, strict=False)
    )
    distance = np.hypot(i, j[:, None]) - grid.extent[:2].min() / 2
    regions = np.array([distance > margin, np.abs(distance + margin) < margin / 2])
    weights = get_constant(regions / np.maximum(regions.sum((1, 2), keepdims=True), 1), body.data.device)
    purity, contact = (torch.cat([is_padding, body.data]).mean(1) * weights).sum((1, 2))
    is_truncated = (purity > parameters.MIN_PADDING_PURITY) & (contact > parameters.MIN_CIRCLE_CONTACT)
    return 1 - is_truncated * get_constant(distance > -margin, body.data.device)


def compute_fov_mask(image: TensorImage, body: Tensor, voxel_size: np.ndarray) -> Tensor:
    """Return a mask that is 0 in the padding beyond each plane or reconstruction circle that truncates ``body``.

    ``voxel_size`` is the acquired spacing in millimetres.
    """
    fov_mask = torch.ones_like(body)
    is_padding = image.data <= image.data.min() + parameters.PADDING_TOLERANCE
    if is_padding.float().mean() < parameters.MIN_PADDING_FRACTION:
        return fov_mask
    fov_mask *= _compute_circular_mask(is_padding, TensorImage(body, image.grid))
    grid = image.grid.with_spacing(2 * image.grid.spacing)
    coarse_body = TensorImage(body, image.grid).downsample(grid)
    points, normals, areas = _sample_surface(TensorImage(coarse_body, grid))
    tissue = get_grid_points(grid, body.device)[coarse_body[0] > 0.5]
    near, far = parameters.SECTION_DEPTH_MM
    for _ in range(parameters.MAX_PLANE_COUNT):
        if len(points) < parameters.MIN_SURFACE_POINT_COUNT or not len(tissue):
            break
        centre, normal, inliers = _fit_largest_plane(points, normals, areas)
        depths = (centre - tissue) @ normal
        section = ((depths > near) & (depths < far)).sum() * grid.voxel_volume / (far - near)
        if areas[inliers].sum() < parameters.MIN_SECTION_COVERAGE * section or section < parameters.MIN_SECTION_MM2:
            break
        heights = ((get_grid_points(image.grid, body.device) - centre) @ normal)[None]
        step = float(np.abs(normal.cpu().numpy() @ grid.direction) @ voxel_size)
        if is_padding[heights > step + parameters.PADDING_CLEARANCE_MM].float().mean() > parameters.MIN_PADDING_PURITY:
            fov_mask *= heights < -step / 2 - parameters.CUT_MARGIN_MM
        points, normals, areas = points[~inliers], normals[~inliers], areas[~inliers]
    return fov_mask
