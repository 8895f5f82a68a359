"""Temperature scaling and decision thresholds, fitted on validation outputs.

Test labels are never used.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from semisup.errors import UserError

if TYPE_CHECKING:
    import jax

MIN_CALIBRATION_LABELS = 20
# The weight, in labels, of a Gaussian prior that holds the log-temperature at zero. Without it,
# a small validation split with no misclassified example would drive every confidence to 1.
_LOG_TEMPERATURE_PRIOR = 2.0
_FAR_GRID = np.logspace(-5, 0, 51)
# The key in calibration.json of each field of `Calibration`.
_STORED_KEYS = {
    "label_count": "labels",
    "temperature": "temperature",
    "confidence_thresholds": "bars",
    "impostor_cosines": "strangers",
}


class Calibration(NamedTuple):
    """A model's temperature and thresholds. The defaults describe an uncalibrated model.

    Attributes:
        label_count: The number of validation labels that the fit used.
        temperature: The divisor of the log-probabilities.
        confidence_thresholds: For each precision from 0 to 100%, the lowest confidence threshold
            that reached it, or `None`.
        impostor_cosines: For each false-accept rate in `_FAR_GRID`, the cosine that this fraction
            of the impostor pairs exceeds.
    """

    label_count: int = 0
    temperature: float = 1.0
    confidence_thresholds: tuple[float | None, ...] = ()
    impostor_cosines: tuple[float, ...] = ()

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Calibration":
        """Returns the calibration that `to_dict` stored. A missing key takes its default."""
        return cls(**{field: stored[key] for field, key in _STORED_KEYS.items() if key in stored})

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields under their keys in calibration.json."""
        return {key: getattr(self, field) for field, key in _STORED_KEYS.items()}

    def get_confidence_threshold(self, precision: float) -> float:
        """Returns the lowest confidence threshold that reached `precision` on validation labels."""
        if not 0 < precision < 1:
            raise UserError(f"`precision` must be in (0, 1), such as 0.9; got {precision}.")
        if not self.confidence_thresholds:
            raise UserError(
                f"`precision` requires a completed run with at least {MIN_CALIBRATION_LABELS} "
                "validation labels. Train with validation_fraction, or label the random sample "
                "that suggest selects."
            )
        threshold = self.confidence_thresholds[int(np.ceil(100 * precision - 1e-6))]
        if threshold is None:
            max_percent = sum(value is not None for value in self.confidence_thresholds[1:])
            raise UserError(
                f"The run's {self.label_count} validation labels support a `precision` of at most "
                f"{max_percent / 100:g}; got {precision}. Lower it, or add validation labels."
            )
        return threshold

    def get_cosine_threshold(self, far: float) -> float:
        """Returns the cosine that the fraction `far` of the impostor pairs exceeds."""
        if not self.impostor_cosines:
            raise UserError(
                "The run is incomplete, so it has no calibrated threshold. Pass `threshold`."
            )
        return float(np.interp(np.log(far), np.log(_FAR_GRID), self.impostor_cosines))


def apply_temperature[ArrayT: (np.ndarray, "jax.Array")](
    probabilities: ArrayT, temperature: float
) -> ArrayT:
    """Applies `temperature` to `probabilities` `[N, C]`, a NumPy or JAX array."""
    powers = (probabilities / probabilities.max(-1, keepdims=True)) ** (1 / temperature)
    return powers / powers.sum(-1, keepdims=True)


def _fit_temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    from scipy import optimize, special  # They are slow to import, and `predict` needs neither.

    log_probabilities = np.log(np.maximum(probabilities, 1e-30))

    def compute_loss(log_temperature: float) -> float:
        scaled = special.log_softmax(log_probabilities / np.exp(log_temperature), 1)
        log_likelihood = float(scaled[np.arange(len(labels)), labels].sum())
        return _LOG_TEMPERATURE_PRIOR * log_temperature**2 - log_likelihood

    return float(np.exp(optimize.minimize_scalar(compute_loss, bounds=(-3, 3)).x))


def _compute_confidence_thresholds(
    confidences: np.ndarray, correct: np.ndarray
) -> tuple[float | None, ...]:
    order = np.argsort(-confidences, kind="stable")
    descending, correct_counts = confidences[order], correct[order].cumsum()
    # One error is added to each count, so that a few correct examples cannot imply a high
    # precision. A threshold cannot separate equal confidences, so only the last of a tie counts.
    is_last_of_tie = np.append(descending[1:] < descending[:-1], True)
    precisions = correct_counts / np.arange(2, len(correct) + 2) * is_last_of_tie
    candidates = (descending[precisions >= percent / 100] for percent in range(101))
    return tuple(float(thresholds[-1]) if len(thresholds) else None for thresholds in candidates)


def fit_calibration(probabilities: np.ndarray, labels: np.ndarray) -> Calibration:
    """Returns the temperature (Guo et al., 2017) and the confidence threshold of each precision.

    Args:
        probabilities: Uncalibrated class probabilities `[N, C]`.
        labels: Class indices `[N]`.
    """
    temperature = _fit_temperature(probabilities, labels)
    confidences = apply_temperature(probabilities, temperature).max(1)
    thresholds = _compute_confidence_thresholds(confidences, probabilities.argmax(1) == labels)
    return Calibration(len(labels), temperature, thresholds)


def compute_impostor_quantiles(cosines: np.ndarray) -> tuple[float, ...]:
    """Returns `Calibration.impostor_cosines`, given the `cosines` of impostor pairs."""
    return tuple(np.quantile(cosines, 1 - _FAR_GRID).round(5).tolist())
