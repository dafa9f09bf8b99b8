"""Parameters of the diagnostics and of the error estimate. Lengths named ``SIGMA`` are of Gaussian windows."""

VOXEL_COUNT, MIN_SPACING_MM = 100_000, 4.0
MIN_COVERAGE = 0.25
"""Of a voxel by the floating scan's field of view, for it to be in the overlap."""
HISTOGRAM_BIN_COUNT = 16
MAX_UNMATCHED_CORRELATION = 0.2
NOISE_ROW_STRIDE, MIN_TISSUE_INTENSITY = 3, 0.1
"""Noise is measured in every third row and slice, where the normalised intensity exceeds the second value."""

LOCAL_SIGMA_MM, REGIONAL_SIGMA_MM = 8.0, 20.0
FLAT_ENERGY = 0.01
"""The structure tensor energy below which a window counts as flat."""
UPDATE_DAMPING, MIN_UPDATE_GAIN = 0.2, 0.25
"""Of the local Gauss-Newton step: relative to the mean Hessian, and the lowest correlation that divides it."""
HESSIAN_FLOOR = 1e-5
"""Per square millimetre."""
SEARCH_RADIUS, SEARCH_SIGMA, SEARCH_STRIDE = 3, 1.6, 2
"""Voxels: of the block matching."""
SEARCH_VARIANCE_FLOOR = 1.6e-3
SHIFT_PENALTY, SHIFT_GAIN_RAMP = 0.005, (0.06, 0.3)
"""In squared correlation: the handicap per millimetre, and the gains over no shift at which a shift counts 0 and 1."""
POOLING_SIGMA_MM = (12.0, 12.0, 24.0)
"""Of the regional scores, along ``(i, j, k)``. It is longest along the body wall."""
SCORE_FLOOR, MIN_DISTANT_SHIFT_MM, MAX_AMBIGUITY = 1e-4, 11.0, 2.0
STRAIN_SIGMA_MM = 5.0
TYPICAL_STREAM_DISAGREEMENT_MM = 2.5
"""Assumed if the streams did not run."""

LOGARITHM_OFFSETS = {
    "ambiguity": 0.05,
    "global_mismatch": 0.05,
    "noise_level": 0.01,
    "position_uncertainty": 1.0,
    "residual_update": 1.0,
    "strain": 0.1,
    "stream_disagreement": 1.0,
}
"""These features enter as the logarithm of their value plus the offset."""
ERROR_COEFFICIENTS = {
    "ambiguity": 0.55,
    "constant": 0.1,
    "global_mismatch": 0.24,
    "noise_level": 0.19,
    "outline_mismatch": 3.06,
    "position_uncertainty": 0.65,
    "residual_update": 0.14,
    "strain": 0.56,
    "stream_disagreement": 0.05,
    "unrefined_matrix": 1.77,
}
"""Of the logarithm of the 90% bound in mm, from a quantile regression; see ``benchmarks.error_calibration``."""
MAX_ERROR_MM = 100.0
HALF_CONFIDENCE_MM = 5.0

WALL_SIGMA_MM, WALL_DEPTH_RANGE = 20.0, (0.7, 0.97)
"""The outer tissues are where the blurred body mask is in this range: about 12 to 40 mm under the skin."""
MIN_REGION_ML = 15.0
PEAK_COUNT, MIN_PEAK_DISTANCE_MM = 5, 50.0
INTERIOR_SIGMA_MM, MIN_INTERIOR_DEPTH = 14.0, 0.8
"""Peaks of the error are reported where the blurred mask of both bodies exceeds this. A couch is too thin."""
ORGAN_SIGMA_MM, MIN_ORGAN_DEPTH = 4.0, 0.9
"""Blocks are matched inside the organs where both scans' blurred organ mask exceeds the second value."""
ORGAN_MEAN_SIGMA, ORGAN_VARIANCE_FLOOR = 2.5, 4e-4
"""Voxels over which an organ's mean intensity is removed, and the variance below which a block counts as flat."""
ORGAN_SHIFT_RANGE_MM = (7.0, 22.0)
"""The shifts in this range are compared with the shorter ones."""
MIN_ORGAN_DETECTION = 0.5
MIN_COMPARED_VOLUME, MIN_COMPARED_FRACTION = 0.5, 0.7
"""An organ's two volumes are compared if one scan shows this multiple of its typical volume, and this fraction of
that lies in the other scan's field of view."""
