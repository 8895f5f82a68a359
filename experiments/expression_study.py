"""The protocol of Roy and Etemad (2022), for any data set, method and number of labels.

    semisup train --config=experiments/expression_study.py:fer2013,fixmatch,250 ...

The arguments may come in any order. Only the data set is required.

    data set   fer2013, rafdb, affectnet or cifar10
    method     any shipped method (default: fixmatch)
    labels     per class, or "all" (default: 250)
    "as_coded" what the study's code ran where its paper says otherwise; see docs/experiments.md

A run takes 2^20 steps: days on a GPU. `--config.steps` shortens every schedule together, and
keeps the decay of the moving averages.
"""

from typing import Any

from ml_collections import ConfigDict, FieldReference

from semisup.errors import make_unknown_name_error
from semisup.methods import METHODS
from semisup.presets import base

# The image side of each data set, in pixels.
DATASETS = {"fer2013": 48, "rafdb": 224, "affectnet": 224, "cifar10": 32}

# The paper sets every threshold to 0.95 and every temperature to 0.5. It gives no dropout rate.
_JOINT_PASS = {"teacher": "joint"}
_PAPER_OPTIONS: dict[str, dict[str, Any]] = {
    "pi_model": {"dropout": 0.5},
    "uda": _JOINT_PASS | {"threshold": 0.95, "temperature": 0.5},
    **dict.fromkeys(("fixmatch", "flexmatch", "freematch", "softmatch", "adamatch"), _JOINT_PASS),
}
_RELEASED_CODE_OPTIONS = _PAPER_OPTIONS | {"pi_model": {}, "uda": _JOINT_PASS}
# The released code runs these with `unlabelled_ratio` 1.
_RATIO_ONE_METHODS = ("pi_model", "mean_teacher", "vat", "pseudo_label", "mixmatch", "remixmatch")


def _derive_ema_span(config: ConfigDict, decay: float) -> FieldReference:
    """Returns a lazy `ema_span` that gives `decay` for any later value of `config.steps`.

    The span is at most 1, so a run that is shorter than 1 / (1 − `decay`) averages all its steps.
    """
    horizon, steps = round(1 / (1 - decay)), config.get_ref("steps")
    # This is horizon / max(steps, horizon). References support `abs` but not `max`.
    return FieldReference(2.0 * horizon) / (steps + horizon + abs(steps - horizon))


def get_config(arguments: str, method: str | None = None) -> ConfigDict:
    """Returns the config. A sweep passes `method`, which replaces the one in `arguments`."""
    tokens = [token.strip() for token in arguments.split(",")]
    choices = (*DATASETS, *METHODS, "all", "as_coded")
    for token in tokens:
        if token not in choices and not token.isdecimal():
            raise make_unknown_name_error("argument", token, choices)
    dataset_name = next((token for token in tokens if token in DATASETS), "")
    if not dataset_name:
        raise make_unknown_name_error("data set in", arguments, DATASETS)
    method = method or next((token for token in tokens if token in METHODS), "fixmatch")
    labels_per_class = next((int(token) for token in tokens if token.isdecimal()), 250)

    config = base.get_config(method)
    config.labels_per_class = None if "all" in tokens else labels_per_class
    config.keep_held_out_copies = True
    config.class_prior = "uniform"
    config.ema_span = _derive_ema_span(config, 0.999)
    config.image_size = DATASETS[dataset_name]
    config.channels = 3
    config.augment.shift = 4 / config.image_size
    if is_large := config.image_size == 224:
        config.model.name = "resnet18"
        config.augment.shift = 20 / 224  # The range of a 224-pixel crop from 256 padded by 4.

    if "as_coded" in tokens:
        config.options = _RELEASED_CODE_OPTIONS.get(method, {})
        config.model.name = "resnet26" if is_large else "wide_resnet"
        config.unlabelled_ratio = 1 if method in _RATIO_ONE_METHODS else 7
        if method == "supervised" or (method == "fixmatch" and is_large):
            config.optimiser.weight_decay = 1e-3 if method == "supervised" else 3e-4
    else:
        config.options = _PAPER_OPTIONS.get(method, {})
        if method == "remixmatch":
            # Cutout is one of CTAugment's operations. Only FixMatch appends it to every view.
            config.augment.update(strong="ctaugment", layers=2, labelled_strong=1.0, cutout=0.0)
        if method == "mean_teacher" and dataset_name != "affectnet":
            config.ema_span = _derive_ema_span(config, 0.99)
    return config
