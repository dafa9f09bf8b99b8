"""Reads exported objects with pydicom and scipy alone."""

import numpy as np
import pydicom
from scipy.ndimage import map_coordinates


def _get_axes(item):
    row, column = np.reshape(np.array(item.ImageOrientationPatient, float), (2, 3))
    return np.column_stack([row, column, np.cross(row, column)])


def _sample_array(values, item, spacing, points):
    indices = (points - np.array(item.ImagePositionPatient, float)) @ _get_axes(item) / np.array(spacing, float)
    return map_coordinates(values, indices.T[::-1], order=1)


def apply_deformable_registration(path, points):
    items = pydicom.dcmread(path).DeformableRegistrationSequence
    (grid,) = (grid for item in items for grid in item.get("DeformableRegistrationGridSequence", ()))
    vectors = np.frombuffer(grid.VectorGridData, "<f4").reshape(*tuple(grid.GridDimensions)[::-1], 3)
    return points + np.column_stack(
        [_sample_array(vectors[..., axis], grid, grid.GridResolution, points) for axis in range(3)]
    )


def read_rigid_matrices(path):
    """The matrix into the registered frame, by frame of reference."""
    return {
        item.FrameOfReferenceUID: np.reshape(
            np.array(item.MatrixRegistrationSequence[0].MatrixSequence[0].FrameOfReferenceTransformationMatrix, float),
            (4, 4),
        )
        for item in pydicom.dcmread(path).RegistrationSequence
    }


def sample_dose(path, points):
    dose = pydicom.dcmread(path)
    spacing = (*dose.PixelSpacing[::-1], dose.GridFrameOffsetVector[1])
    return _sample_array(dose.pixel_array * float(dose.DoseGridScaling), dose, spacing, points)


def read_contours(path):
    """The vertex arrays of each structure, by name."""
    dataset = pydicom.dcmread(path)
    return {
        roi.ROIName: [np.reshape(np.array(contour.ContourData, float), (-1, 3)) for contour in item.ContourSequence]
        for roi, item in zip(dataset.StructureSetROISequence, dataset.ROIContourSequence, strict=True)
    }


def compute_contour_volume_ml(contours, slice_spacing_mm):
    areas = [np.linalg.norm(np.cross(vertices, np.roll(vertices, 1, 0)).sum(0)) / 2 for vertices in contours]
    return sum(areas) * slice_spacing_mm / 1000


def compute_contour_center(contours):
    vertices = np.concatenate(contours)
    return (vertices.min(0) + vertices.max(0)) / 2
