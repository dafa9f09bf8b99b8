"""Parameters of the preprocessing. Intensities are normalized ones unless the name says HU."""

CT_WINDOW_HU = (-125.0, 275.0)
"""Mapped to 0 and 1: the range of the training scans."""
AIR_HU = -1000.0
CT_AIR = -0.25
"""The intensity of `AIR_HU`. The networks clamp it to 0; the similarity terms keep the skin and the lungs."""
MR_PERCENTILES = (0.1, 99.0)
"""Mapped to 0 and 1: the first of all voxels above the minimum, the second of tissue."""
MR_PADDING_GAP = 0.1
"""A minimum further below the low percentile than this fraction of the mean is padding."""
MR_TISSUE_FRACTION_OF_MEAN = 0.3
MR_MAX = 1.5
FINEST_SPACING_MM = 1.6
"""Voxels are averaged in blocks until they are about this large."""
BLOCK_ROUNDING_BIAS = 0.1
"""Voxels. Prefers the smaller block."""
SLAB_VOXEL_COUNT = 2**21
"""Converted to float32 at a time, which bounds the memory."""

AIR_MARGIN_MM = 12.0
"""Kept around the body."""
COARSE_SPACING_MM = 5.0
MIN_COARSENING_RATIO = 0.9
"""A scan with a spacing above this multiple of `COARSE_SPACING_MM` is not downsampled."""
MIN_VALID_FRACTION = 0.99
"""Of a downsampled voxel, inside the field of view."""
MAX_SHEAR_MM = 0.1
"""A grid whose corners are within this distance of an orthogonal one is not resampled."""
MAX_ROLL_DEGREES = 15.0
"""A reoriented scan whose rows deviate further from the x axis is resampled in plane."""

MR_TISSUE_THRESHOLD, CT_TISSUE_THRESHOLD = 0.06, -0.08
CLIPPED_CT_MIN, CLIPPED_CT_TISSUE_THRESHOLD = -0.1, 0.015
"""A CT whose minimum is above the first was clipped to the window, and its air reads 0."""
MR_MASK_SIGMA, CT_MASK_SIGMA = 0.7, 0.5
"""Voxels, in plane."""
COUCH_RADIUS = 2
"""Voxels, in plane: the radius of the opening that removes a thin couch."""
CORE_SIGMA, CORE_THRESHOLD, CORE_MARGIN_SIGMA, CORE_MARGIN_THRESHOLD = 4.0, 0.83, 3.0, 0.02
"""Sigmas in voxels, in plane. They keep what is within about 18 mm of the core of a part thicker than 33 mm."""

PADDING_TOLERANCE = 1e-4
MIN_PADDING_FRACTION = 0.03
"""Of all voxels, below which no padding is sought."""
SURFACE_SIGMA = 0.7
"""Voxels."""
MIN_SURFACE_GRADIENT = 0.25
"""Relative to the largest."""
MIN_SURFACE_POINT_COUNT, SURFACE_POINT_COUNT, PLANE_CANDIDATE_COUNT, MAX_PLANE_COUNT = 30, 4000, 200, 4
MIN_INLIER_COSINE, MAX_INLIER_DISTANCE_MM = 0.9, 12.0
SECTION_DEPTH_MM = (10.0, 40.0)
"""The body's cross-section is measured between these depths below a plane."""
MIN_SECTION_MM2, MIN_SECTION_COVERAGE = 2000.0, 0.6
"""A cut face covers this fraction of a cross-section of at least this area."""
PADDING_CLEARANCE_MM, MIN_PADDING_PURITY = 6.0, 0.98
"""Further beyond a cut face than the first, this fraction of the voxels is constant."""
CUT_MARGIN_MM = 1.0
CIRCLE_MARGIN_MM = 4.0
MIN_CIRCLE_CONTACT = 0.05
"""The fraction of the reconstruction circle that the body must touch for the circle to bound the field of view."""
