"""Similarity terms and losses."""
