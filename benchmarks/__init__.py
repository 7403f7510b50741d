"""Measurements of Rankwise itself. Each one runs as `python -m benchmarks.NAME`."""
