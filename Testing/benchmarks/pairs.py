"""Scan pairs with their ground truth, in a form that needs only numpy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from dualstream.core.grid import Grid
from dualstream.core.volume import Volume
from dualstream.phantom import make_phantom

PHANTOM_SHAPES = {
    "tiny": ((40, 48, 56), (28, 44, 56)),
    "small": ((64, 64, 64), (64, 64, 64)),
    "paper": ((128, 176, 176), (128, 176, 176)),
    "typical": ((139, 256, 256), (26, 288, 288)),
    "clinical": ((300, 512, 512), (72, 260, 320)),
    "thin-slice": ((1500, 512, 512), (72, 260, 320)),
}
"""Voxel counts ``(k, j, i)`` of the phantom's CT and MR. All sizes have the same field of view."""


@dataclass(frozen=True)
class Pair:
    fixed: Volume
    moving: Volume
    fixed_labels: Volume | None = None
    moving_labels: Volume | None = None
    fixed_points: np.ndarray | None = None
    """``(n, 3)`` in LPS mm, in the order of `moving_points`."""
    moving_points: np.ndarray | None = None

    @classmethod
    def from_phantom(cls, size: str, seed: int = 0) -> Self:
        """The phantom of a size in `PHANTOM_SHAPES`, with the MR as the fixed scan."""
        ct_shape, mr_shape = PHANTOM_SHAPES[size]
        phantom = make_phantom(seed=seed, ct_shape=ct_shape, mr_shape=mr_shape)
        return cls(phantom.mr, phantom.ct, phantom.mr_labels, phantom.ct_labels, phantom.mr_points, phantom.ct_points)

    @classmethod
    def load(cls, path: Path) -> Self:
        values = {}
        with np.load(path) as arrays:
            for name in filter(str.isidentifier, arrays):
                values[name] = arrays[name]
                if f"{name}.matrix" in arrays:
                    grid = Grid(values[name].shape, arrays[f"{name}.matrix"])
                    values[name] = Volume(values[name], grid, str(arrays[f"{name}.modality"]) or None, name)
        return cls(**values)

    def save(self, path: Path) -> None:
        arrays = {}
        for name, value in vars(self).items():
            if isinstance(value, Volume):
                arrays[name] = value.voxels
                arrays[f"{name}.matrix"] = value.grid.index_to_world
                arrays[f"{name}.modality"] = np.array(value.modality or "")
            elif value is not None:
                arrays[name] = value
        np.savez_compressed(path, **arrays)
