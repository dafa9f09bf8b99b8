"""Tuned values of the organ segmentation."""

OBLIQUE_DEGREES = (15.0, 55.0)
"""Within this range of angles between the grid's axes and LPS, the scan is also segmented along LPS."""
COMPONENT_SPACING_MM = 9.0
"""Spacing of the grid on which connected components are traced."""
COMPONENT_MIN_PROBABILITY = 0.2
COMPONENT_ITERATIONS = 10
"""Each iteration grows a component by two voxels."""
LIVER_DISTANCE_MM = 150.0
"""Axial distance from the liver's centroid at which a component's score falls to 1/e."""
MIN_ORGAN_VOXELS = 100.0
"""Added to an organ's size in `compute_mean_probability`, so that a few voxels score near 0."""
