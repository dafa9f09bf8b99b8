import torch

from dualstream.networks.unet import LayeredUNet, UNet


def test_unet_of_width_16_has_published_channel_counts():
    counts = [module.out_channels for module in UNet(2, 16).modules() if isinstance(module, torch.nn.Conv3d)]
    assert counts == [16, 32, 32, 32, 32, 32, 32, 32, 32, 16, 16, 3]


def test_layered_unet_keeps_odd_sizes():
    assert LayeredUNet(5, 2)(torch.zeros(1, 5, 3, 11, 6)).shape == (1, 6, 3, 11, 6)
