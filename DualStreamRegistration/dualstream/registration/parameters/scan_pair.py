"""Parameters of the grids on which a pair is compared."""

OVERLAP_MARGIN_MM = 30.0
OVERLAP_SPACING_MM = 9.0
"""At which the overlap's bounding box is found."""
MIN_DOWNSAMPLING_RATIO = 1.25
"""An axis that would be coarsened by less keeps its acquired spacing."""
SPACING_ITERATIONS, SPACING_EXPONENT = 8, 0.4
"""Of the fixed-point iteration for a level's spacing."""
