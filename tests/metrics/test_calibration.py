import numpy as np
import pytest
from scipy import special

from semisup.errors import UserError
from semisup.metrics.calibration import Calibration, apply_temperature, fit_calibration


def make_overconfident_predictions(count, seed):
    """Returns probabilities whose correct temperature is 3, and labels."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, (count, 5))
    return special.softmax(3 * logits, 1), (logits + rng.gumbel(size=logits.shape)).argmax(1)


def test_fit_calibration_recovers_temperature_and_precision_generalises():
    calibration = fit_calibration(*make_overconfident_predictions(4000, seed=0))
    assert calibration.temperature == pytest.approx(3, rel=0.06)
    probabilities, labels = make_overconfident_predictions(20_000, seed=1)
    confidences = apply_temperature(probabilities, calibration.temperature).max(1)
    accepted = confidences >= calibration.get_confidence_threshold(0.85)
    assert (probabilities.argmax(1) == labels)[accepted].mean() == pytest.approx(0.85, abs=0.02)
    assert 0.2 < accepted.mean() < 0.7


def test_fit_calibration_is_conservative_with_few_labels():
    calibration = fit_calibration(np.tile([0.7, 0.3], (20, 1)), np.zeros(20, int))
    assert 0.25 < calibration.temperature < 1
    with pytest.raises(UserError, match=r"at most 0\.95"):
        calibration.get_confidence_threshold(0.99)


def test_calibration_round_trips_through_its_stored_keys():
    calibration = Calibration(30, 1.5, (0.1, None), (0.4, 0.2))
    stored = {"labels": 30, "temperature": 1.5, "bars": (0.1, None), "strangers": (0.4, 0.2)}
    assert calibration.to_dict() == stored
    assert Calibration.from_dict(stored) == calibration
    assert Calibration.from_dict({}) == Calibration()
