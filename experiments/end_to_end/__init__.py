"""Whole training runs beside a tuned PyTorch loop, for a GPU."""
