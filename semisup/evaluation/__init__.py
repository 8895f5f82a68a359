"""Evaluating a model on a data set's split or on a face benchmark. Nothing here opens a run."""
