"""Compares the converted pretrained backbones with their PyTorch originals on random pixels.

    PEER_PYTHON -m experiments.pretrained_check original features.npz
    python -m experiments.pretrained_check compare features.npz

The first command needs timm and transformers. The second prints each backbone's maximum absolute
error, as a fraction of its largest feature.
"""

import sys

import numpy as np

HUB_NAMES = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "dinov2": "facebook/dinov2-small",
}
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 112, 112, 3), np.uint8)


def save_reference_features(file: str) -> None:
    import timm
    import torch
    import transformers

    scaled = (PIXELS / 255 - timm.data.IMAGENET_DEFAULT_MEAN) / timm.data.IMAGENET_DEFAULT_STD
    inputs = torch.tensor(scaled, dtype=torch.float32).permute(0, 3, 1, 2)
    with torch.no_grad():
        dinov2 = transformers.AutoModel.from_pretrained(HUB_NAMES["dinov2"])
        tokens = dinov2(inputs).last_hidden_state
        features = {"dinov2": torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)}
        for name in ("resnet18", "resnet50"):
            network = timm.create_model(f"hf_hub:{HUB_NAMES[name]}", pretrained=True, num_classes=0)
            features[name] = network.eval()(inputs)
    np.savez(file, **features)


def compare_features(file: str) -> None:
    import jax

    from semisup.models.classifier import build_classifier, normalise_images
    from semisup.models.layers import ForwardMode
    from semisup.pretrained.converters import CONVERTERS
    from semisup.pretrained.hub import load_pretrained_backbone

    inputs, mode = normalise_images(PIXELS), ForwardMode()
    for name, expected in np.load(file).items():
        network = build_classifier(
            2, name, platform=jax.default_backend(), input_scaling=CONVERTERS[name].input_scaling
        )
        variables = jax.jit(network.init, static_argnums=2)(jax.random.key(0), inputs, mode)
        with_agent_axis = jax.tree.map(lambda array: array[None], variables)
        with_agent_axis = load_pretrained_backbone(with_agent_axis, name, HUB_NAMES[name])
        variables = jax.tree.map(lambda array: array[0], with_agent_axis)
        features = jax.jit(network.apply, static_argnums=2)(variables, inputs, mode).features
        relative_error = np.abs(features - expected).max() / np.abs(expected).max()
        print(f"{HUB_NAMES[name]}: {relative_error:.1e}")


if __name__ == "__main__":
    {"original": save_reference_features, "compare": compare_features}[sys.argv[1]](sys.argv[2])
