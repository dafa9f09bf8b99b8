"""Data types and geometry. Needs only numpy."""
