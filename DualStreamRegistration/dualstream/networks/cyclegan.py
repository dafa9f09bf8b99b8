"""The Cycle-GAN's generator and discriminator, for axial slices.

MR runs from 0 (air) to 1 and CT from 0 to -1. The sign lets a small generator distinguish the modalities; otherwise
the identity loss prevents it from changing the contrast.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PIXEL_SPACING_MM = 3.0
MIN_GROUP_NORM_AREA = 1024
"""Pixels. Below this, torch's channels-last group normalisation on the CPU is several times slower than products."""
SKIP_GAIN, MAX_HINGE_INTENSITY = 3.0, 0.65
OUTPUT_RANGE = 1.3
"""Scale of the generator's tanh: above 1, so that fat does not need a saturated output."""


class _InstanceNorm(nn.GroupNorm):
    """One group per channel, which keeps the channels-last layout."""

    def __init__(self, channel_count: int) -> None:
        super().__init__(channel_count, channel_count)

    def forward(self, input: Tensor) -> Tensor:
        count, _, height, width = input.shape
        if input.device.type != "cpu" or height * width >= MIN_GROUP_NORM_AREA:
            return super().forward(input)
        pixels = input.movedim(1, -1).flatten(1, 2)
        weights = pixels.new_full((count, 1, height * width), 1 / (height * width))
        centered = pixels - weights @ pixels
        scale = self.weight * (weights @ centered.square() + self.eps).rsqrt()
        return torch.addcmul(self.bias, centered, scale).unflatten(1, (height, width)).movedim(-1, 1)


def _make_block(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2, bias=False)
    return [convolution, _InstanceNorm(out_channels)]


class _ResidualBlock(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(*_make_block(width, width), nn.ReLU(inplace=True), *_make_block(width, width))

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class Generator(nn.Module):
    """Maps slices ``(n, 1, j, i)`` to ``(n, style_count, j, i)``: one translation per target sequence.

    The backbone is the published one (there with width 64 and 9 blocks). A narrow backbone blurs edges, so a skip
    connection at full resolution is added.
    """

    IDENTIFIER = "generator"

    def __init__(self, width: int = 12, blocks: int = 4, style_count: int = 1) -> None:
        super().__init__()
        self.architecture = {"width": width, "blocks": blocks, "style_count": style_count}
        layers: list[nn.Module] = [*_make_block(1, width, 7), nn.ReLU(inplace=True)]
        for size in (width, 2 * width):
            layers += [*_make_block(size, 2 * size, stride=2), nn.ReLU(inplace=True)]
        layers += [_ResidualBlock(4 * width) for _ in range(blocks)]
        for size in (2 * width, width):
            layers += [nn.ConvTranspose2d(2 * size, size, 4, 2, 1, bias=False), _InstanceNorm(size), nn.ReLU()]
        self.backbone = nn.Sequential(*layers[:-1])
        self.skip = nn.Conv2d(1, width, 3, padding=1)
        with torch.no_grad():
            # Each channel starts as a hinge at its own intensity. By default all hinges lie near 0, and a short
            # training then learns no curve that is bright in fat and darker in muscle.
            hinges = torch.linspace(-MAX_HINGE_INTENSITY, MAX_HINGE_INTENSITY, width)
            self.skip.weight.mul_(0.1)[:, 0, 1, 1] = hinges.sign()
            self.skip.get_parameter("bias").copy_(-2 * SKIP_GAIN * hinges.abs())
        self.output_layers = nn.Sequential(
            nn.LeakyReLU(0.1),
            nn.Conv2d(width, width, 3, 1, 1),
            nn.LeakyReLU(0.1),
            nn.Conv2d(width, style_count, 3, 1, 1),
        )

    def forward(self, slices: Tensor) -> Tensor:
        height, width = slices.shape[-2:]
        padded = F.pad(2 * slices, (0, -width % 4, 0, -height % 4)).contiguous(memory_format=torch.channels_last)
        features = torch.add(self.skip(SKIP_GAIN * padded), self.backbone(padded), alpha=0.3)
        return OUTPUT_RANGE * self.output_layers(features)[..., :height, :width].float().tanh()


class Discriminator(nn.Sequential):
    """The 70x70 PatchGAN (published with width 64), with one output channel per style."""

    def __init__(self, width: int, style_count: int = 1) -> None:
        layers: list[nn.Module] = [nn.Conv2d(1, width, 4, 2, 1), nn.LeakyReLU(0.2)]
        for (fine, coarse), stride in zip(pairwise(width * 2**level for level in range(4)), (2, 2, 1), strict=True):
            layers += [*_make_block(fine, coarse, 4, stride), nn.LeakyReLU(0.2)]
        super().__init__(*layers, nn.Conv2d(8 * width, style_count, 4, 1, 1))
