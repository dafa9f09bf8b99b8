"""Corrects nearest-neighbour resampling where a structure is too small or too thin for the output grid.

Such a structure can vanish between two slices, or double. Each connected component is therefore also mapped forward,
and voxels are added or removed in the order of their coverage until the component has the volume that it should have.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy

from ..core.grid import Grid
from ..core.segmentation import Segment, Segmentation
from ..core.volume import Volume
from .interpolation import compute_indices, is_inside

VOLUME_TOLERANCE = 0.05
"""The relative volume error of nearest-neighbour resampling that is left uncorrected."""
MIN_COMPONENT_VOXELS = 0.05
"""In output voxels. A smaller component is speckle, and is conserved only if it is its segment's largest."""
MIN_RESOLVED_FRACTION = 0.9
"""A component is resolved by the output grid if this fraction of it is mapped into voxels of its own label."""
SAMPLES_PER_VOXEL_EDGE = 3
PROBE_POINT_COUNT = 400
MAX_SAMPLE_COUNT = 500_000
MAX_COMPONENTS_PER_SEGMENT = 500

type PointMapping = Callable[[np.ndarray], np.ndarray]


def conserve_volumes(source: Segmentation, warped_layers: Sequence[Volume], map_points: PointMapping) -> None:
    """Correct ``warped_layers`` in place. ``map_points`` maps points ``(n, 3)`` of ``source`` onto them."""
    for layer_index, layer in enumerate(warped_layers):
        components = [
            (segment.value, points)
            for segment in source.segments
            if segment.layer == layer_index
            for points in _iter_components(source, segment, layer.grid)
        ]
        # Smaller components come later and take voxels from larger ones, but never a component's best-covered voxel.
        reserved_voxels: list[int] = []
        for value, points in sorted(components, key=lambda component: -len(component[1])):
            _conserve_component(layer, value, points, source.grid, map_points, reserved_voxels)


def _iter_components(source: Segmentation, segment: Segment, output_grid: Grid) -> Iterator[np.ndarray]:
    """Yield the voxel centres ``(n, 3)`` of each connected component that may need a correction."""
    mask = source.get_cropped_mask(segment)
    components, _ = scipy.ndimage.label(mask.voxels, np.ones((3, 3, 3)))
    boxes = scipy.ndimage.find_objects(components)
    counts = np.array([np.count_nonzero(components[box] == index) for index, box in enumerate(boxes, 1)])
    min_count = MIN_COMPONENT_VOXELS * output_grid.voxel_volume / mask.grid.voxel_volume
    for rank, index in enumerate(np.argsort(-counts)[:MAX_COMPONENTS_PER_SEGMENT]):
        if counts[index] <= MAX_SAMPLE_COUNT and (rank == 0 or counts[index] >= min_count):
            indices = np.argwhere(components[boxes[index]] == index + 1) + [axis.start for axis in boxes[index]]
            yield mask.grid.to_world(indices[:, ::-1])


def _conserve_component(
    layer: Volume, value: int, points: np.ndarray, grid: Grid, map_points: PointMapping, reserved_voxels: list[int]
) -> None:
    labels, voxel_axes = layer.voxels.reshape(-1), grid.index_to_world[:3, :3].T
    rng = np.random.default_rng(0)
    probes = rng.choice(points, PROBE_POINT_COUNT) + rng.uniform(-0.5, 0.5, (PROBE_POINT_COUNT, 3)) @ voxel_axes
    subdivisions = np.ceil(SAMPLES_PER_VOXEL_EDGE * grid.spacing / layer.grid.spacing.min() - 1e-3).astype(int)
    probed_labels = labels[_find_voxels(layer.grid, map_points(probes))]
    expected_count = len(points) * _compute_mapped_volume(probes, voxel_axes, map_points) / layer.grid.voxel_volume
    # A structure that was doubled also contains all its probes, so a small one is always measured.
    is_resolved = expected_count > PROBE_POINT_COUNT and np.mean(probed_labels == value) >= MIN_RESOLVED_FRACTION
    if is_resolved or len(points) * subdivisions.prod() > MAX_SAMPLE_COUNT:
        return
    offsets = (np.indices(subdivisions).reshape(3, -1).T + 0.5) / subdivisions - 0.5
    samples = map_points((points[:, None] + offsets @ voxel_axes).reshape(-1, 3))
    voxels, coverage = np.unique(_find_voxels(layer.grid, samples), return_counts=True)
    is_available = ~np.isin(voxels, reserved_voxels) | (labels[voxels] == value)
    voxels, coverage = voxels[is_available], coverage[is_available]
    centers = layer.grid.to_world(np.column_stack(np.unravel_index(voxels, layer.grid.shape)[::-1]))
    voxels = voxels[np.lexsort((np.linalg.norm(centers - samples.mean(0), axis=1), -coverage))]
    is_labeled = labels[voxels] == value
    excess_count = int(is_labeled.sum()) - max(1, round(expected_count))
    if excess_count < -VOLUME_TOLERANCE * expected_count:
        labels[voxels[~is_labeled][:-excess_count]] = value
    elif excess_count > VOLUME_TOLERANCE * expected_count:
        removed = voxels[is_labeled][-excess_count:]
        removed = removed[~np.isin(removed, reserved_voxels)]
        labels[removed] = _find_enclosing_label(layer.voxels, removed, value)
    reserved_voxels += voxels[labels[voxels] == value][:1].tolist()


def _find_voxels(grid: Grid, points: np.ndarray) -> np.ndarray:
    """Return the flat indices of the voxels that contain ``points``, omitting points outside ``grid``."""
    indices = compute_indices(grid, points)
    i, j, k = (indices[:, is_inside(grid.shape, indices)] + 0.5).astype(np.intp)
    return np.ravel_multi_index((k, j, i), grid.shape, mode="clip")


def _compute_mapped_volume(points: np.ndarray, voxel_axes: np.ndarray, map_points: PointMapping) -> float:
    """Return the mean volume in cubic millimetres of voxels at ``points`` after the mapping."""
    ends = map_points((points[:, None, None] + np.stack([voxel_axes, -voxel_axes]) / 2).reshape(-1, 3))
    return abs(float(np.linalg.det(np.diff(ends.reshape(-1, 2, 3, 3), axis=1)).mean()))


def _find_enclosing_label(labels: np.ndarray, voxels: np.ndarray, value: int) -> int:
    """Return the most frequent other label beside the flat indices ``voxels``: a lesion leaves no hole in its organ."""
    strides = np.array([1, labels.shape[2], labels.shape[1] * labels.shape[2]])
    neighbors = labels.take(voxels[:, None] + np.r_[strides, -strides], mode="clip")
    values, counts = np.unique(neighbors[neighbors != value], return_counts=True)
    return int(values[counts.argmax()]) if len(values) else 0
