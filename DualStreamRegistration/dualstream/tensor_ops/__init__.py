"""Sampling, filters and transforms on torch tensors."""
