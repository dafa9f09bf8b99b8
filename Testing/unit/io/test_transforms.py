import numpy as np
import pytest
import SimpleITK as sitk

from dualstream import Field, Grid, InputError
from dualstream.core.affine import apply_matrix, make_matrix
from dualstream.io.transforms import read_transform, write_transform
from dualstream.resampling.points import transform_points
from support.factories import make_field, make_itk_image, make_oblique_grid, make_rotation_matrix

GRID = make_oblique_grid()
POINTS = GRID.to_world(np.random.default_rng(0).uniform(3, 10, (20, 3)))
MATRIX = make_matrix(make_rotation_matrix((5, -8, 12)) * (1.05, 0.95, 1), (7, -11, 3))
FIELD = make_field(lambda points: points + 3 * np.sin(np.roll(points, 1, -1) / 25), GRID)
ITK_AFFINE = sitk.AffineTransform(MATRIX[:3, :3].ravel().tolist(), MATRIX[:3, 3].tolist())
CENTER = np.array([30.0, -50.0, 110.0])


def apply_itk(transform):
    return np.array([transform.TransformPoint(point) for point in POINTS.tolist()])


def apply_stored(paths):
    return transform_points(POINTS, read_transform(paths, GRID).mapping)


def write_elastix(path, name, parameters, *lines):
    entries = [f'Transform "{name}"', f"TransformParameters {parameters}", "CenterOfRotationPoint 30 -50 110", *lines]
    path.write_text("// elastix\n" + "".join(f"({entry})\n" for entry in entries))
    return path


@pytest.mark.parametrize("transform", [FIELD, MATRIX], ids=["field", "matrix"])
def test_write_transform_is_read_by_simpleitk(tmp_path, transform):
    write_transform(transform, path := tmp_path / "a.h5")
    assert np.allclose(apply_itk(sitk.ReadTransform(path)), transform_points(POINTS, transform), 0, 1e-3)


@pytest.mark.parametrize("name", ["a.h5", "a.nrrd"])
@pytest.mark.parametrize("seed", range(3))
def test_write_transform_preserves_field_to_half_a_micrometre(tmp_path, name, seed):
    rng = np.random.default_rng(seed)
    grid = make_oblique_grid(tuple(rng.integers(2, 30, 3)), rng.uniform(1, 5, 3), rng.uniform(-180, 180, 3))
    field = Field(rng.normal(0, 200, (*grid.shape, 3)).astype(np.float32), grid)
    write_transform(field, tmp_path / name)
    actual = read_transform(tmp_path / name, grid).mapping
    assert actual.grid.matches(grid) and np.abs(actual.vectors - field.vectors).max() <= 5e-4


def test_write_transform_needs_a_quarter_of_float64(tmp_path):
    field = make_field(
        lambda points: apply_matrix(MATRIX, points + 3 * np.sin(points / 25)), make_oblique_grid((40, 50, 60))
    )
    write_transform(field, tmp_path / "a.h5")
    assert (tmp_path / "a.h5").stat().st_size < field.vectors.size * 8 / 4


def test_read_transform_reads_uncompressed_field_of_simpleitk(tmp_path):
    sitk.WriteTransform(
        sitk.DisplacementFieldTransform(make_itk_image(FIELD.vectors.astype(float), GRID)), tmp_path / "a.h5"
    )
    assert np.array_equal(read_transform(tmp_path / "a.h5", GRID).mapping.vectors, FIELD.vectors)


def test_read_transform_samples_composite_with_bspline(tmp_path):
    around = Grid.from_bounding_points(GRID.get_corners(), 10.0, 20.0)
    spline = sitk.BSplineTransformInitializer(make_itk_image(np.zeros(around.shape), around), (2, 2, 2))
    spline.SetParameters(np.random.default_rng(0).normal(0, 3, spline.GetNumberOfParameters()).tolist())
    chain = sitk.CompositeTransform([ITK_AFFINE, spline])
    sitk.WriteTransform(chain, tmp_path / "a.h5")
    assert np.allclose(apply_stored(tmp_path / "a.h5"), apply_itk(chain), 0, 0.05)


@pytest.mark.parametrize("names", [["x1Warp.nii.gz", "x0GenericAffine.mat"], ["x1Warp.nii.gz"]])
def test_read_transform_applies_ants_warp_before_affine(tmp_path, names):
    sitk.WriteImage(make_itk_image(FIELD.vectors, GRID), tmp_path / "x1Warp.nii.gz")
    sitk.WriteTransform(ITK_AFFINE, tmp_path / "x0GenericAffine.mat")
    assert np.allclose(
        apply_stored([tmp_path / name for name in names]), transform_points(POINTS, FIELD, MATRIX), 0, 1e-3
    )


