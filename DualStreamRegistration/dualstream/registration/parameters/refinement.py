"""Parameters of the instance optimisation, the sliding interface and the contrast fit."""

from typing import NamedTuple

from .preprocessing import CT_AIR


class Weights(NamedTuple):
    """The weights of the objective at one pyramid level. Those of the similarity terms are dimensionless."""

    mind: float
    intensity: float
    organs: float
    outline: float
    displacement_penalty: float
    update_penalty: float
    length_mm: float
    """Below this length, the regulariser penalises curvature more than slope."""


class Level(NamedTuple):
    voxel_count: int
    """Of the grid on which the scans are compared."""
    node_count: int
    """Of the displacement."""
    iteration_count: int
    intra_subject: Weights
    inter_subject: Weights
    """The weights are interpolated geometrically between these two, by the mismatch of the anatomy."""
    map_sigma: float = 0.0
    """Blur of the organ and outline maps, in units of the smallest voxel spacing. It widens their capture range."""
    fits_contrast: bool = False
    updates_interface: bool = False
    is_fine: bool = False
    """Whether the synthetic MR alone is compared, with through-slice gradients from its own, thinner slices."""


_COARSE_INTER_SUBJECT = Weights(0.1, 0.005, 10, 0.03, 0.003, 0.3, 12)
_FINE_INTER_SUBJECT = Weights(0.03, 0.003, 10, 0.03, 0.003, 0.12, 8)
LEVELS = (
    Level(30_000, 6_000, 4, Weights(1, 0.5, 5, 3, 0.04, 0.025, 36), _COARSE_INTER_SUBJECT, map_sigma=0.7),
    Level(
        *(100_000, 12_000, 3, Weights(0.7, 1, 3, 10, 0.022, 0.005, 36), _FINE_INTER_SUBJECT),
        fits_contrast=True,
        updates_interface=True,
    ),
    Level(
        *(250_000, 25_000, 2, Weights(0.8, 1, 0, 25, 0.025, 0.001, 36), _FINE_INTER_SUBJECT),
        updates_interface=True,
        is_fine=True,
    ),
    Level(
        *(1_100_000, 25_000, 3, Weights(0, 2.2, 0, 70, 0.025, 0.001, 36), _FINE_INTER_SUBJECT),
        fits_contrast=True,
        is_fine=True,
    ),
)
STREAM_ITERATION_COUNT = 2
"""Of the first level after layered streams, within one patient."""
FAST_LEVELS = (
    LEVELS[0]._replace(iteration_count=3),
    LEVELS[2]._replace(voxel_count=150_000, node_count=12_000, iteration_count=3, fits_contrast=True),
)
MAX_MAP_VOXEL_COUNT = 300_000
"""The outlines and the organ maps are smooth, so they are compared on no finer a grid than this."""
COARSE_VOXEL_MM3 = 22.0
"""Larger voxels are fewer samples of the motion, so the displacement penalty grows with the root of their volume."""
INTENSITY_WINDOW_SIGMA = 1.6
"""The window of the intensity term, in units of the smallest voxel spacing."""
MR_PAIR_ORGAN_WEIGHT, MR_PAIR_LENGTH_MM = 45.0, 9.0
"""Replace those of `Weights` between two abdominal MRs of different breaths: both have thick slices, and the network
errs alike in both."""
MR_PAIR_MOTION_RAMP_MM = (2.0, 3.5)
"""The mean displacement after the first level over which they do so. Within one breath they would fit artefacts."""
CONTOUR_WEIGHT = 4.0
"""Takes the place of `Weights.organs` for the user's guiding contours."""
CORRECTION_ITERATION_COUNT = 2
"""Of the last level, in a correction."""
CORRECTION_STIFFNESS = 8.5
"""Factor on the displacement penalty of a correction, whose start has already given way to the images."""
NODE_MARGIN_MM = 24.0
"""How far the displacement's grid extends beyond the overlap, so that it can level off."""
MIN_NODE_SPACING_MM = 7.5
MOMENTUM = 0.5
MIN_JACOBIAN = 0.25
"""Cells that a level compresses to less are smoothed before the next."""
FLOATING_MARGIN_MM = 60.0
"""How far beyond the aligned reference the floating scan is prepared for sampling."""
MIND_HESSIAN_SCALE, INTENSITY_HESSIAN_SCALE = 0.7, 0.6
"""Noise adds to a Gauss-Newton Hessian but not to the true curvature, so smaller values converge faster."""

BONE_RAMP = (0.6, 0.85)
"""Normalised CT values over which tissue outside the organs turns into bone: 115 to 215 HU."""
BONE_VOLUME_PENALTY, WALL_VOLUME_PENALTY = 10.0, 350.0
"""Weights on bone's squared change of volume: in a single layer, and in a wall that need not follow the viscera."""

CG_ITERATION_COUNT = 10
MEAN_SHIFT_DAMPING = 0.003
"""Relative to the mean Hessian. It fixes the mean displacement in directions that no edge constrains."""
PRECONDITIONER_HESSIAN_FRACTION = 0.15

