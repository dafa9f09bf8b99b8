"""The linear transforms of elastix's parameter files. Like ITK's, they map fixed points to moving points."""

import re
import tomllib
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import SimpleITK as sitk

from ..errors import InputError
from .csv_tables import read_text

ELASTIX_PATTERN = re.compile(rb"^\s*(\(Transform\s+\"|Transform\s*=\s*\")", re.MULTILINE)
_TRANSFORM_CLASSES: dict[str, Callable[[], Any]] = {
    "TranslationTransform": lambda: sitk.TranslationTransform(3),
    "EulerTransform": sitk.Euler3DTransform,
    "SimilarityTransform": sitk.Similarity3DTransform,
    "AffineTransform": lambda: sitk.AffineTransform(3),
}
_MAX_CHAIN_LENGTH = 16


def read_elastix_transform(path: Path, depth: int = 0) -> np.ndarray:
    """The 4x4 matrix of a ``TransformParameters`` file, combined with the initial transforms that it names."""
    try:
        parameters = _parse_parameters(path)
        matrix = _make_matrix(parameters, path)
    except (ValueError, LookupError, RuntimeError) as error:
        message = "this elastix file lacks TransformParameters or CenterOfRotationPoint, or they are invalid"
        raise InputError(message, path=path) from error
    keys = ("InitialTransformParameterFileName", "InitialTransformParametersFileName")
    initial_name = next((parameters[key][0] for key in keys if parameters.get(key)), "")
    if initial_name in ("", "NoInitialTransform"):
        return matrix
    # elastix stores the path as it was given, often on another machine.
    candidates = (path.parent / initial_name, path.with_name(PureWindowsPath(initial_name).name))
    initial_path = next((file for file in candidates if file.is_file() and not file.samefile(path)), None)
    if initial_path is None or depth >= _MAX_CHAIN_LENGTH:
        raise InputError("the initial transform that this elastix file names is missing; put it beside it", path=path)
    initial = read_elastix_transform(initial_path, depth + 1)
    return matrix + initial - np.eye(4) if parameters.get("HowToCombineTransforms") == ["Add"] else matrix @ initial


def get_transform_matrix(transform: sitk.Transform) -> np.ndarray:
    """The 4x4 matrix of a linear ``transform``."""
    origin, *ends = np.array([transform.TransformPoint(point) for point in np.eye(4, 3, -1).tolist()])
    return np.vstack([np.column_stack([*(ends - origin), origin]), [0, 0, 0, 1]])


def _parse_parameters(path: Path) -> dict[str, list[str]]:
    text = read_text(path)
    if path.suffix.lower() == ".toml":
        items = tomllib.loads(text).items()
        return {key: [str(item) for item in (value if isinstance(value, list) else [value])] for key, value in items}
    entries = re.findall(r"^\s*\((\w+)\s+(.*?)\)\s*(?://.*)?$", text, re.MULTILINE)
    return {key: [word.strip('"') for word in re.findall(r'"[^"]*"|\S+', value)] for key, value in entries}


def _make_matrix(parameters: dict[str, list[str]], path: Path) -> np.ndarray:
    def get_flag(key: str, default: str) -> bool:
        return parameters.get(key, [default])[0].lower() == "true"

    name = parameters["Transform"][0]
    if name not in _TRANSFORM_CLASSES:
        raise InputError(
            f"this is elastix's {name}; only translation, Euler, similarity and affine are supported, so "
            "convert it to a displacement field with 'transformix -def all'",
            path=path,
        )
    if parameters.get("FixedImageDimension", ["3"]) != ["3"]:
        raise InputError("this elastix transform is not 3D", path=path)
    if not get_flag("UseDirectionCosines", "true"):
        raise InputError(
            "this elastix transform has UseDirectionCosines false, so it is not in patient coordinates", path=path
        )
    transform = _TRANSFORM_CLASSES[name]()
    values = [float(value) for value in parameters["TransformParameters"]]
    if len(values) != transform.GetNumberOfParameters():
        raise ValueError(f"{name} has {len(values)} parameters")
    if name == "EulerTransform":
        transform.SetComputeZYX(get_flag("ComputeZYX", "false"))
    if name != "TranslationTransform":
        transform.SetCenter([float(value) for value in parameters["CenterOfRotationPoint"]])
    transform.SetParameters(values)
    return get_transform_matrix(transform)
