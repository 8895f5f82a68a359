"""The training state, step and loop, and the creation, stages and results of a run.

This module imports nothing, so that `allocator` can be imported before NumPy and JAX.
"""