OUTLINE_BAND_VOXELS = 2
"""The outline is measured within this many 3 mm voxels of the body mask's border."""
CT_OUTLINE_RAMP, MR_OUTLINE_RAMP = (-0.18, -0.04), (0.05, 0.28)
"""Normalised intensities of air and of tissue at the skin."""
SKIN_SIGNAL_RAMP, SKIN_SIGMA_MM = (0.2, 0.35), 9.0
"""An MR's outline counts where the mean signal under the skin, in this window, rises through this range."""

INTERFACE_SPACING_MM = 4.0
"""Of the cavity's mask, and of the displacement that holds both layers and the shear between them."""
HULL_DIRECTION_COUNT = 24
WALL_SEARCH_RADIUS_MM = 25.0
"""The wall is as thick as the shortest distance from skin to organ within this many mm along the body."""
WALL_THICKNESS_RANGE_MM, MAX_WALL_THICKNESS_MM = 8.0, 50.0
"""By how much the wall may be thicker than at its thinnest in the same direction; and its absolute limit."""
HULL_SIGMA_MM = 10.0
HULL_LOGIT_MM, SPINE_LOGIT_MM = 3.0, 5.0
"""The distances from the hull and from the spine over which the prior's logit changes by 1."""
WALL_LOGIT, SPINE_LOGIT, CAVITY_LOGIT, ORGAN_LOGIT = -4.0, -2.5, 1.5, 20.0
"""The prior's logits far from the interface. The last is added inside the organs."""
NETWORK_LOGIT_RANGE = (-4.0, 2.5)
"""The network's logit is clamped, so that the images can overrule it."""
BONE_LOGIT, BONE_SIGMA_MM = -35.0, 3.5
"""Added for the bone of each scan, after this blur within the slices."""
SPINE_OFFSET_MM, SPINE_HALF_WIDTH_MM, SPINE_WIDENING = 8.0, 22.0, 0.45
"""Spine and back muscles as a wedge: its distance behind the body's centroid, its half width there, and its slope."""
EVIDENCE_GAIN = 22.0
"""Logit per unit of difference between the two layers' local MIND correlations."""
EVIDENCE_WINDOW_MM, EVIDENCE_SIGMA_MM = 3.0, (5.0, 5.0, 14.0)
"""The window of that correlation, and the blur of the difference: the interface changes slowly along the body."""
INTERFACE_SHARPNESS, INTERFACE_SIGMA_MM = 1.5, (1.5, 1.5, 3.75)
NORMAL_SIGMA_MM = 4.0
NORMAL_COUPLING, TANGENTIAL_COUPLING = 0.03, 0.009
"""Penalties on the layers' difference across and along the interface, per unit of its area density."""
MIN_COUPLING_FRACTION = 0.05
"""Of both penalties, outside the floating scan. At full strength there, they would outweigh a short scan's evidence."""
SLIP_SCALE_MM = 3.0
"""The tangential penalty is Geman-McClure's, and gives way beyond this slip."""
MIN_SLIP_MM, MIN_SEARCH_SLIP_MM = 5.5, 6.5
"""The two layers are merged if their mean slip is under the first after the first level, and was under the second
after the wall search. Merging a slip costs more accuracy than keeping two layers without one."""
CAVITY_STIFFNESS, WALL_STIFFNESS = 2.8, 14.0
"""Factors on the displacement penalty of two layers: motion that slip explains needs no bending."""
MAX_WALL_OFFSET_MM = 6.0
"""The streams' wall layer is kept if its mean is this close to the wall search's result."""
WALL_SEARCH_VOXEL_COUNT = 70_000
WALL_SEARCH_RANGE_MM = (12.0, 12.0, 42.0)
WALL_SEARCH_PRIOR_MM = 80.0
"""A shift's score falls quadratically to 0 at this length, since the next vertebra can match almost as well."""
WALL_SEARCH_HIGH_PASS_MM = 15.0
"""Structure that is constant over this length along the body says nothing of the shift, and is removed."""
WALL_SEARCH_LOGIT, WALL_SEARCH_RAMP_MM = -1.5, 20.0
"""The search uses the wall below this logit, and behind the body's centroid: the front moves with the viscera."""

CONTRAST_KNOTS = (CT_AIR, 0, 0.015, 0.04, 0.1, 0.2, 0.3, 0.4, 0.47, 0.55, 0.65, 0.8, 1)
"""Normalised CT values between which the fitted curve is linear: dense from air to fat, and in soft tissue."""
CONTRAST_SAMPLE_COUNT = 40_000
CONTRAST_SUBSLICE_MM = 2.5
BIAS_FIELD_SIGMA_MM, BIAS_FIELD_SUPPRESSION = 12.0, 0.9
"""Intensity changes slower than this may be the coil's, so this fraction of them is removed before the fit."""
CONTRAST_MARGIN_MM = 26.0
"""The fit is rendered this far around the part of the CT that the current transform brings into view."""
DENOISING_SIGMA_MM, MAX_DENOISING_CHANGE = 1.4, 0.1
"""The fitted curve is steep in places and would amplify the CT's noise. The change is in normalised values: 40 HU."""
CONTRAST_RIDGE = 1e-3
CONTRAST_TABLE_SIZE = 2048
