"""Parameters of the conversion of an initial transform."""

NODE_SPACING_MM = (3.0, 6.0)
"""A given field is resampled at its own spacing, clamped to this range."""
MIN_DETERMINANT = 1e-3
FIT_STRIDE = 7
"""Every n-th node enters the affine fit."""
BACKGROUND_WEIGHT = 1e-4
"""In that fit, relative to the body."""
