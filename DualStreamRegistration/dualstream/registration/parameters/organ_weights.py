"""Parameters of the weights of the segmented organs. A ramp is (input at weight 0, input at weight 1)."""

from typing import NamedTuple


class OrganParameters(NamedTuple):
    typical_volume_ml: float
    inter_subject_ratio: float
    """The ratio of its volumes in two scans above which its weight falls."""
    intra_subject_ratio: float
    """The same, if the scans seem to be of one patient and show the whole organ."""
    resection_ratio: float
    """The ratio above which the verdict reports a difference."""


ORGANS = (
    OrganParameters(1500.0, 1.5, 1.25, 1.35),
    OrganParameters(160.0, 2.2, 1.35, 1.7),
    OrganParameters(160.0, 2.2, 1.35, 1.7),
    OrganParameters(220.0, 4.0, 1.35, 2.0),
)
"""In the order of `ORGAN_NAMES`."""
LIVER = 0
PROBABILITY_RAMP = (0.5, 0.7)
"""Detection score against the map's self-weighted mean probability."""
VOLUME_RAMP = (0.04, 0.12)
"""Detection score against the volume, relative to the typical one."""
EXCESS_RATIO_RAMP = (1.2, 1.0)
"""Weight against the volume ratio, relative to its limit."""
LIVER_DICE_RAMP = (0.62, 0.72)
"""Weight against the Dice after the affine stage. Even two people's livers exceed it, unless one was resected."""
VOLUME_OFFSET = 0.1
"""Added to both volumes of a ratio, relative to the typical volume."""
MIN_WHOLE_FRACTION = 0.85
"""Of an organ inside the other scan, for it to count as whole."""
MAX_ANATOMY_MISMATCH = 0.5
"""Above this the scans count as two people's, and the verdict is at best ``check``."""
INTER_SUBJECT_ORGAN_GAIN = 6.0
"""Factor on the organs' weights in a second affine fit between two people, in whom little else corresponds."""
REALIGNMENT_WEIGHT_DROP = 0.3
"""If a weight falls by more after the affine stage, that stage is repeated."""
COMPARISON_SPACING_MM, VOXEL_COUNT = 7.0, 50_000
"""At which the affinely aligned scans are compared."""

MISMATCH_LOG_SCALE_RAMP, MISMATCH_DICE_RAMP, MISMATCH_MIND_RAMP = (0.03, 0.06), (0.88, 0.84), (0.5, 0.44)
"""After the affine map, the values at which each measure says one patient, and two people."""
MISMATCH_WEIGHT_SUM_RAMP, MISMATCH_LIVER_WEIGHT_RAMP = (1.0, 1.8), (0.4, 0.6)
"""The organs can take over from the images only if the sum of their weights, and the liver's, reach these."""
