"""Parameters of the alignment features, the global search, the pose and the affine fit."""

# Features
PATCH_SIGMA = 0.45
"""Of the structure tensor, in the finest voxels."""
GRADIENT_NOISE = 0.012
"""The normalized intensity difference per voxel below which a region counts as flat."""
BODY_MARGIN_SIGMA, BODY_MARGIN_THRESHOLD = 1.0, 0.1
"""Structure is used where the body mask, blurred by this many voxels, exceeds the threshold."""
OUTLINE_SIGMA = 4.0
"""Voxels. The body mask is high-pass filtered at this scale."""
OUTLINE_AMPLITUDE = 0.3
SEARCH_ORGAN_AMPLITUDE, FIT_ORGAN_AMPLITUDE = 0.7, 2.5
"""Relative to the normalized structure tensor."""

# Search
CELL_COUNT, LARGER_CELL_COUNT, MIN_CELL_SIZE_MM = 6000, 60_000, 4.0
"""The cells are as small as these limits on the smaller and the larger scan allow."""
MIN_OVERLAP_BY_AXIS = (0.15, 0.5, 0.5)
"""Fractions of the shorter extent along ``(k, j, i)``. Shifts with less overlap are not searched."""
SEARCH_OVERLAP_EXPONENT, SCORE_OVERLAP_EXPONENT = 0.4, 0.15
"""A correlation is multiplied by this power of the overlapping fraction of the smaller scan's structure."""
MIN_RELIABLE_OVERLAP = 0.2
"""Below this fraction the score also falls in proportion, since a small overlap can correlate by chance."""
MIN_ENERGY_FRACTION = 1e-3
ROTATIONS_PER_BATCH = 8
MANY_ROTATIONS_CELL_RATIO = 1.35
"""More than one batch of rotations is searched with cells this many times as large."""
PEAKS_PER_ROTATION = 3
MIN_START_DISTANCE = 0.15
"""Mean corner distance between two distinct alignments, relative to the smaller scan's radius."""
UPRIGHT_START_COUNT, ROTATED_START_COUNT, MIRRORED_START_COUNT = 3, 3, 1
COARSE_ITERATIONS, FINE_ITERATIONS = 6, 2
MIN_FINALIST_RATIO, FINALIST_COUNT = 0.75, 4
"""Starts with this fraction of the best coarse score are compared again at half the cell size."""
ORGAN_SCORE_WEIGHT, FULL_ORGAN_WEIGHT_SUM = 0.3, 2.0
"""The organs' Dice adds this much to the score, or less if the organ weights sum to less than the second value."""

# Pose
ROLL_STEP_DEGREES, TILT_DEGREES = 24, 20
MIN_ROTATION_DIFFERENCE_DEGREES = 5.0
MAX_UPRIGHT_DEGREES = 40.0
MIN_CONFIRMING_DICE, MIN_CONFIRMING_WEIGHT_SUM, MIN_CONFIRMING_CORRELATION = 0.85, 1.5, 0.5
"""An upright alignment that meets these limits is accepted without searching other poses."""
MIN_PLAUSIBLE_DICE, MIN_CHALLENGER_RATIOS = 0.55, (0.9, 1.03)
"""In the abdomen, a pose with this multiple of the upright structure score is verified with the organ network. The
second ratio applies if the upright organs reach that Dice."""
MIN_POSE_ADVANTAGE = 1.1
"""The factor by which another pose's score must exceed the upright one's."""
MIN_POSITION_ADVANTAGE = 1.15
"""The factor by which the search's score must exceed that of the user's start, for that start to count as wrong."""
MIN_DECISIVE_SCORE = 0.37
"""The structure score that decides without the organs. Unrelated scans reach about 0.3 in some pose."""
MAX_ARRAY_ANGLE_DEGREES = 30.0
"""If the aligned scans' array axes differ by more, one scan is reoriented for the networks."""
MIN_CONFIDENCE_GAIN, DECISIVE_CONFIDENCE_GAIN = 0.03, 0.4
"""In the summed mean probability of the organs: to keep a reorientation, and to skip trying the other scan."""

# Affine fit
CAPTURE_RANGE_MM, MAX_RESTART_COUNT = 20.0, 3
"""A fit that moves farther than this has not converged, and is repeated from its result."""
AFFINE_LEVELS = ((12_000, 5), (40_000, 3))
RIGID_LEVELS = ((12_000, 5), (70_000, 4), (200_000, 3))
"""Voxel count and Gauss-Newton iterations of each level."""
LEVEL_MARGIN_VOXELS = 2
"""Of floating features around a level's grid."""
FOCUS_MARGIN_MM = 10.0
LENGTH_UNIT_MM = 100.0
"""In this unit, rotations and translations have comparable sizes."""
STRAIN_PENALTY = 0.03
"""Relative to the Hessian of a translation."""
DAMPING = 1e-3
MIN_GAIN = 0.2
"""The lower bound on the regression coefficient between the features, which divides a step."""
MAX_STEP = 0.15
"""Per parameter and iteration: radians, strain, or `LENGTH_UNIT_MM`."""
