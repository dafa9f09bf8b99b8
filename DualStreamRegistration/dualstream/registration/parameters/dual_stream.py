"""Tuned values of the streams. The last group defines the trained networks' input."""

MARGIN_MM = 12.0
"""The streams' grid extends this far beyond the reference's end slices, to hold tissue that moves into view."""
MAX_VOXEL_COUNT = 1_600_000
"""Larger overlaps are sampled more coarsely than at 3 mm."""

UNGUIDED_REPEAT_COUNT, UNGUIDED_FIELD_SIGMA_MM = 2, 10.0
"""The unguided streams take short steps, so each pass runs this often. They do not see the field's roughness, so
within one patient it is smoothed after each pass."""

SCORE_WINDOW_SPACING_MM = 10.0
"""Spacing of the correlation windows with which the fused field is scored against the affine map."""
SCORE_DICE_WEIGHT = 0.5
"""Weight of the organs' mean Dice in that score, beside the mean squared local correlation."""
MIN_OVERLAP, MIN_TISSUE_INTENSITY = 0.9, 0.05
"""A voxel is scored if the product of the field-of-view masks and the reference's normalised intensity exceed these."""

SLICE_SIGMA_PER_THICKNESS = 0.45
"""Gaussian sigma that matches the blur of a thick, linearly interpolated slice."""
HIGH_PASS_SIGMA_VOXELS = 1.1
"""In image voxels, which are half as large as the feature voxels of the values below."""
WINDOW_SIGMA_VOXELS = 0.9
"""Window of the local correlation."""
NOISE_VARIANCE = 6e-5
"""Variance of the high-pass filtered, normalised intensity below which an image counts as flat."""
LUCAS_KANADE_WINDOWS = ((1.0, 0.03), (2.5, 0.01))
"""Gaussian sigma and ridge of each windowed least-squares step on the images."""
MAP_WINDOWS = ((1.0, 4e-3), (3.0, 1e-3))
"""The same for the organ and cavity maps."""
FIT_SIGMA_VOXELS, RESIDUAL_GAIN = 1.2, 2.0
"""Of the unguided ``phi_s``: the window of the contrast fit, and the factor on that fit's residual."""
NORMALIZATION_SIGMA_VOXELS, NORMALIZATION_VARIANCE = 1.5, 1e-3
"""The window of the unguided streams' contrast normalisation, and the variance below which an image counts as flat."""
UPDATE_SIGMA_VOXELS = 0.7
"""Smoothing of each pass's update."""
