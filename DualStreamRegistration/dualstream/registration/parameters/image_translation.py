"""Tuned values of the CT-to-MR translation."""

SLICE_SPACING_MM = 4.5
"""Thinner slices are averaged to this spacing before they are translated."""
MARGIN_MM = 45.0
"""Slices this far beyond the aligned MR are translated too, since the deformation may bring them into view."""
FAT_INTENSITY, FAT_CONTRAST = 0.04, 0.25
"""The normalised CT intensity at which fat begins, and the fraction of the generator's input range below it."""
BATCH_SIZES = {"cpu": 8, "cuda": 64}
"""Slices per call of the generator. On the CPU a small batch stays in the cache."""
STYLE_SPACING_MM = 6.0
"""Spacing at which each style is compared with the MR."""
STYLE_SHADING_MM = 30.0
"""Gaussian sigma of the intensity trend that is removed before that comparison, since it may be coil shading."""
