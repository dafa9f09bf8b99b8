"""The phantom with a liver tumour in the MR, before ablation, and the ablation zone in the CT."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dualstream.core.volume import Volume
from dualstream.phantom import Phantom, make_phantom
from dualstream.phantom.anatomy import TISSUE_CODES, sample_tissue
from dualstream.phantom.scans import CT_CENTER

TUMOR_RADIUS_MM = 10.0
ZONE_OFFSET_MM = 4.0
"""The distance between the centres of the tumour and the ablation zone, so that the margin has one minimum."""
TUMOR_CENTER = np.array([-80.0, -15.0, 52.0])
"""In body coordinates, deep in the right lobe of the liver."""
MARGIN_DIRECTION = np.array([0.0, -0.8, 0.6])


@dataclass(frozen=True, eq=False)
class AblationPhantom(Phantom):
    tumor: Volume
    """A mask on the MR's grid."""
    ablation_zone: Volume
    """A mask on the CT's grid."""
    margin_mm: float
    """The true minimal margin, in the CT."""
    margin_direction: np.ndarray
    """The LPS unit vector from the tumour's centre to the minimal margin."""


def make_ablation_phantom(margin_mm, spacing=2.5, *, seed=0):
    """Return `make_phantom` with a spherical tumour and ablation zone whose minimal margin is ``margin_mm``."""
    tumor = partial(_is_in_sphere, TUMOR_CENTER, TUMOR_RADIUS_MM)
    zone_center = TUMOR_CENTER - ZONE_OFFSET_MM * MARGIN_DIRECTION
    zone = partial(_is_in_sphere, zone_center, TUMOR_RADIUS_MM + ZONE_OFFSET_MM + margin_mm)
    ct_anatomy, mr_anatomy = partial(_sample_lesion, "ablation zone", zone), partial(_sample_lesion, "tumor", tumor)
    phantom = make_phantom(spacing, seed=seed, ct_anatomy=ct_anatomy, mr_anatomy=mr_anatomy)
    tumor_mask = tumor(phantom.mr_to_ct(phantom.mr.grid.points()) - CT_CENTER)
    zone_mask = zone(phantom.ct.grid.points() - CT_CENTER)
    return AblationPhantom(
        **vars(phantom),
        tumor=Volume(tumor_mask.view(np.uint8), phantom.mr.grid, name="phantom tumour"),
        ablation_zone=Volume(zone_mask.view(np.uint8), phantom.ct.grid, name="phantom ablation zone"),
        margin_mm=margin_mm,
        margin_direction=MARGIN_DIRECTION.copy(),
    )


def _is_in_sphere(center, radius_mm, points):
    x, y, z = (points[..., axis] - float(center[axis]) for axis in range(3))
    return x**2 + y**2 + z**2 < radius_mm**2


def _sample_lesion(tissue, is_in_lesion, points):
    return np.where(is_in_lesion(points), TISSUE_CODES[tissue], sample_tissue(points))
