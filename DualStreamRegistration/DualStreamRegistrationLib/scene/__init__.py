"""Reads and writes MRML nodes. Needs slicer and vtk, but not Qt."""
