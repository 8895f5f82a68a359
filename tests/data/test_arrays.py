"""`from_arrays`."""

import numpy as np
import pytest

import semisup
from tests import generated

IMAGES, _ = generated.make_arrays(9)


def test_from_arrays_reads_missing_values_as_unlabelled():
    labels = [1.0, 2, None, np.nan, -1, "", "2"]
    dataset = semisup.from_arrays(IMAGES[:7, ..., 0], labels, unlabelled=IMAGES[7:], holdout=0)
    assert dataset.classes == ("1", "2")
    assert dataset.labels.tolist() == [0, 1, -1, -1, -1, -1, 1, -1, -1]


def test_from_arrays_rejects_float_images():
    with pytest.raises(semisup.UserError, match="uint8"):
        semisup.from_arrays(IMAGES / 255, range(9))


def test_from_arrays_rejects_wrong_label_count():
    with pytest.raises(semisup.UserError, match="one label per image"):
        semisup.from_arrays(IMAGES, [0, 1])


def test_from_arrays_rejects_holdout_percentage():
    with pytest.raises(semisup.UserError, match=r"`holdout` must be in \[0, 1\); got 20"):
        semisup.from_arrays(IMAGES, range(9), holdout=20)