def test_read_transform_applies_inverse_affine_before_ants_inverse_warp(tmp_path):
    field = make_field(lambda points: points + np.sin(points / 25), Grid.from_bounding_points(POINTS, 4.0, 60.0))
    sitk.WriteImage(make_itk_image(field.vectors, field.grid), tmp_path / "1InverseWarp.nii.gz")
    sitk.WriteTransform(ITK_AFFINE, tmp_path / "0GenericAffine.mat")
    expected = transform_points(POINTS, np.linalg.inv(MATRIX), field)
    assert np.allclose(apply_stored(tmp_path / "1InverseWarp.nii.gz"), expected, 0, 0.02)


def rotate_axes(order, radians):
    """The product of rotations about the axes in `order`, of which the first is applied first."""
    matrices = [make_rotation_matrix(np.eye(3)[axis] * np.degrees(radians[axis])) for axis in order]
    return matrices[2] @ matrices[1] @ matrices[0]


@pytest.mark.parametrize(
    ("name", "parameters", "line", "linear"),
    [
        ("TranslationTransform", "2 -3 6", "A 1", np.eye(3)),
        ("EulerTransform", "0.2 -0.3 0.4 2 -3 6", 'ComputeZYX "false"', rotate_axes((1, 0, 2), (0.2, -0.3, 0.4))),
        ("EulerTransform", "0.2 -0.3 0.4 2 -3 6", 'ComputeZYX "true"', rotate_axes((0, 1, 2), (0.2, -0.3, 0.4))),
        ("SimilarityTransform", f"0 0 {np.sin(0.2)} 2 -3 6 1.1", "A 1", 1.1 * rotate_axes((0, 1, 2), (0, 0, 0.4))),
        ("AffineTransform", "1 0.1 0 0 0.9 0.2 0 0 1 2 -3 6", "A 1", np.array([(1, 0.1, 0), (0, 0.9, 0.2), (0, 0, 1)])),
    ],
)
def test_read_transform_reads_linear_elastix_file(tmp_path, name, parameters, line, linear):
    expected = (POINTS - CENTER) @ linear.T + CENTER + np.array([2, -3, 6])
    assert np.allclose(
        apply_stored(write_elastix(tmp_path / "TransformParameters.0.txt", name, parameters, line)), expected
    )


def test_read_transform_reads_elastix_toml(tmp_path):
    (tmp_path / "a.toml").write_text('Transform = "TranslationTransform"\nTransformParameters = [2, -3, 6.5]\n')
    assert np.allclose(apply_stored(tmp_path / "a.toml") - POINTS, (2, -3, 6.5))


def test_read_transform_composes_initial_elastix_transform_from_other_machine(tmp_path):
    write_elastix(tmp_path / "0.txt", "TranslationTransform", "5 0 0")
    initial = r'InitialTransformParametersFileName "C:\runs (old)\0.txt"'
    path = write_elastix(tmp_path / "1.txt", "AffineTransform", "2 0 0 0 1 0 0 0 1 0 0 0", initial)
    assert np.allclose(apply_stored(path)[:, 0], 2 * (POINTS[:, 0] + 5 - 30) + 30)


@pytest.mark.parametrize(
    ("name", "parameters", "line", "cause"),
    [
        ("BSplineTransform", "0", "A 1", "elastix's BSplineTransform"),
        ("EulerTransform", "0 0 0", "A 1", "invalid"),
        ("TranslationTransform", "0 0 0", 'UseDirectionCosines "false"', "UseDirectionCosines"),
        ("TranslationTransform", "0 0 0", 'InitialTransformParameterFileName "b.txt"', "initial transform"),
    ],
)
def test_read_transform_refuses_unusable_elastix_file(tmp_path, name, parameters, line, cause):
    with pytest.raises(InputError, match=cause):
        read_transform(write_elastix(tmp_path / "a.txt", name, parameters, line), GRID)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 0 0 5\n0 1 0 -2.5\n0 0 1 0\n0 0 0 1\n", "FSL"),
        ("MGH_GPUIT_BSP <experimental>\n", "plastimatch"),
        ("#Insight Transform File V1.0\nTransform: ThinPlateSplineKernelTransform_double_3_3\n", "thin-plate"),
        ("", "truncated"),
    ],
)
def test_read_transform_names_unsupported_format(tmp_path, text, cause):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_transform(tmp_path / "a.txt", GRID)


@pytest.mark.parametrize(
    ("transform", "cause"),
    [(np.diag([1.0, 1, 0, 1]), "singular"), (Field(np.full((*GRID.shape, 3), np.nan, np.float32), GRID), "not finite")],
)
def test_read_transform_refuses_degenerate_transform(tmp_path, transform, cause):
    write_transform(transform, tmp_path / "a.h5")
    with pytest.raises(InputError, match=cause):
        read_transform(tmp_path / "a.h5", GRID)
