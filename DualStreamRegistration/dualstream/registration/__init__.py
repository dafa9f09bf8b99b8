"""The registration pipeline and its stages."""
