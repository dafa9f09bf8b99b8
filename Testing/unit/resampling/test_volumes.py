import numpy as np
import pytest
import SimpleITK as sitk

from dualstream.core.field import Field
from dualstream.core.grid import Grid
from dualstream.core.volume import Volume
from dualstream.resampling.volumes import find_lattice_offset, resample_volume, sample_volume
from support.factories import evaluate_texture, make_oblique_grid, make_scan
from support.known_pair import FIXED_GRID, MOVING_GRID


def make_random_case(seed, is_parallel):
    """A noise volume, an output grid that reaches beyond it, and a random field that covers that grid."""
    rng = np.random.default_rng(seed)
    source_grid, grid = (
        make_oblique_grid(rng.integers(8, 20, 3), rng.uniform(1, 4, 3), rng.uniform(-180, 180, 3), (40, -70, 300))
        for _ in range(2)
    )
    direction = grid.direction * rng.choice([-1, 1], 3) if is_parallel else None
    nodes = Grid.from_bounding_points(grid.get_corners(), rng.uniform(3, 7, 3), 5.0, direction)
    field = Field(rng.normal(0, 2, (*nodes.shape, 3)).astype(np.float32), nodes)
    return Volume(rng.uniform(0, 100, source_grid.shape).astype(np.float32), source_grid), grid, field


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_parallel", [False, True])
@pytest.mark.parametrize("nearest", [False, True])
def test_resample_volume_equals_itk(seed, is_parallel, nearest):
    volume, grid, field = make_random_case(seed, is_parallel)
    reference = Volume(np.zeros(grid.shape, np.uint8), grid).to_sitk()
    interpolator = sitk.sitkNearestNeighbor if nearest else sitk.sitkLinear
    expected = sitk.GetArrayFromImage(sitk.Resample(volume.to_sitk(), reference, field.to_sitk(), interpolator, -7))
    actual = resample_volume(volume, grid, field, nearest=nearest, fill_value=-7).voxels
    assert np.abs(actual - expected).max() < 0.01


def test_resample_volume_joins_blocks_of_large_grid():
    grid = make_oblique_grid((3, 300, 310), (0.2, 0.2, 5), (3, 4, 5), MOVING_GRID.centre)
    nodes = Grid.from_bounding_points(grid.get_corners(), 9.0, 9.0, grid.direction)
    actual = resample_volume(make_scan(MOVING_GRID), grid, Field(-nodes.points() / 20, nodes)).voxels
    assert np.abs(actual - evaluate_texture(0.95 * grid.points())).max() < 4


def test_resample_volume_rounds_integers():
    volume = Volume(np.array([[[0, 10]]], np.int16), Grid.from_parts((1, 1, 2), 1.0))
    assert resample_volume(volume, Grid.from_parts((1, 1, 1), 1.0, (0.29, 0, 0))).voxels.item() == 3


def test_resample_volume_fills_with_minimum_beyond_lattice():
    scan = make_scan(FIXED_GRID)
    padded = resample_volume(scan, FIXED_GRID.get_subgrid((-1, 0, 0), FIXED_GRID.shape))
    assert (padded.voxels[0] == scan.voxels.min()).all()


def test_resample_volume_keeps_synthetic_flag():
    assert resample_volume(Volume(np.ones(FIXED_GRID.shape), FIXED_GRID, synthetic=True), MOVING_GRID).synthetic


def test_sample_volume_returns_nan_outside():
    scan = make_scan(FIXED_GRID)
    values = sample_volume(scan, FIXED_GRID.to_world([(3, 2, 1), (-0.6, 2, 1)]))
    assert values == pytest.approx([scan.voxels[1, 2, 3], np.nan], nan_ok=True)


def test_find_lattice_offset_finds_subgrid():
    assert find_lattice_offset(FIXED_GRID, FIXED_GRID.get_subgrid((-2, 3, 4), (5, 6, 7))).tolist() == [-2, 3, 4]


def test_find_lattice_offset_rejects_shifted_grid():
    assert find_lattice_offset(FIXED_GRID, FIXED_GRID.get_cell_grid()) is None
