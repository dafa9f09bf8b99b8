"""What Slicer's process and the worker exchange. Imports neither slicer nor torch."""
