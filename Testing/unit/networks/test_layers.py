import pytest
import torch

from dualstream.networks.layers import Convolution


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("depth", [1, 2, 5, 8])
def test_convolution_of_small_volume_equals_conv3d(stride, depth):
    layer, volume = Convolution(3, 4, stride), torch.randn(1, 3, depth, 6, 7)
    assert torch.allclose(layer(volume), torch.nn.Conv3d.forward(layer, volume), atol=1e-5)
