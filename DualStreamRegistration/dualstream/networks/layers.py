"""Convolution blocks that the 3D networks share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

ONEDNN_MIN_ROW_COUNT = 20480
"""With batch size 1 and at most this many ``channels * k * j``, torch's CPU convolution avoids oneDNN and is slow."""


class Convolution(nn.Conv3d):
    """A 3x3x3 convolution with zero padding. On the CPU, a small volume is run as a batch of its two halves."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1, bias: bool = True) -> None:
        super().__init__(in_channels, out_channels, 3, stride, 1, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        batch_size, channels, depth, height, _ = input.shape
        if batch_size > 1 or input.device.type != "cpu" or channels * depth * height > ONEDNN_MIN_ROW_COUNT:
            return super().forward(input)
        stride = self.stride[0]
        output_depth = (depth - 1) // stride + 1
        half = (output_depth + 1) // 2
        padded = F.pad(input.movedim(1, -1), (0, 0, 0, 0, 0, 0, 1, 2 * half * stride - depth + 1))
        halves = torch.cat([padded[:, start : start + (half - 1) * stride + 3] for start in (0, half * stride)])
        output = F.conv3d(halves.movedim(-1, 1), self.weight, self.bias, stride, (0, 1, 1))
        return output.movedim(1, -1).flatten(0, 1)[None, :output_depth].movedim(-1, 1)


class ConvNormBlock(nn.Sequential):
    """Convolution, batch normalisation and ReLU."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> None:
        convolution = (
            Convolution(in_channels, out_channels, stride, bias=False)
            if kernel_size == 3
            else nn.Conv3d(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2, bias=False)
        )
        super().__init__(convolution, nn.BatchNorm3d(out_channels, momentum=0.03), nn.ReLU(inplace=True))

    def fuse_normalization(self) -> None:
        """Merge the normalisation into the convolution, for inference."""
        self[0], self[1] = fuse_conv_bn_eval(self[0], self[1]), nn.Identity()  # type: ignore[type-var, arg-type]


def make_leaky_block(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
    """A 3x3x3 convolution with He initialisation, followed by LeakyReLU(0.2)."""
    convolution = Convolution(in_channels, out_channels, stride)
    nn.init.kaiming_normal_(convolution.weight, 0.2)
    return nn.Sequential(convolution, nn.LeakyReLU(0.2))


def to_channels_last(features: Tensor) -> Tensor:
    return features.contiguous(memory_format=torch.channels_last_3d)


def upsample_like(features: Tensor, target: Tensor) -> Tensor:
    """Repeat each voxel of `features` twice per axis and crop to the spatial shape of `target`."""
    depth, height, width = target.shape[2:]
    return F.interpolate(to_channels_last(features), scale_factor=2.0)[..., :depth, :height, :width]
