import numpy as np
import pytest

from dualstream.core.affine import make_matrix, make_rotation
from dualstream.core.grid import Grid
from dualstream.core.grid_operations import contains_points
from dualstream.quality.metrics import compute_inverse_error, compute_jacobian_determinant
from dualstream.registration.output_fields import finalize_transform, invert_transform, make_output_grid, sample_field
from dualstream.resampling.points import transform_points
from dualstream.tensor_ops.transform import DeformableTransform
from support.tensor_factories import make_sliding_displacement

MATRIX = make_matrix(make_rotation(0, 8) @ np.diag([1.05, 1, 0.97]), (40, -10, 100))


@pytest.fixture
def outputs(oblique_grid):
    """The grids of two scans, the second twice as long, and both fields of a sliding transform between them."""
    reference = oblique_grid.get_subgrid((0, 0, 0), (30, 30, 30)).with_spacing(3.0)
    floating = Grid.from_bounding_points(reference.apply_affine(MATRIX).get_corners(), 4.0, 40)
    transform = finalize_transform(DeformableTransform(MATRIX, make_sliding_displacement(reference, 20)))
    inverse = invert_transform(transform)
    forward_field = sample_field(transform, make_output_grid(transform, inverse, reference, floating))
    return (
        reference,
        floating,
        forward_field,
        sample_field(inverse, make_output_grid(inverse, transform, floating, reference)),
    )


def test_sliding_fields_have_no_folds(outputs):
    assert min(compute_jacobian_determinant(field).voxels.min() for field in outputs[2:]) > 0


def test_sliding_fields_are_inverse(outputs):
    reference, _, forward, inverse = outputs
    assert compute_inverse_error(forward, inverse, reference.points().reshape(-1, 3)).mean() < 0.3


def test_forward_field_covers_mapped_floating_scan(outputs):
    _, floating, forward, inverse = outputs
    assert contains_points(forward.grid, transform_points(floating.get_corners(), inverse)).all()


def test_make_output_grid_coarsens_for_long_scan():
    reference, floating = (Grid.from_parts((length, 100, 100), 5.0) for length in (40, 300))
    transform = DeformableTransform(np.eye(4), make_sliding_displacement(reference, 20))
    assert np.prod(make_output_grid(transform, transform, reference, floating).shape) < 3.5e6
