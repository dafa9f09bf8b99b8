"""A training set: normalised scans, their optional labels, and the pairs among them, in one array file."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
import torch

from ..atomic_write import write_atomically
from ..core.grid import Grid
from ..core.modality import get_modality
from ..core.validation import validate_scan
from ..core.volume import Modality, Volume
from ..errors import InputError
from ..registration.preprocessing.intensity import normalize_intensities
from ..registration.preprocessing.scan import PreprocessedScan, preprocess_normalized
from ..tensor_ops.image import TensorImage, get_grid_points

FORMAT_VERSION = 1
UNLABELLED = 255
"""Label value of slices that the annotators skipped."""
MIN_SPACING_MM = 2.0
"""Finer scans are downsampled to this spacing; the networks sample at 3 mm or more."""
INTENSITY_STEP = 1 / 80
"""Quantisation step of normalised intensities (5 HU), which is below the noise and lets the file compress."""


@dataclass(frozen=True)
class Example:
    modality: Modality
    is_abdomen: bool
    """False for other body parts, in which the organ network must detect nothing."""
    image: TensorImage
    """Normalised intensities ``(1, k, j, i)``."""
    labels: TensorImage | None
    """Label values ``(1, k, j, i)`` as uint8, on the grid of `image`."""
    style: int = 0
    """Index of the MR sequence, for translation."""

    def preprocess(self, device: torch.device) -> PreprocessedScan:
        return preprocess_normalized(TensorImage(self.image.data.to(device), self.image.grid), self.modality)


class ExamplePair(NamedTuple):
    """Two scans of one patient, as indices into `TrainingSet.examples`."""

    fixed: int
    moving: int
    is_aligned: bool
    """Whether the headers align the scans exactly, as for two echoes of one acquisition."""


class TrainingSet(NamedTuple):
    examples: list[Example]
    pairs: list[ExamplePair]


def make_example(volume: Volume, labels: Volume | None = None, is_abdomen: bool = True, style: int = 0) -> Example:
    """Normalise `volume`, crop it to the body and resample `labels` to the result."""
    validate_scan(volume)
    modality, device = get_modality(volume), torch.device("cpu")
    source = preprocess_normalized(normalize_intensities(volume, modality, device), modality, volume.name).source
    grid = source.grid.with_spacing(np.maximum(source.grid.spacing, MIN_SPACING_MM))
    image = TensorImage((source.downsample(grid) / INTENSITY_STEP).round() * INTENSITY_STEP, grid)
    if labels is None:
        return Example(modality, is_abdomen, image, None, style)
    label_map = TensorImage(torch.from_numpy(_mark_skipped_slices(labels.voxels))[None].float(), labels.grid)
    values = label_map.sample_points(get_grid_points(grid, device), "zeros", "nearest")
    if not values.any():
        raise InputError("these labels do not overlap their scan", path=labels.name)
    return Example(modality, is_abdomen, image, TensorImage(values.to(torch.uint8), grid), style)


def _mark_skipped_slices(labels: np.ndarray) -> np.ndarray:
    """Set slices to `UNLABELLED` where an organ has under a tenth of its area both above and below."""
    marked = np.where((labels > 0) & (labels < UNLABELLED), labels, 0).astype(np.uint8)
    area = np.stack([(marked == organ).sum((1, 2)) for organ in range(1, 5)])
    enclosing_area = np.minimum(np.maximum.accumulate(area, 1), np.maximum.accumulate(area[:, ::-1], 1)[:, ::-1])
    marked[(area < 0.1 * enclosing_area).any(0)] = UNLABELLED
    return marked


def save_training_set(training_set: TrainingSet, path: Path) -> None:
    arrays = {"format_version": np.array(FORMAT_VERSION), "pairs": np.array(training_set.pairs, int)}
    for index, example in enumerate(training_set.examples):
        arrays[f"kind{index}"] = np.array([example.modality == "ct", example.is_abdomen])
        arrays[f"style{index}"] = np.array(example.style)
        arrays[f"matrix{index}"] = example.image.grid.index_to_world
        arrays[f"image{index}"] = example.image.data[0].half().numpy()
        if example.labels is not None:
            arrays[f"labels{index}"] = example.labels.data[0].numpy()
    with write_atomically(path) as partial_path, open(partial_path, "wb") as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


def load_training_set(path: Path) -> TrainingSet:
    """Read a file of `save_training_set`. The arrays ``pairs`` and ``style*`` are optional."""
    examples = []
    try:
        with np.load(path) as arrays:
            if (version := arrays["format_version"]) != FORMAT_VERSION:
                raise InputError(f"this training set has format {version}; upgrade DualStreamRegistration", path=path)
            for index in range(sum(name.startswith("kind") for name in arrays)):
                is_ct, is_abdomen = arrays[f"kind{index}"]
                voxels = torch.from_numpy(arrays[f"image{index}"]).float()[None]
                grid = Grid(voxels.shape[1:], arrays[f"matrix{index}"])
                values = arrays.get(f"labels{index}")
                labels = None if values is None else TensorImage(torch.from_numpy(values)[None], grid)
                image, style = TensorImage(voxels, grid), int(arrays.get(f"style{index}", 0))
                examples.append(Example("ct" if is_ct else "mr", bool(is_abdomen), image, labels, style))
            pairs = [ExamplePair(int(a), int(b), bool(is_aligned)) for a, b, is_aligned in arrays.get("pairs", ())]
    except (OSError, ValueError, KeyError, BadZipFile) as error:
        raise InputError("this is not a training set from 'dualstream train prepare'", path=path) from error
    return TrainingSet(examples, pairs)
