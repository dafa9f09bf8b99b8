"""Converts between the user's fixed and moving scan and the stages' reference and floating scan."""

from dataclasses import dataclass, replace

import torch

from ..core.guidance import Guidance, Region
from ..core.modality import get_modality
from ..core.volume import Volume
from .initialization import invert_field, invert_initial_transform


@dataclass(frozen=True)
class ImageRoles:
    is_reversed: bool
    """Whether the moving scan is the reference."""

    @classmethod
    def from_volumes(cls, fixed: Volume, moving: Volume) -> "ImageRoles":
        """The reference is the MR, or else the scan with the thicker slices, or else the fixed scan."""
        fixed_rank, moving_rank = ((get_modality(v) == "mr", v.grid.spacing.max().round(1)) for v in (fixed, moving))
        return cls(bool(moving_rank > fixed_rank))

    def swap_if_reversed[T](self, first: T, second: T) -> tuple[T, T]:
        """Convert (fixed, moving) to (reference, floating), or back."""
        return (second, first) if self.is_reversed else (first, second)

    def convert_guidance(self, guidance: Guidance, device: torch.device) -> Guidance:
        """Return ``guidance`` with "fixed" meaning the reference, and "moving" the floating scan."""
        if not self.is_reversed:
            return guidance

        def swap_sides(regions: tuple[Region, ...]) -> tuple[Region, ...]:
            return tuple(Region(region.mask, "moving" if region.side == "fixed" else "fixed") for region in regions)

        initial, previous = guidance.initial, guidance.previous
        return replace(
            guidance,
            initial=None if initial is None else invert_initial_transform(initial, device),
            previous=previous and (guidance.previous_inverse or invert_field(previous, device)),
            previous_inverse=previous,
            landmarks=guidance.landmarks and guidance.landmarks[::-1],
            contours=tuple(masks[::-1] for masks in guidance.contours),
            rigid=swap_sides(guidance.rigid),
            focus=swap_sides(guidance.focus),
            ignore=swap_sides(guidance.ignore),
        )
