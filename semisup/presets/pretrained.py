"""The `pretrained` preset: fine-tunes a pretrained backbone, which is downloaded on first use."""

from ml_collections import ConfigDict

from semisup.presets import quick


def get_config(method: str = "fixmatch") -> ConfigDict:
    """Returns `quick` on an ImageNet ResNet-18 at 96 pixels."""
    config = quick.get_config(method)
    config.steps = 1000
    config.image_size = 96
    config.model.update(name="auto", pretrained="timm/resnet18.a1_in1k")
    config.optimiser.update(learning_rate=0.002, layer_decay=0.9)
    return config
