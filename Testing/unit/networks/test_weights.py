import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from dualstream.errors import WeightsError
from dualstream.networks.cyclegan import Generator
from dualstream.networks.dual_stream import DualStream
from dualstream.networks.model_store import NETWORKS, ModelStore
from dualstream.networks.organ_unet import OrganUNet
from dualstream.networks.weights import load_network, save_network
from support.training import STORED_DIRECTORY, make_sine_tensor


@pytest.fixture
def weights_path(tmp_path):
    save_network(Generator(4, 1, 3), tmp_path / "translation.safetensors", {})
    return tmp_path / "translation.safetensors"


@pytest.mark.parametrize("name", NETWORKS)
def test_shipped_network_loads(name):
    assert getattr(ModelStore(None, torch.device("cpu")), name).architecture


def test_shipped_weights_total_at_most_48_megabytes():
    assert sum(path.stat().st_size for path in ModelStore(None, torch.device("cpu")).paths.values()) <= 48e6


def test_load_network_restores_architecture(weights_path):
    assert load_network(Generator, weights_path).architecture == {"width": 4, "blocks": 1, "style_count": 3}


def test_load_network_rejects_missing_file(tmp_path):
    with pytest.raises(WeightsError, match="missing"):
        load_network(Generator, tmp_path / "translation.safetensors")


def test_load_network_rejects_truncated_file(weights_path):
    weights_path.write_bytes(weights_path.read_bytes()[:-100])
    with pytest.raises(WeightsError, match="truncated"):
        load_network(Generator, weights_path)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [("network", "DualStream", "not generator"), ("format_version", "4", "upgrade"), ("architecture", "{}", "match")],
)
def test_load_network_rejects_mismatched_metadata(weights_path, key, value, message):
    with safe_open(weights_path, "pt") as file:
        metadata = file.metadata()
    edited_path = weights_path.with_name("edited.safetensors")
    save_file(load_file(weights_path), edited_path, metadata | {key: value})
    with pytest.raises(WeightsError, match=message):
        load_network(Generator, edited_path)


# The expected outputs below were computed by the releases that wrote the files.


def test_format_2_organ_network_keeps_its_output():
    logits = load_network(OrganUNet, STORED_DIRECTORY / "anatomy.safetensors")(make_sine_tensor(1, 1, 4, 4, 4))
    assert logits[0, :3, 1, 2, 3].tolist() == pytest.approx([2.8294, 0.1486, 0.1268], abs=1e-3)


def test_format_2_generator_keeps_its_output():
    slices = load_network(Generator, STORED_DIRECTORY / "translation.safetensors")(make_sine_tensor(1, 1, 8, 8))
    assert slices[0, 0, 3, :3].tolist() == pytest.approx([0.2067, 0.7579, 0.6446], abs=1e-3)


@pytest.mark.parametrize(
    ("stem", "spacings_mm", "expected"),
    [
        ("streams_format_1", (10, 10, 10), [0.8006, -0.035, 0.6482]),
        ("streams", (14, 10, 7), [1.580e-4, -4.756e-4, -5.730e-5]),
        ("paper", (8,), [4.687e-6, 1.792e-4, 3.268e-4]),
    ],
)
def test_old_streams_keep_their_passes_and_output(stem, spacings_mm, expected):
    network, inputs = (
        load_network(DualStream, STORED_DIRECTORY / f"{stem}.safetensors"),
        make_sine_tensor(1, 19, 4, 4, 4),
    )
    assert network.spacings_mm == spacings_mm
    assert network({"phi_o": inputs, "phi_s": -inputs})["phi_os"][0, :, 1, 2, 3].tolist() == pytest.approx(
        expected, rel=0.02
    )
