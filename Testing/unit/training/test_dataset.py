import numpy as np
import pytest
import torch

from dualstream.core.grid import Grid
from dualstream.core.volume import Volume
from dualstream.errors import InputError
from dualstream.training.dataset import (
    UNLABELLED,
    ExamplePair,
    TrainingSet,
    load_training_set,
    make_example,
    save_training_set,
)
from support.training import STORED_DIRECTORY, make_texture

GRID = Grid.from_parts((12, 20, 24), (3, 3, 5), (40, -70, 300))
SCAN = Volume(500 * make_texture(GRID.shape)[0, 0].numpy(), GRID, "mr")


def make_labels():
    labels = np.zeros(GRID.shape, np.uint8)
    labels[2:10, 5:15, 5:15] = 1
    return labels


def test_make_example_marks_slice_skipped_in_labelling():
    labels = make_labels()
    labels[6] = 0
    marked = make_example(SCAN, Volume(labels, GRID)).labels.data[0, :, 0, 0]
    assert np.flatnonzero(marked.numpy() == UNLABELLED).tolist() == [6]


def test_make_example_rejects_labels_outside_scan():
    with pytest.raises(InputError, match="do not overlap"):
        make_example(SCAN, Volume(make_labels(), Grid.from_parts(GRID.shape, GRID.spacing, 900)))


def test_load_training_set_restores_saved_set(tmp_path):
    example, pairs = make_example(SCAN, Volume(make_labels(), GRID), style=2), [ExamplePair(0, 1, True)]
    save_training_set(TrainingSet([example, example], pairs), tmp_path / "set.npz")
    (_, loaded), loaded_pairs = load_training_set(tmp_path / "set.npz")
    assert (loaded.modality, loaded.style, loaded_pairs) == ("mr", 2, pairs)
    assert torch.equal(loaded.labels.data, example.labels.data)
    assert torch.allclose(loaded.image.data, example.image.data, atol=1e-3)


def test_load_training_set_reads_set_without_pairs_or_styles():
    examples, pairs = load_training_set(STORED_DIRECTORY / "set.npz")
    assert ([(e.modality, e.style, int(e.labels.data.max())) for e in examples], pairs) == (
        [("ct", 0, 4), ("mr", 0, 4)],
        [],
    )
