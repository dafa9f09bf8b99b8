"""The network of one stream: the published U-Net, and the one for precomputed matching features."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import Convolution, make_leaky_block, to_channels_last, upsample_like

OUTPUT_GAIN_VOXELS = 4.0
"""Displacement per unit of `UNet`'s last layer, so that a short training reaches real motion."""


class UNet(nn.Module):
    """VoxelMorph's U-Net, from ``(n, in_channels, k, j, i)`` to a displacement ``(n, 3, k, j, i)`` in voxels.

    Width 16 is the published size: encoder 16-32-32-32, decoder 32-32-32-32-32-16-16.
    """

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        wide = 2 * width
        self.encoder = nn.ModuleList(
            make_leaky_block(fine, coarse, 2) for fine, coarse in pairwise((in_channels, width, wide, wide, wide))
        )
        self.bottleneck = make_leaky_block(wide, wide)
        self.decoder = nn.ModuleList(
            [
                make_leaky_block(2 * wide, wide),
                make_leaky_block(2 * wide, wide),
                nn.Sequential(make_leaky_block(wide + width, wide), make_leaky_block(wide, wide)),
                nn.Sequential(make_leaky_block(wide + in_channels, width), make_leaky_block(width, width)),
            ]
        )
        self.flow = Convolution(width, 3, bias=False)
        nn.init.normal_(self.flow.weight, std=1e-5)

    def forward(self, images: Tensor) -> Tensor:
        skips = [to_channels_last(images)]
        for layer in self.encoder:
            skips.append(to_channels_last(layer(skips[-1])))
        features = self.bottleneck(skips.pop())
        for layer, skip in zip(self.decoder, reversed(skips), strict=True):
            upsampled = upsample_like(features, skip).to(features.dtype)
            features = layer(to_channels_last(torch.cat([upsampled, skip.to(features.dtype)], 1)))
        return OUTPUT_GAIN_VOXELS * self.flow(features)


class LayeredUNet(nn.Module):
    """Maps matching features ``(n, in_channels, k, j, i)`` to two displacements ``(n, 6, k, j, i)`` in voxels.

    The first displacement is the body wall's and the second the visceral cavity's. A gated 1x1x1 layer weights the
    features by their reliability. Each level adds its own linearly upsampled displacement, which keeps the sum smooth.
    """

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        widths = [width, 2 * width, 3 * width, 4 * width]
        self.gate = nn.Conv3d(in_channels, 2 * width, 1)
        self.value = nn.Conv3d(in_channels, 2 * width, 1)
        self.skip = nn.Conv3d(2 * width, width, 1)
        self.downsamplers = nn.ModuleList(
            make_leaky_block(fine, coarse, 2) for fine, coarse in pairwise([2 * width, *widths[1:]])
        )
        self.encoder = nn.ModuleList(make_leaky_block(size, size) for size in widths[1:])
        self.projections = nn.ModuleList(nn.Conv3d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.decoder = nn.ModuleList(make_leaky_block(size, size) for size in widths)
        self.heads = nn.ModuleList(nn.Conv3d(size, 6, 1, bias=False) for size in widths)
        self.input_head = nn.Conv3d(in_channels, 6, 1, bias=False)
        for parameter in (*self.heads.parameters(), self.input_head.weight):
            nn.init.normal_(parameter, std=1e-3)

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = to_channels_last(inputs)
        features = to_channels_last(self.value(inputs) * (4 * self.gate(inputs).sigmoid()))
        skips = [self.skip(features)]
        for downsample, encode in zip(self.downsamplers, self.encoder, strict=True):
            features = to_channels_last(downsample(features))
            features = torch.add(features, encode(features), alpha=0.5)
            skips.append(features)
        features = torch.add(features, self.decoder[-1](features), alpha=0.5)
        displacement = self.heads[-1](features).float()
        for level in reversed(range(len(self.projections))):
            skip = skips[level]
            features = to_channels_last(skip + upsample_like(self.projections[level](features), skip).to(skip.dtype))
            features = torch.add(features, self.decoder[level](features), alpha=0.5)
            displacement = F.interpolate(displacement, skip.shape[2:], mode="trilinear") + self.heads[level](features)
        return displacement + self.input_head(inputs)
