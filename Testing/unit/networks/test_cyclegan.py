import pytest
import torch
import torch.nn.functional as F

from dualstream.networks.cyclegan import Generator, _InstanceNorm
from dualstream.networks.model_store import ModelStore
from support.tensor_factories import CPU, make_noise


def test_instance_norm_of_small_slices_agrees_with_torch():
    layer, values = _InstanceNorm(4), 3 + make_noise(2, 4, 9, 7)
    layer.load_state_dict({"weight": make_noise(4), "bias": torch.arange(4.0)})
    assert torch.allclose(layer(values), F.instance_norm(values, weight=layer.weight, bias=layer.bias), atol=1e-5)


def make_rings(values):
    """A slice ``(1, 1, 64, 64)`` of concentric rings with ``values`` from the outside in, and each pixel's index."""
    radii = torch.hypot(*torch.meshgrid(*[torch.arange(64) - 31.5] * 2, indexing="ij"))
    indices = (len(values) * (1 - radii / 36)).long().clamp(0, len(values) - 1)
    return torch.tensor(values)[indices][None, None], indices


def test_generator_starts_with_hinges_across_the_intensity_range():
    """With every hinge near 0, a short training cannot make fat brighter than muscle."""
    ramp = torch.linspace(-1, 0, 101).expand(1, 1, 3, -1)
    features = Generator().skip(6 * ramp)[0, :, 1, 1:-1]
    crossings = (features.sign().diff() != 0).any(0)
    assert all(part.any() for part in crossings[40:].chunk(3))


@pytest.mark.parametrize(("style", "is_fat_bright"), [(0, True), (1, True), (2, False)], ids=["in", "opposed", "t2"])
def test_shipped_generator_has_contrast_of_each_sequence(style, is_fat_bright):
    ct, indices = make_rings([0.0, -0.3, -0.58, -0.58, 0.0])
    mr = ModelStore(None, CPU).translation(ct)[0, style]
    air, fat, muscle, _, lung = (float(mr[indices == index].median()) for index in range(5))
    assert (fat > muscle) == is_fat_bright and max(air, lung) < 0.08
