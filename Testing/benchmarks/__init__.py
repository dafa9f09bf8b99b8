"""Benchmarks and studies, run as ``python -m benchmarks.NAME``. docs/development.md describes them."""
