"""Face recognition presets: embeddings from a margin head, trained under label noise."""

from typing import Any

from ml_collections import ConfigDict

from semisup.presets import base

# Solarize, posterize and equalize are excluded: they change a face's apparent identity.
_OPERATIONS = (
    *("identity", "autocontrast", "brightness", "colour", "contrast", "sharpness"),
    *("rotate", "shear_x", "translate_x"),
)
_RAMP_OPTIONS = {"ramp": 0.3, "surplus": 0.1}
_ROUND_OPTIONS = {"rounds": 2, "revisit": True}
_METHOD_OPTIONS: dict[str, dict[str, Any]] = {
    "groupnet": _RAMP_OPTIONS | {"agents": 3},
    "nroll": _RAMP_OPTIONS | _ROUND_OPTIONS | {"agents": 3, "ramp": 0.1},
    "self_training": _ROUND_OPTIONS,
    "mentornet": {"surplus": 0.1},
    **dict.fromkeys(("co_teaching", "co_mining"), _RAMP_OPTIONS),
    "co_teaching_plus": _RAMP_OPTIONS | {"warmup": 0.3},
    "decoupling": {"warmup": 0.3},
}


def get_config(method: str = "groupnet") -> ConfigDict:
    """Returns a small network at 40 pixels: minutes on two CPU cores for thousands of images."""
    config = base.get_config(method)
    config.options = _METHOD_OPTIONS.get(method, {})
    # Rounds begin with few labels, which smaller batches suit.
    has_rounds = method in ("nroll", "self_training", "cdp")
    config.steps, config.batch_size = (900, 64) if has_rounds else (500, 128)
    config.unlabelled_ratio = 1
    config.ema_span = 0.03
    config.max_image_size = 40
    config.flip_average = True
    config.model.name = "small_face"
    config.head.update(name="arc", scale=16.0, margin=0.5, ramp=0.8, easy=False, centred=True)
    config.head.sub_centres = 3 if method == "sub_centre" else 1
    config.optimiser.update(name="muon", warmup=0.05, decay="linear", weight_decay=0.4)
    config.optimiser.learning_rate = 0.015
    config.augment.update(flip=None, layers=2, labelled_strong=0.8, warp=0.4, shift=0.05)
    config.augment.operations = _OPERATIONS
    return config


def get_large_config(method: str = "groupnet") -> ConfigDict:
    """Returns MobileFaceNet at 112 pixels, for an accelerator and over 100,000 images."""
    config = get_config(method)
    config.steps = 15_000
    config.batch_size = 512
    config.max_image_size = 112
    config.memory_gb = 16.0
    config.model.name = "mobilefacenet"
    config.head.update(scale=32.0, margin=0.5)
    config.optimiser.update(name="sgd", learning_rate=0.1, weight_decay=5e-4)
    config.augment.labelled_strong = 0.2
    return config
