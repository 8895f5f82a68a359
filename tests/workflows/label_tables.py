"""Helpers for tests that edit labels."""

import numpy as np

import semisup


def read_labels(data):
    """Returns each image's class name by path: "" if it is unlabelled."""
    dataset = semisup.open_dataset(data)
    return dict(zip(dataset.paths, np.array([*dataset.classes, ""])[dataset.labels], strict=True))


def write_table(directory, text):
    (directory / "table.csv").write_text(text)
    return directory / "table.csv"
