"""The phantom as nodes, for the self-test."""

from dataclasses import dataclass, replace

import numpy as np

from dualstream.core.segmentation import Segment, Segmentation
from dualstream.core.volume import Volume
from dualstream.phantom import ORGANS, Phantom, make_phantom

from . import mrml
from .mrml import Node
from .segmentation import write_segmentation

_ORGAN_COLORS = {1: (1.0, 0.55, 0.2), 2: (1.0, 0.95, 0.3), 3: (0.3, 0.75, 1.0), 4: (0.95, 0.3, 0.3)}
_SOFT_TISSUE_RANGE_HU = (-150.0, 250.0)


@dataclass(frozen=True)
class PhantomNodes:
    mr: Node
    ct: Node
    ct_organs: Node
    phantom: Phantom

    def compute_mean_error(self, transform: Node) -> float:
        """Return the mean distance in mm between true point pairs, under Slicer's own evaluation of ``transform``."""
        mapped_points = mrml.transform_points(transform.GetTransformFromParent(), self.phantom.mr_points)
        return float(np.linalg.norm(mapped_points - self.phantom.ct_points, axis=1).mean())


def add_volume(volume: Volume, name: str, class_name: str = mrml.SCALAR_VOLUME) -> Node:
    node = mrml.add_node(class_name, name)
    mrml.write_volume(volume, node)
    return node


def add_phantom(spacing_mm: float) -> PhantomNodes:
    phantom = make_phantom(spacing_mm)
    mr, ct = add_volume(phantom.mr, "Phantom MR"), add_volume(phantom.ct, "Phantom CT")
    mrml.set_display_range(ct, *_SOFT_TISSUE_RANGE_HU, ct.GetDisplayNode().GetColorNodeID())
    labels = replace(phantom.ct_labels, voxels=phantom.ct_labels.voxels.astype(np.uint8))
    segments = tuple(Segment(name, value, 0, _ORGAN_COLORS[value]) for value, name in ORGANS.items())
    ct_organs = mrml.add_node(mrml.SEGMENTATION, "Phantom CT organs")
    write_segmentation(Segmentation((labels,), segments), ct_organs)
    return PhantomNodes(mr, ct, ct_organs, phantom)
