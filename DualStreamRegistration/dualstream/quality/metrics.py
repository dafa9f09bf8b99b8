"""Registration metrics, shared by the quality table and ``dualstream evaluate``. Points are LPS millimetres."""

from collections.abc import Iterator

import numpy as np
import scipy

from ..core.field import Field
from ..core.grid import Grid
from ..core.volume import Volume
from ..resampling.points import transform_points


def compute_dice(a: np.ndarray, b: np.ndarray) -> float:
    """Return the Dice coefficient of two boolean arrays of one shape, which must not both be empty."""
    return 2 * int(np.count_nonzero(a & b)) / int(np.count_nonzero(a) + np.count_nonzero(b))


def compute_nearest_distances(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the distance ``(n,)`` from each of ``sources`` ``(n, 3)`` to the nearest of ``targets`` ``(m, 3)``."""
    return np.linalg.norm(sources - _find_nearest(sources, targets), axis=-1)


def compute_face_distances(sources: np.ndarray, faces: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the distance ``(n,)`` from each of ``sources`` to the voxel face of ``grid`` with the nearest centre.

    ``faces`` are from `extract_surface_points`. The distance to the centre would add a third of a voxel.
    """
    centers = grid.to_index(_find_nearest(sources, faces))
    half_sizes = 0.5 - np.abs(centers - np.rint(centers))
    offsets = grid.to_index(sources) - centers
    return np.linalg.norm((offsets - offsets.clip(-half_sizes, half_sizes)) @ grid.index_to_world[:3, :3].T, axis=-1)


def _find_nearest(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return targets[
        scipy.spatial.KDTree(targets, leafsize=32, balanced_tree=False, compact_nodes=False).query(sources)[1]
    ]


def compute_hd95(a_to_b: np.ndarray, b_to_a: np.ndarray) -> float:
    """Return the larger 95th percentile of the two directed surface distances."""
    return float(max(np.percentile(a_to_b, 95), np.percentile(b_to_a, 95)))


def compute_tre(fixed_to_moving: Field, fixed_points: np.ndarray, moving_points: np.ndarray) -> np.ndarray:
    """Return the target registration error ``(n,)`` in mm of corresponding points ``(n, 3)``."""
    return np.linalg.norm(transform_points(fixed_points, fixed_to_moving) - moving_points, axis=-1)


def compute_inverse_error(forward: Field, inverse: Field, points: np.ndarray) -> np.ndarray:
    """Return how far ``forward`` followed by ``inverse`` displaces ``points`` ``(n, 3)``, in mm."""
    return compute_tre(inverse, transform_points(points, forward), points)


def compute_jacobian_determinant(field: Field) -> Volume:
    """Return the local volume ratio of ``field`` by central differences: above 1 where its target is larger."""
    steps = field.grid.index_to_world[:3, :3].astype(np.float32)
    components = np.ascontiguousarray(np.moveaxis(field.vectors, -1, 0), np.float32)
    x, y, z = (
        [np.gradient(components[row], axis=2 - axis) + steps[row, axis] for axis in range(3)] for row in range(3)
    )
    determinant = sum(x[axis] * (y[axis - 2] * z[axis - 1] - y[axis - 1] * z[axis - 2]) for axis in range(3))
    return Volume(determinant / np.linalg.det(steps), field.grid, name="Jacobian")


def count_folds(jacobian: Volume) -> int:
    """Return the number of voxels whose Jacobian determinant is not positive, NaN included."""
    return int(np.count_nonzero(~(jacobian.voxels > 0)))


def compute_volume_ratio(field: Field, points: np.ndarray) -> float:
    """Return the mean Jacobian determinant at ``points`` ``(n, 3)``, which is precise also for a few voxels."""
    steps = field.grid.index_to_world[:3, :3].T / 2
    edges = transform_points(points[:, None] + steps, field) - transform_points(points[:, None] - steps, field)
    return float(np.linalg.det(edges).mean() / np.linalg.det(2 * steps))


def compute_volume_ml(mask: Volume) -> float:
    """Return the volume of the non-zero voxels."""
    return np.count_nonzero(mask.voxels) * mask.grid.voxel_volume / 1000


def iter_boundary_faces(inside: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, per array axis, the neighbouring voxels of which exactly one is true. The array's border must be false.

    Each item is the lower voxel's index ``(n, 3)`` and the offset ``(3,)`` to the upper one, both as ``(k, j, i)``.
    """
    flat = inside.ravel()
    for offset in np.eye(3, dtype=int):
        stride = np.ravel_multi_index(tuple(offset), inside.shape)
        yield np.stack(np.unravel_index(np.flatnonzero(flat[:-stride] != flat[stride:]), inside.shape), -1), offset


def extract_surface_points(mask: Volume) -> np.ndarray:
    """Return the centres ``(n, 3)`` of the voxel faces that bound a boolean ``mask``."""
    faces = [lower + (offset / 2 - 1) for lower, offset in iter_boundary_faces(np.pad(mask.voxels, 1))]
    return mask.grid.to_world(np.concatenate(faces)[:, ::-1])


def subsample_rows(values: np.ndarray, max_count: int) -> np.ndarray:
    """Return a reproducible random subset of at most ``max_count`` rows of ``values``, in their order."""
    if len(values) <= max_count:
        return values
    return values[np.sort(np.random.default_rng(0).choice(len(values), max_count, replace=False))]


def sample_mask_points(mask: Volume, max_count: int) -> np.ndarray:
    """Return the centres ``(n, 3)`` of at most ``max_count`` non-zero voxels, chosen as `subsample_rows` does."""
    indices = np.unravel_index(subsample_rows(np.flatnonzero(mask.voxels), max_count), mask.grid.shape)
    return mask.grid.to_world(np.stack(indices[::-1], -1))


def subsample_grid(grid: Grid, max_count: int) -> tuple[Grid, np.ndarray]:
    """Return a grid of every n-th voxel with about ``max_count`` voxels at most, and n along ``(i, j, k)``."""
    stride, size = np.ones(3, int), np.array(grid.shape[::-1])
    while np.prod(size / stride) > max_count:
        stride[np.argmin((stride + 1) * grid.spacing)] += 1
    return Grid.from_parts(tuple(-(-size // stride))[::-1], grid.spacing * stride, grid.origin, grid.direction), stride
