"""Data sets: reading sources, preparing and storing them, and choosing the training labels."""
