"""Applies displacement fields to volumes, segmentations and points."""
