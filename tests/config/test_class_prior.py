import numpy as np
import pytest

from semisup import UserError
from semisup.config.class_prior import parse_class_prior

CLASSES, LABEL_COUNTS = ["happy", "sad"], np.array([3, 1])


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("labels", [0.75, 0.25]), ("uniform", [0.5, 0.5]), ("SAD: 9, happy:1", [0.1, 0.9])],
)
def test_parse_class_prior_normalises_weights(setting, expected):
    assert parse_class_prior(setting, CLASSES, LABEL_COUNTS) == pytest.approx(expected)


@pytest.mark.parametrize("setting", ["sad:1", "sad:0,happy:1", "sad:x,happy:1", "unifrom"])
def test_parse_class_prior_rejects_invalid_weights(setting):
    with pytest.raises(UserError, match="each of the 2 classes"):
        parse_class_prior(setting, CLASSES, LABEL_COUNTS)
