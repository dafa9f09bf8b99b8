"""Model-labels the visceral cavity, bone and air of a CT, from its intensities and its organ labels.

Intensities are normalised: 0 is -125 HU and 1 is 275 HU. Masks are ``(k, j, i)`` on the scan's working grid.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..registration.preprocessing.scan import PreprocessedScan
from ..tensor_ops.filters import gaussian_blur

AORTA_LABEL = 8
MAX_AIR, MIN_MUSCLE, MIN_MARROW, MIN_BONE = 0.006, 0.25, 0.45, 0.68
"""Intensity thresholds: -123, -25, 55 and 147 HU."""
HULL_DIRECTION_COUNT = 32
EDGE_CONTRAST = 0.06
"""Intensity difference at which the random walker's edge weight falls to 1/e."""
SOLVER_ITERATIONS = 80


def _compute_distance(mask: Tensor, spacing_mm: float, max_mm: float) -> Tensor:
    """In-plane Euclidean distance to `mask` in mm, exact up to `max_mm`."""
    radius = int(max_mm / spacing_mm) + 1
    squares = ~mask * float(radius**2)
    for _ in range(2):
        padded, size = F.pad(squares, (radius, radius), value=radius**2), squares.shape[-1]
        for offset in range(2 * radius + 1):
            squares = torch.minimum(squares, padded[..., offset : offset + size] + (offset - radius) ** 2)
        squares = squares.transpose(-1, -2)
    return squares.sqrt() * spacing_mm


