"""4x4 affine matrices: application, least-squares fits and decomposition."""

import numpy as np
from numpy.typing import ArrayLike


def apply_matrix(matrix: np.ndarray, points: ArrayLike) -> np.ndarray:
    """Transform ``points`` of shape ``(..., 3)`` by a 4x4 affine ``matrix``."""
    return np.asarray(points) @ matrix[:3, :3].T + matrix[:3, 3]


def make_matrix(linear: ArrayLike, translation: ArrayLike = 0.0) -> np.ndarray:
    """Assemble a 4x4 matrix from its 3x3 ``linear`` part and its ``translation``."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = linear, translation
    return matrix


def make_rotation(axis: int, degrees: float) -> np.ndarray:
    """Return the right-handed 3x3 rotation about the coordinate ``axis`` (0, 1 or 2)."""
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.roll([[1, 0, 0], [0, cosine, -sine], [0, sine, cosine]], axis, (0, 1))


def project_to_rotation(linear: np.ndarray) -> np.ndarray:
    """Return the rotation nearest to the 3x3 matrix ``linear`` in the Frobenius norm."""
    left, _, right = np.linalg.svd(np.asarray(linear, float))
    return left @ np.diag([1, 1, np.sign(np.linalg.det(left @ right))]) @ right


def compute_rotation_angle(matrix: np.ndarray) -> float:
    """Return the angle, in degrees, of the rotation nearest to a 3x3 or 4x4 ``matrix``."""
    return float(np.degrees(np.arccos(np.clip((np.trace(project_to_rotation(matrix[:3, :3])) - 1) / 2, -1, 1))))


def compute_max_log_scale(matrix: np.ndarray) -> float:
    """Return the largest absolute logarithm of a singular value of the linear part of a 4x4 ``matrix``."""
    return float(np.abs(np.log(np.linalg.svd(matrix[:3, :3], compute_uv=False))).max())


def fit_affine(source: np.ndarray, target: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the least-squares affine matrix from ``source`` to ``target`` points ``(n, 3)``."""
    scale = 1.0 if weights is None else np.sqrt(weights)[:, None]
    design = np.column_stack([source, np.ones(len(source))])
    return np.eye(4) + np.vstack([np.linalg.lstsq(design * scale, (target - source) * scale, rcond=None)[0].T, [0] * 4])


def fit_rigid(
    source: np.ndarray, target: np.ndarray, weights: np.ndarray | None = None, rotation: np.ndarray | None = None
) -> np.ndarray:
    """Return the least-squares rigid matrix from ``source`` to ``target`` points ``(n, 3)``.

    If a 3x3 ``rotation`` is given, only the translation is fitted.
    """
    weights = np.ones(len(source)) if weights is None else weights
    source_mean, target_mean = (np.average(points, 0, weights) for points in (source, target))
    if rotation is None:
        rotation = project_to_rotation((target - target_mean).T * weights @ (source - source_mean))
    return make_matrix(rotation, target_mean - rotation @ source_mean)


def decompose_rigid(matrix: np.ndarray, centre: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the translation of ``centre`` in millimetres, and the angles about x, y and z in degrees.

    The rotation is ``Rz @ Rx @ Ry``, as in ITK's ``Euler3DTransform``.
    """
    about_x = np.arcsin(np.clip(matrix[2, 1], -1, 1))
    about_y, about_z = np.arctan2(-matrix[2, 0], matrix[2, 2]), np.arctan2(-matrix[0, 1], matrix[1, 1])
    if np.isclose(abs(matrix[2, 1]), 1, rtol=0, atol=1e-9):  # Gimbal lock: y and z rotate about the same axis.
        about_y, about_z = 0.0, np.arctan2(matrix[1, 0], matrix[0, 0])
    return apply_matrix(matrix, centre) - np.asarray(centre), np.degrees([about_x, about_y, about_z])
