"""A 3D U-Net that segments the same structures in CT and in MR of any contrast."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from .layers import ConvNormBlock, upsample_like

ORGAN_COUNT = 4
"""Liver, right kidney, left kidney and spleen: label values 1 to 4."""
AUXILIARY_LABEL_COUNT = 9
"""Label values 5 to 13 (vessels, stomach, pancreas and others), which are predicted in training only."""
VOXEL_SPACING_MM = 3.0


class OrganUNet(nn.Module):
    """Maps an image ``(n, 1, k, j, i)`` to logits. Each spatial size must be even.

    Channels 0 to 4 are softmax logits of the background and the organs. With `has_tissues`, channels 5 and 6 are
    sigmoid logits of the visceral cavity and of bone. The first layer halves the resolution and the head predicts
    eight voxels per cell, so that no wide layer runs at full resolution.
    """

    IDENTIFIER = "organ_unet"

    def __init__(self, widths: Sequence[int] = (24, 48, 80, 112), has_tissues: bool = False) -> None:
        super().__init__()
        self.architecture = {"widths": list(widths), "has_tissues": has_tissues}
        self.has_tissues = has_tissues
        self.downsamplers = nn.ModuleList(
            ConvNormBlock(fine, coarse, 4 if fine == 1 else 3, 2) for fine, coarse in pairwise([1, *widths])
        )
        self.encoder = nn.ModuleList(ConvNormBlock(width, width) for width in widths)
        self.bottleneck = ConvNormBlock(widths[-1], widths[-1])
        self.projections = nn.ModuleList(ConvNormBlock(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.decoder = nn.ModuleList(
            nn.Sequential(ConvNormBlock(width, width), ConvNormBlock(width, width)) for width in widths[:-1]
        )
        self.head = nn.ConvTranspose3d(widths[0], 1 + ORGAN_COUNT + 2 * has_tissues, 2, 2)
        if has_tissues:
            self.auxiliary_head = nn.Conv3d(widths[0], 1 + AUXILIARY_LABEL_COUNT, 1)

    def extract_features(self, image: Tensor) -> Tensor:
        """The input of the heads, at half the resolution of `image`."""
        skips, features = [], image
        for downsample, encode in zip(self.downsamplers, self.encoder, strict=True):
            features = downsample(features)
            features = features + encode(features)
            skips.append(features)
        features = features + self.bottleneck(features)
        for project, decode, skip in reversed(list(zip(self.projections, self.decoder, skips, strict=False))):
            features = skip + upsample_like(project(features), skip).to(skip.dtype)
            features = features + decode(features)
        return features

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.extract_features(image))
