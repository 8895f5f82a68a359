"""The config key declarations, and the shipped configs as functions of a method's name."""

from collections.abc import Callable

from ml_collections import ConfigDict

from semisup.presets import faces, pretrained, quick, standard

PRESETS: dict[str, Callable[..., ConfigDict]] = {
    "quick": quick.get_config,
    "standard": standard.get_config,
    "pretrained": pretrained.get_config,
    "faces": faces.get_config,
    "faces_gpu": faces.get_large_config,
}
