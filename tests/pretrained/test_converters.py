import jax
import numpy as np
import pytest
from scipy import special

from semisup.errors import UserError
from semisup.models.classifier import build_classifier, normalise_images
from semisup.models.layers import ForwardMode
from semisup.pretrained.converters import CONVERTERS, convert_backbone
from tests.pretrained.generated_weights import make_dinov2_tensors, make_resnet_tensors


def compute_dinov2_features(tensors, image):
    """Returns the features of one uint8 `image` `[28, 28, 1]`, computed in NumPy."""
    weights = {name.removeprefix("encoder.layer.0."): tensor for name, tensor in tensors.items()}

    def apply_linear(x, name):
        return x @ weights[f"{name}.weight"].reshape(-1, x.shape[-1]).T + weights[f"{name}.bias"]

    def apply_norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    image = (image / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    patches = image.reshape(2, 14, 2, 14, 3).transpose(0, 2, 4, 1, 3).reshape(4, -1)
    x = apply_linear(patches, "embeddings.patch_embeddings.projection")
    x = np.vstack([weights["embeddings.cls_token"][0], x])
    x += weights["embeddings.position_embeddings"][0]
    query, key, value = (
        apply_linear(apply_norm(x, "norm1"), f"attention.attention.{name}")
        for name in ("query", "key", "value")
    )
    attended = special.softmax(query @ key.T / 8**0.5, 1) @ value
    x += apply_linear(attended, "attention.output.dense") * weights["layer_scale1.lambda1"]
    hidden = apply_linear(apply_norm(x, "norm2"), "mlp.fc1")
    x += apply_linear(hidden * special.ndtr(hidden), "mlp.fc2") * weights["layer_scale2.lambda1"]
    x = apply_norm(x, "layernorm")
    return np.concatenate([x[0], x[1:].mean(0)])


def test_converted_dinov2_matches_numpy():
    tensors = make_dinov2_tensors()
    images = np.random.default_rng(0).integers(0, 256, (1, 28, 28, 1), np.uint8)
    scaling = CONVERTERS["dinov2"].input_scaling
    model = build_classifier(2, "dinov2", platform="cpu", width=8, blocks=1, input_scaling=scaling)
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), images, ForwardMode()))
    params = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes["params"])
    params["backbone"] = convert_backbone("dinov2", tensors, params["backbone"])
    apply_model = jax.jit(model.apply, static_argnums=2)
    features = apply_model({"params": params}, normalise_images(images), ForwardMode()).features
    np.testing.assert_allclose(features[0], compute_dinov2_features(tensors, images[0]), atol=1e-4)


def test_convert_backbone_reports_mismatched_shape():
    template = {"Conv_0": {"kernel": np.zeros((7, 7, 3, 8))}}
    message = r"Conv_0/kernel has shape \(7, 7, 3, 4\); expected \(7, 7, 3, 8\)"
    with pytest.raises(UserError, match=message):
        convert_backbone("resnet18", make_resnet_tensors(), template)
