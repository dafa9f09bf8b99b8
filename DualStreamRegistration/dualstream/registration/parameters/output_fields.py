"""Parameters of fold removal, inversion and the output grids."""

MIN_JACOBIAN, MIN_INVERSE_JACOBIAN = 0.1, 0.025
SPACING_MM, MARGIN_MM = 3.0, 9.0
VOXEL_BUDGET = 2_000_000
MAX_AXIAL_SPACING_MM, MAX_SPACING_RATIO = 5.0, 1.5
"""Above the budget, the spacing first grows along z, in which organs slide, and then by up to this ratio overall."""
AFFINE_SPACING_MM = 10.0
"""For an affine transform, which any spacing represents exactly."""
COVERAGE_SHAPE = (12, 12, 12)
"""At which a scan's grid is transformed to find its bounding box in the other scan."""
RIGID_FIT_STRIDE = 2
"""Voxels of the confidence map between the points to which the rigid part is fitted."""
