"""Parameters of the user's guidance."""

CONTOUR_WEIGHT = 50.0
"""Relative to an automatically segmented organ."""
MIN_CONTOUR_DICE = 0.7
"""A guiding contour with a lower Dice after the registration is a reason of the verdict."""
MASK_MARGIN_MM = 12.0
"""Kept around a mask when it is cropped."""
MASK_THRESHOLD = 0.1
OUT_OF_FOCUS_WEIGHT, OUTSIDE_TARGET_WEIGHT = 0.03, 0.2
"""Of image similarity outside the focus regions and outside the target organ. A rigid fit uses 0."""
MIN_TARGET_DETECTION = 0.5
FOCUS_SIGMA = 2.0
"""Voxels of the working grid."""
NODE_SPACING_MM, NODE_MARGIN_MM = 6.0, 24.0
ALTERNATION_COUNT = 3
"""Rounds of landmark interpolation and rigid projection, if both are given."""

LANDMARK_SIGMA_MM = 25.0
"""Of the Gaussian radial basis function."""
LANDMARK_RIDGE = 0.003
MAX_LANDMARK_ITERATIONS = 20
LANDMARK_STEP_FRACTION, MAX_LANDMARK_STEP_MM = 0.8, 7.5
LANDMARK_TOLERANCE_MM = 0.1
LANDMARK_MIN_JACOBIAN = 0.15
MAX_LANDMARK_RESIDUAL_MM = 1.0
"""A larger residual is a reason of the verdict."""
REINITIALIZATION_ERROR_MM = 30.0
"""A larger median residual shows that the alignment itself is wrong."""
MIN_PLANAR_SPREAD_MM = 30.0
"""The second singular value of the centred landmarks above which they determine a rotation."""

RIGID_MASK_THRESHOLD = 0.02
"""Relative to the maximum of the antialiased mask."""
MIN_RIGID_NODE_COUNT = 4
RIGID_BLEND_RADIUS, RIGID_BLEND_SIGMA = 2, 1.3
"""Multiples of `NODE_SPACING_MM` over which a rigid region blends into its surroundings."""
