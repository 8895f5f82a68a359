"""Convolutions in two equivalent forms: the standard XLA operation, and a fast one for CPUs."""
