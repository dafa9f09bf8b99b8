from copy import deepcopy

import numpy as np
import pydicom
import pytest

from dualstream import Grid, InputError
from dualstream.core.affine import apply_matrix, make_matrix
from dualstream.core.provenance import DicomIdentity
from dualstream.io.dicom.spatial_registration import write_registration
from dualstream.io.transforms import read_transform
from dualstream.resampling.points import transform_points
from support.dicom_factories import find_dciodvfy_errors, format_numbers
from support.factories import make_field, make_oblique_grid, make_rotation_matrix

GRID = make_oblique_grid()
POINTS = GRID.to_world(np.random.default_rng(0).uniform(1, 12, (20, 3)))
RIGID = make_matrix(make_rotation_matrix((20, -10, 25)), (200, -30, -300))
OTHER = make_matrix(make_rotation_matrix((-5, 3, 8)), (4, 9, -2))
LEFT_HANDED = Grid.from_parts(GRID.shape, GRID.spacing, GRID.to_world((0, 0, 13)), GRID.direction * (1, 1, -1))
FIELDS = [make_field(lambda p: apply_matrix(RIGID, p + 3 * np.sin(p / 25)), grid) for grid in (GRID, LEFT_HANDED)]
parametrize_transform = pytest.mark.parametrize(
    "transform", [RIGID, RIGID * (1.1, 1, 1, 1), *FIELDS], ids=["rigid", "affine", "field", "left-handed field"]
)


@pytest.fixture
def save_registration(tmp_path, dicom_ct, dicom_mr):
    def save(transform, edit=lambda dataset: None):
        write_registration(transform, dicom_ct.series, dicom_mr.series, tmp_path / "a.dcm")
        edit(dataset := pydicom.dcmread(tmp_path / "a.dcm"))
        dataset.save_as(tmp_path / "a.dcm")
        return tmp_path / "a.dcm"

    return save


@parametrize_transform
def test_registration_passes_dciodvfy(save_registration, transform):
    assert find_dciodvfy_errors(save_registration(transform)) == []


@parametrize_transform
def test_registration_reads_back_within_a_micrometre(save_registration, transform):
    mapping = read_transform(save_registration(transform), GRID).mapping
    assert np.allclose(transform_points(POINTS, mapping), transform_points(POINTS, transform), 0, 1e-3)


def test_rigid_registration_maps_moving_frame_to_fixed_frame(save_registration, dicom_mr):
    item = pydicom.dcmread(save_registration(RIGID)).RegistrationSequence[1]
    matrix = item.MatrixRegistrationSequence[0].MatrixSequence[0]
    assert (item.FrameOfReferenceUID, matrix.FrameOfReferenceTransformationMatrixType) == (
        dicom_mr.identity.frame_of_reference_uid,
        "RIGID",
    )
    assert np.allclose(np.reshape(matrix.FrameOfReferenceTransformationMatrix, (4, 4)) @ RIGID, np.eye(4), atol=1e-6)


@pytest.mark.parametrize("known_sides", [["fixed"], ["moving"], ["fixed", "moving"]])
def test_read_transform_inverts_matrix_for_exchanged_frames(save_registration, dicom_ct, dicom_mr, known_sides):
    identities = {"fixed": dicom_mr.identity, "moving": dicom_ct.identity}
    stored = read_transform(save_registration(RIGID), GRID, **{side: identities[side] for side in known_sides})
    assert np.allclose(stored.mapping, np.linalg.inv(RIGID)) and not stored.is_reversed


def test_read_transform_marks_field_as_reversed_for_exchanged_frames(save_registration, dicom_ct, dicom_mr):
    assert read_transform(save_registration(FIELDS[0]), GRID, dicom_mr.identity, dicom_ct.identity).is_reversed


def test_read_transform_gives_identity_of_each_side(save_registration, dicom_ct, dicom_mr):
    stored = read_transform(save_registration(FIELDS[0]), GRID)
    for actual, expected in ((stored.fixed, dicom_ct.identity), (stored.moving, dicom_mr.identity)):
        assert (actual.patient_id, actual.frame_of_reference_uid) == (
            expected.patient_id,
            expected.frame_of_reference_uid,
        )


@pytest.mark.parametrize("transform", [RIGID, FIELDS[0]], ids=["rigid", "field"])
def test_registration_within_one_frame_reads_back(tmp_path, dicom_ct, transform):
    write_registration(transform, dicom_ct.series, dicom_ct.series, tmp_path / "a.dcm")
    stored = read_transform(tmp_path / "a.dcm", GRID, dicom_ct.identity, dicom_ct.identity)
    assert (
        np.allclose(transform_points(POINTS, stored.mapping), transform_points(POINTS, transform))
        and not stored.is_reversed
    )


def test_read_transform_refuses_unconnected_frames(save_registration, dicom_ct):
    with pytest.raises(InputError, match="does not connect"):
        read_transform(save_registration(RIGID), GRID, dicom_ct.identity, DicomIdentity(frame_of_reference_uid="1.2"))


def add_third_frame(dataset):
    item = deepcopy(dataset.RegistrationSequence[1])
    item.FrameOfReferenceUID = "1.2"
    item.MatrixRegistrationSequence[0].MatrixSequence[0].FrameOfReferenceTransformationMatrix = format_numbers(OTHER)
    dataset.RegistrationSequence.append(item)


def test_read_transform_composes_two_source_frames(save_registration, dicom_mr):
    stored = read_transform(
        save_registration(RIGID, add_third_frame), GRID, DicomIdentity("", "1.2"), dicom_mr.identity
    )
    assert np.allclose(stored.mapping, RIGID @ OTHER, atol=1e-4)


def test_read_transform_refuses_several_registrations_without_frames(save_registration):
    with pytest.raises(InputError, match="2 registrations"):
        read_transform(save_registration(RIGID, add_third_frame), GRID)


def test_read_transform_applies_matrix_sequence_in_order(save_registration):
    def append_matrix(dataset):
        matrices = dataset.RegistrationSequence[1].MatrixRegistrationSequence[0].MatrixSequence
        matrices.append(deepcopy(matrices[0]))
        matrices[1].FrameOfReferenceTransformationMatrix = format_numbers(OTHER)

    mapping = read_transform(save_registration(RIGID, append_matrix), GRID).mapping
    assert np.allclose(np.linalg.inv(mapping), OTHER @ np.linalg.inv(RIGID), atol=1e-3)


def test_read_transform_applies_pre_and_post_deformation_matrices(save_registration):
    def set_matrices(dataset):
        item = dataset.DeformableRegistrationSequence[0]
        item.PreDeformationMatrixRegistrationSequence[0].FrameOfReferenceTransformationMatrix = format_numbers(OTHER)
        item.PostDeformationMatrixRegistrationSequence[0].FrameOfReferenceTransformationMatrix = format_numbers(RIGID)

    expected = apply_matrix(RIGID, apply_matrix(OTHER, POINTS) + transform_points(POINTS, FIELDS[0]) - POINTS)
    mapping = read_transform(save_registration(FIELDS[0], set_matrices), GRID).mapping
    assert np.allclose(transform_points(POINTS, mapping), expected, 0, 2e-3)


def test_read_transform_reports_undefined_vectors(save_registration):
    field = make_field(lambda points: apply_matrix(RIGID, points), GRID)
    field.vectors[:7] = np.nan
    stored = read_transform(save_registration(field), GRID)
    assert "50.0%" in stored.losses[0].message
    assert np.allclose(transform_points(POINTS, stored.mapping), apply_matrix(RIGID, POINTS), 0, 1e-3)
