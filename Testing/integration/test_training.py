"""``dualstream train`` on the small prepared set, with small crops."""

import gzip
import json
import shutil

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from dualstream import Volume, write_volume
from dualstream.cli import main
from dualstream.networks.model_store import ModelStore
from dualstream.training import cyclegan, loop, organ_unet, pairs
from dualstream.training.dataset import ExamplePair, TrainingSet, load_training_set
from support.training import STORED_DIRECTORY

PREPARED_SET = STORED_DIRECTORY / "set.npz"
COMMANDS = {
    "anatomy": ["anatomy"],
    "translation": ["translation"],
    "streams": ["registration"],
    "paper": ["registration", "--method", "paper"],
}


@pytest.fixture(autouse=True)
def use_small_crops(monkeypatch):
    for device_type in ("cpu", "cuda"):
        monkeypatch.setitem(organ_unet.CROP_SHAPES, device_type, [(16, 32, 32)] * 2)
        monkeypatch.setitem(pairs.CROP_SHAPES, device_type, (16, 24, 24))
    monkeypatch.setattr(cyclegan, "CROP_SHAPE", (32, 32))


@pytest.fixture
def weights_directory(tmp_path):
    return tmp_path / "weights"


def run_training(output_directory, network, *options, data=PREPARED_SET, device="cpu"):
    return main(["train", network, str(data), "--out", str(output_directory), "--device", device, *options])


def copy_stored_weights(directory, *names):
    directory.mkdir()
    for name in names:
        shutil.copy(STORED_DIRECTORY / f"{name}.safetensors", directory)


def read_training_record(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["training"])


@pytest.mark.parametrize("name", COMMANDS)
def test_train_writes_only_loadable_weights_to_output_directory(weights_directory, name):
    assert run_training(weights_directory, *COMMANDS[name], "--steps", "2") == 0
    assert [path.name for path in weights_directory.iterdir()] == [f"{name}.safetensors"]
    assert getattr(ModelStore(weights_directory, torch.device("cpu")), name).architecture


@pytest.mark.parametrize("method", ["m2u", "vm_ssim", "vm_mind"])
def test_train_baseline_has_one_stream(weights_directory, method):
    copy_stored_weights(weights_directory, "anatomy", "translation")
    assert run_training(weights_directory, "registration", "--method", method, "--width", "4", "--steps", "1") == 0
    assert len(ModelStore(weights_directory, torch.device("cpu")).paper.streams) == 1


@pytest.mark.parametrize("name", COMMANDS)
def test_train_resumes_checkpoint_of_format_1(weights_directory, name):
    copy_stored_weights(weights_directory, *COMMANDS)
    checkpoint = gzip.decompress((STORED_DIRECTORY / f"{name}.checkpoint.gz").read_bytes())
    (weights_directory / f"{name}.checkpoint").write_bytes(checkpoint)
    before = getattr(ModelStore(weights_directory, torch.device("cpu")), name)
    assert run_training(weights_directory, *COMMANDS[name], "--steps", "3") == 0
    after = getattr(ModelStore(weights_directory, torch.device("cpu")), name)
    changes = [
        (a - b).abs().mean() / b.abs().mean() for a, b in zip(after.parameters(), before.parameters(), strict=True)
    ]
    assert 0 < np.median(changes) < 0.1
    assert read_training_record(weights_directory / f"{name}.safetensors")["steps"] == 3
    assert not list(weights_directory.glob("*.checkpoint"))


