"""Benchmarks and their results. Run them from a checkout, as `python -m experiments.NAME`."""
