"""Orientation, normalisation and masks of one scan."""
