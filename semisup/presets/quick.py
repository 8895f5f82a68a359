"""The `quick` preset: a few minutes on two CPU cores."""

from typing import Any

from ml_collections import ConfigDict

from semisup.presets import base

# A short run seldom reaches a fixed high threshold, and its EMA weights predict far better.
_EMA_TEACHER = {"teacher": "ema"}
_METHOD_OPTIONS: dict[str, dict[str, Any]] = {
    "fixmatch": _EMA_TEACHER
    | {"alignment": 0.2, "temperature": 0.5, "min_accepted": 0.75, "max_accepted": 0.75},
    "adamatch": _EMA_TEACHER | {"interpolate": False},
    # In a short run, early pseudo-labels at full weight dominate the labelled loss.
    "flexmatch": _EMA_TEACHER | {"floor": 0.7},
    "noisy_student": {"generations": 2},
    "mixmatch": {"weight": 10.0},
    "remixmatch": {"strong_views": 1, "ramp": 1.0},
    **dict.fromkeys(("uda", "freematch", "softmatch"), _EMA_TEACHER),
}
# These methods train on every unlabelled image, most of them in several views.
_EQUAL_BATCH_METHODS = (
    "pi_model",
    "mean_teacher",
    "vat",
    "pseudo_label",
    "mixmatch",
    "remixmatch",
    "ada_cm",
)


def get_config(method: str = "fixmatch") -> ConfigDict:
    """Returns the small network on images of up to 48 pixels."""
    config = base.get_config(method)
    config.options = _METHOD_OPTIONS.get(method, {})
    config.steps = 1600
    config.batch_size = 32
    config.unlabelled_ratio = 1 if method in _EQUAL_BATCH_METHODS else 2
    config.ema_span = 0.03
    config.max_image_size = 48
    config.flip_average = True
    config.model.name = "small"
    config.optimiser.update(name="muon", warmup=0.05, decay="linear", weight_decay=0.1)
    config.augment.update(flip=None, layers=2, labelled_strong=0.5)
    if method == "noisy_student":
        config.update(steps=2400, ema_span=0.01, class_prior="estimate")
    return config