def _compute_hull_depth(mask: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Signed distance in mm inside each slice's convex hull of `mask`; `x` and `y` are coordinates in mm."""
    depth = torch.full(mask.shape, 1e3, device=mask.device)
    for angle in np.linspace(0, 2 * np.pi, HULL_DIRECTION_COUNT, endpoint=False):
        projection = x * float(np.cos(angle)) + y * float(np.sin(angle))
        depth = torch.minimum(depth, torch.where(mask, projection, -1e4).amax((1, 2), keepdim=True) - projection)
    return depth


def _solve_random_walker(image: Tensor, inside: Tensor, outside: Tensor) -> Tensor:
    """Probability of reaching `inside` before `outside` (Grady 2006), by preconditioned conjugate gradients."""
    weights = [torch.exp(-((image.diff(dim=axis) / EDGE_CONTRAST) ** 2)) + 0.01 for axis in range(3)]

    def apply_laplacian(values: Tensor) -> Tensor:
        result = torch.zeros_like(values)
        for axis, weight in enumerate(weights):
            flow, count = values.diff(dim=axis).mul_(weight), weight.shape[axis]
            result.narrow(axis, 0, count).sub_(flow)
            result.narrow(axis, 1, count).add_(flow)
        return result

    degree = torch.zeros_like(image)
    for axis, weight in enumerate(weights):
        for start in (0, 1):
            degree.narrow(axis, start, weight.shape[axis]).add_(weight)
    preconditioner = ~(inside | outside) / degree
    solution = torch.where(inside, 1.0, torch.where(outside, 0.0, 0.5))
    residual = -apply_laplacian(solution)
    direction = residual * preconditioner
    norm = (residual * direction).sum()
    for _ in range(SOLVER_ITERATIONS):
        response = apply_laplacian(direction)
        step_size = norm / ((direction * response).sum() + 1e-12)
        solution.addcmul_(direction, step_size)
        residual.addcmul_(response, -step_size)
        scaled, previous_norm = residual * preconditioner, norm
        norm = (residual * scaled).sum()
        direction = scaled.addcmul_(direction, norm / (previous_norm + 1e-12))
    return solution


def _label_abdomen(scan: PreprocessedScan, labels: Tensor, air: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cavity and the dense bone, from seeds placed relative to the aorta and to the hull of the muscles.

    The numbers are anatomical distances in mm: `depth` under that hull, `posterior` of the aorta, `lateral` of the
    spine, and `height` above the aorta's bifurcation.
    """
    image, spacing = scan.image[0].clamp(min=0), float(scan.grid.spacing[0])
    z, y, x = (
        torch.arange(size, device=image.device).view(shape) * float(step)
        for size, step, shape in zip(image.shape, scan.grid.spacing[::-1], ((-1, 1, 1), (-1, 1), (-1,)), strict=True)
    )
    aorta = labels == AORTA_LABEL
    organs = (labels > 0) & (labels < 255) & ~aorta
    # Smoothing removes the skin and the vessels in the subcutaneous fat.
    muscle = (gaussian_blur((image > MIN_MUSCLE).float(), (1.3, 1.3, 0.7)) > 0.62) & (scan.body[0] > 0)
    depth = gaussian_blur(_compute_hull_depth(muscle | organs, x, y).clamp(-30, 60), (0, 0, 1.5))

    area = aorta.sum((1, 2), keepdim=True)
    levels = area.flatten().nonzero()[:, 0]
    nearest_level = levels[(torch.arange(len(z), device=z.device)[:, None] - levels).abs().argmin(1)]
    # The posterior edge belongs to the descending aorta, also in slices through the arch.
    aorta_y = gaussian_blur((aorta * y).amax((1, 2), keepdim=True)[nearest_level] - 9, (0, 0, 4))
    posterior, height = y - aorta_y, z - z[levels[0]]
    back = muscle & (posterior > 15) & (posterior < 70) & (image > MIN_BONE) & ~organs
    back &= (x - (aorta * x).sum() / area.sum()).abs() < 45
    lateral = (x - (back * x).sum() / back.sum().clamp(min=1)).abs()

    viscera = organs | (air & (depth > 6))
    spine = (lateral < 20) & (posterior > 14) & (height > 0)
    paraspinal = (lateral < 55) & (posterior > 8)
    inside = (_compute_hull_depth(viscera, x, y) > 3) & ~paraspinal & (height > 0) & (depth > 9)
    inside |= (depth > 28) & (posterior < -12) & (height > -45)
    inside |= viscera & (height > -90) & (depth > 3) | organs
    solid = gaussian_blur(muscle.float(), (1, 1, 0)) > 0.9
    outside = (depth < 6) | spine | (height < -120) | (solid & paraspinal & (posterior > 18) & (height > -40))
    outside = outside & (_compute_distance(inside, spacing, 6) > 4) | (depth < 0) & ~inside
    probability = _solve_random_walker(image.clamp(max=0.5), inside, outside)
    cavity = (gaussian_blur((probability > 0.5).float(), (1.5, 1.5, 2)) > 0.5) | organs
    pelvic_viscera = (depth > 12) & (height > -135) & (lateral < 55) & (posterior < 12 - 0.6 * height.clamp(max=0))
    vertebral_body = spine & (lateral < 16) & (posterior < 42) & (height > 0) & (image > MIN_MARROW)
    return cavity, (image > MIN_BONE) & ~cavity & ~(pelvic_viscera & (height < 0)) | vertebral_body & ~cavity


def label_tissues(scan: PreprocessedScan, labels: Tensor | None, is_abdomen: bool) -> tuple[Tensor | None, Tensor]:
    """Return the cavity mask ``(1, k, j, i)`` and the masks of bone and air ``(2, k, j, i)``.

    Args:
        scan: A CT.
        labels: Label values ``(k, j, i)`` on ``scan.grid``.
        is_abdomen: If false, the cavity is empty. If true, it is ``None`` unless `labels` includes the aorta.
    """
    image, spacing = scan.image[0], float(scan.grid.spacing[0])
    air_core = gaussian_blur(image, 0.7) < MAX_AIR
    air = (_compute_distance(air_core, spacing, 6) < 5) & (image < 4 * MAX_AIR) | (scan.body[0] == 0)
    cavity = None if is_abdomen else torch.zeros_like(air)
    bright = image > MIN_BONE
    if is_abdomen and labels is not None:
        if (labels == AORTA_LABEL).any():
            cavity, bright = _label_abdomen(scan, labels, air & (scan.body[0] > 0))
        bright &= _compute_distance(labels > 0, spacing, 6) > 4
    # Closing adds the marrow to the cortex.
    bone = _compute_distance(_compute_distance(bright & ~air, spacing, 9) > 8, spacing, 9) > 8
    return None if cavity is None else cavity[None].float(), torch.stack([bone, air]).float()
