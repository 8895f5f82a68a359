"""The protocol of Liu et al. (2022), "Boosting Semi-Supervised Face Recognition with Noise
Robustness", for any method.

    semisup train --config=experiments/face_study.py:casia,groupnet --config.label_noise=0.5 ...

    data set   casia or msceleb
    method     any shipped method (default: groupnet)
    "as_coded" the fixed drop rates of the authors' code; see docs/experiments.md

Methods that use unlabelled images get a fifth of the labels. A run takes a day or more on GPUs.
"""

from typing import Any

from ml_collections import ConfigDict

from semisup.config.method_loading import get_default_options
from semisup.errors import make_unknown_name_error
from semisup.methods import METHODS
from semisup.presets import base

# The step count and the image count of each data set.
DATASETS = {"casia": (15_000, 380_000), "msceleb": (70_000, 7_030_000)}
_SEMI_SUPERVISED_METHODS = ("vat", "uda", "mixmatch", "self_training", "cdp", "nroll")


def get_config(arguments: str, method: str | None = None) -> ConfigDict:
    """Returns the config. A sweep passes `method`, which replaces the one in `arguments`."""
    dataset_name, *tokens = (token.strip() for token in arguments.split(","))
    method_names = [token for token in tokens if token != "as_coded"]
    if dataset_name not in DATASETS:
        raise make_unknown_name_error("data set", dataset_name, DATASETS)
    method = method or (method_names[0] if method_names else "groupnet")
    if method not in METHODS:
        raise make_unknown_name_error("method", method, METHODS)

    config = base.get_config(method)
    config.steps, image_count = DATASETS[dataset_name]
    config.batch_size, config.unlabelled_ratio = 512, 1
    config.ema_span = 0.0
    config.image_size, config.channels = 120, 3
    config.augment.shift = 0.0
    config.model.name = "mobilefacenet"
    config.head.update(name="arc", sub_centres=3 if method == "sub_centre" else 1)
    config.optimiser.update(learning_rate=0.1, decay="staircase")
    if method in _SEMI_SUPERVISED_METHODS:
        config.labelled_fraction = 0.2
        config.pool_includes_labelled = False

    epoch_count = config.batch_size / image_count * config.steps
    default_options = get_default_options(method)
    paper_options: dict[str, Any] = {"skip_dropped": False, "warmup": 1 / epoch_count}
    if "noise_rate" in default_options:
        paper_options["ramp"] = (3 if method == "nroll" else 2) / epoch_count
        if "as_coded" in tokens:
            paper_options["noise_rate"] = 0.4 if method == "nroll" else 0.5
        elif method == "nroll":
            paper_options["surplus"] = 1.0  # Drops the weight of the mixture's noisy component.
        else:
            is_clean = dataset_name == "casia"
            paper_options["noise_rate"] = config.get_ref("label_noise") if is_clean else 0.5
    if method in ("nroll", "self_training"):
        paper_options["threshold"] = 0.65
    config.options = {
        name: value for name, value in paper_options.items() if name in default_options
    }
    return config
