"""The two registration streams and their fusion (Xu et al. 2020)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .layers import Convolution, to_channels_last
from .unet import LayeredUNet, UNet

STREAM_NAMES = ("phi_o", "phi_s")
"""The stream whose floating image is the original CT, and the one whose floating image is the synthetic MR."""


class DualStream(nn.Module):
    """Estimates ``phi_o`` and ``phi_s`` and fuses them into ``phi_os``, all in voxels.

    Args:
        width: Channels of each stream's first layer.
        streams: A subset of `STREAM_NAMES`; a single stream gives one of the paper's baselines.
        auxiliary_channel_count: Input channels beside the two images. The published network has none.
        spacings_mm: The voxel spacing of each pass.
        is_layered: Whether each stream is a `LayeredUNet`, with separate fields for the wall and the cavity.
        is_residual: Whether the last three input channels are a field that is added to each stream's output.
        is_normalized: Whether the two images of an unguided stream are normalised by their local contrast.
    """

    IDENTIFIER = "dual_stream"

    def __init__(
        self,
        width: int = 8,
        streams: Sequence[str] = STREAM_NAMES,
        auxiliary_channel_count: int = 0,
        spacings_mm: Sequence[float] = (8.0,),
        is_layered: bool = False,
        is_residual: bool = False,
        is_normalized: bool = False,
    ) -> None:
        super().__init__()
        self.architecture = {
            "width": width,
            "streams": list(streams),
            "auxiliary_channel_count": auxiliary_channel_count,
            "spacings_mm": list(spacings_mm),
            "is_layered": is_layered,
            "is_residual": is_residual,
            "is_normalized": is_normalized,
        }
        self.in_channels, self.is_guided = 2 + auxiliary_channel_count, auxiliary_channel_count > 0
        self.spacings_mm, self.is_layered, self.is_residual = tuple(spacings_mm), is_layered, is_residual
        self.is_normalized, self.has_legacy_inputs = is_normalized, self.is_guided and not is_layered
        self.image_channels = [STREAM_NAMES.index(name) for name in streams]
        stream_class, out_channels = (LayeredUNet, 6) if is_layered else (UNet, 3)
        self.streams = nn.ModuleDict({name: stream_class(self.in_channels, width) for name in streams})
        self.fusion = Convolution(out_channels * len(streams), out_channels, bias=False)
        with torch.no_grad():
            mean = torch.eye(out_channels).repeat(1, len(streams)) / len(streams)
            self.fusion.weight.zero_()[:, :, 1, 1, 1] = mean
        self.fusion.requires_grad_(len(streams) > 1)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Map each stream's input ``(n, channels, k, j, i)`` to its field, and add the fused field."""
        fields = {name: stream(inputs[name][:, : self.in_channels]) for name, stream in self.streams.items()}
        if self.is_residual:
            fields = {name: field + inputs[name][:, -3:] for name, field in fields.items()}
        return fields | {"phi_os": self.fusion(to_channels_last(torch.cat(list(fields.values()), 1)))}
