"""The outputs besides the fields: error maps, organ label maps and the rigid part."""

import numpy as np
import torch

from ..core.affine import fit_rigid
from ..core.grid import Grid
from ..core.volume import Volume
from ..tensor_ops.image import TensorImage, get_grid_points
from ..tensor_ops.transform import DeformableTransform
from .organ_weights import compute_detection_score, get_organ_maps
from .parameters.output_fields import RIGID_FIT_STRIDE
from .preprocessing.scan import PreprocessedScan


def warp_maps_to_floating(
    maps: TensorImage, transform: DeformableTransform, inverse: DeformableTransform
) -> TensorImage:
    """Resample ``maps``, which lie on the reference, in the floating scan's coordinates."""
    corners = maps.grid.apply_affine(transform.matrix).get_corners()
    grid = Grid.from_bounding_points(corners, float(maps.grid.spacing.min()))
    return TensorImage(maps.sample_points(inverse.transform_grid(grid), "zeros", "nearest"), grid)


def make_organ_labels(scan: PreprocessedScan) -> Volume:
    """Return the label map of the organs that were detected in ``scan``, on its working grid."""
    is_detected = compute_detection_score(scan) > 0
    values = torch.arange(1, len(is_detected) + 1, device=scan.device, dtype=torch.uint8) * is_detected
    # The probabilities sum to at most 1, so no voxel exceeds 0.5 for two organs.
    labels = ((get_organ_maps(scan).data > 0.5) * values.view(-1, 1, 1, 1)).amax(0)
    return Volume(labels.cpu().numpy(), scan.grid, name="organs")


def fit_rigid_part(transform: DeformableTransform, weight: TensorImage) -> np.ndarray:
    """Return the 4x4 rigid matrix nearest to ``transform``, by least squares under ``weight``."""
    grid = weight.grid.with_spacing(RIGID_FIT_STRIDE * weight.grid.spacing)
    columns = (
        get_grid_points(grid, weight.data.device),
        transform.transform_grid(grid),
        weight.resample(grid)[0, ..., None],
    )
    samples = torch.cat(columns, -1).reshape(-1, 7).cpu().double().numpy()
    return fit_rigid(samples[:, :3], samples[:, 3:6], samples[:, 6] + 1e-9)