def test_train_after_interruption_equals_uninterrupted_run(tmp_path, monkeypatch):
    options = ("translation", "--steps", "5", "--width", "4", "--blocks", "1")
    run_training(tmp_path / "uninterrupted", *options)
    run_step = cyclegan.TranslationTrainer.run_step

    def interrupt_halfway(trainer, rng, batch_size, progress):
        if progress > 0.5:
            raise KeyboardInterrupt
        return run_step(trainer, rng, batch_size, progress)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "SAVE_INTERVAL_SECONDS", 0)
        patch.setattr(cyclegan.TranslationTrainer, "run_step", interrupt_halfway)
        run_training(tmp_path / "resumed", *options)
    assert read_training_record(tmp_path / "resumed" / "translation.safetensors")["steps"] == 3
    run_training(tmp_path / "resumed", *options)
    expected, actual = (load_file(tmp_path / name / "translation.safetensors") for name in ("uninterrupted", "resumed"))
    assert all(torch.equal(actual[key], expected[key]) for key in expected)


def test_train_rejects_option_that_differs_from_checkpoint(weights_directory, capsys):
    run_training(weights_directory, "translation", "--steps", "1", "--width", "4")
    assert run_training(weights_directory, "translation", "--steps", "2", "--width", "8") == 2
    assert "width 4, not 8" in capsys.readouterr().err


def test_train_keeps_weights_that_have_no_checkpoint(tmp_path):
    (tmp_path / "translation.safetensors").write_text("existing")
    assert run_training(tmp_path, "translation", "--steps", "1") == 2
    assert (tmp_path / "translation.safetensors").read_text() == "existing"


def test_train_anatomy_starts_from_initial_weights(weights_directory):
    initial_path = STORED_DIRECTORY / "anatomy.safetensors"
    run_training(weights_directory, "anatomy", "--steps", "1", "--initial-weights", str(initial_path))
    head = load_file(weights_directory / "anatomy.safetensors")["head.weight"]
    assert torch.allclose(head[:, :5], load_file(initial_path)["head.weight"], atol=1e-3)


def test_train_registration_accepts_list_of_pairs(tmp_path, weights_directory):
    for example, scale in zip(load_training_set(PREPARED_SET).examples, (1000, 500), strict=True):
        voxels = example.image.data[0].numpy() * scale - (example.modality == "ct") * 750
        write_volume(Volume(voxels, example.image.grid), tmp_path / f"{example.modality}.nii.gz")
    (tmp_path / "pairs.csv").write_text("fixed,moving\nmr.nii.gz,ct.nii.gz\n")
    copy_stored_weights(weights_directory, "anatomy", "translation")
    options = ("--width", "4", "--steps", "1", "--batch-size", "6")
    assert run_training(weights_directory, "registration", *options, data=tmp_path / "pairs.csv") == 0


def test_train_names_missing_scan_directory(tmp_path, weights_directory, capsys):
    assert run_training(weights_directory, "translation", data=tmp_path) == 2
    assert "needs ct/ and mr/" in capsys.readouterr().err


def test_draw_batch_true_displacement_aligns_pair(tmp_path):
    mr = load_training_set(PREPARED_SET).examples[1]
    models = ModelStore(None, torch.device("cpu"))
    sampler = pairs.PairSampler(TrainingSet([mr, mr], [ExamplePair(0, 1, True)]), models, tmp_path, use_labels=True)
    torch.manual_seed(0)
    batch = sampler.draw_batch(np.random.default_rng(0), 8)
    inputs, truth = batch.inputs, batch.true_displacement_mm
    warped = (
        inputs.warp(inputs.floating[:, :1], scale * truth, inputs.reference.shape[2:]) for scale in (0, 0.5, 1, 1.5)
    )
    correlations = [
        np.mean([np.corrcoef(a.flatten(), b.flatten())[0, 1] ** 2 for a, b in zip(w, inputs.reference, strict=True)])
        for w in warped
    ]
    assert np.argmax(correlations) == 2


@pytest.mark.parametrize("name", COMMANDS)
def test_train_keeps_tensors_on_gpu(weights_directory, fake_cuda, monkeypatch, name):
    monkeypatch.setenv("DUALSTREAM_DEBUG", "1")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert run_training(weights_directory, *COMMANDS[name], "--steps", "2", "--batch-size", "3", device="cuda") == 0
