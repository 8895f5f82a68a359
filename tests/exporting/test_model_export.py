import json

import jax
import numpy as np
import pytest

from semisup.data.images import ImageShape
from semisup.exporting.formats import get_serialiser
from semisup.exporting.model_export import export_model
from semisup.inference.model import Model
from semisup.metrics.calibration import Calibration
from semisup.models.backbones.registry import BACKBONES
from semisup.models.classifier import build_classifier
from semisup.models.heads import HeadConfig
from semisup.models.layers import ForwardMode
from semisup.pretrained.converters import IMAGENET_SCALING

# With `blocks=1`, these have the same architecture as resnet26 or iresnet18.
EQUIVALENT_BACKBONES = ("resnet50", "iresnet34", "iresnet50", "iresnet100")


def make_random_model(name):
    """Returns a tiny model whose calibration rejects every prediction, at any precision."""
    is_face_model, is_transformer = "face" in name, name == "dinov2"
    shape = ImageShape(30, 30, 3 if is_face_model else 1)
    network = build_classifier(
        3,
        name,
        platform="cpu",
        width=128 if is_transformer else 2,
        blocks=1,
        head_config=HeadConfig("arc", 4, centred=True, sub_centres=2) if is_face_model else None,
        input_scaling=IMAGENET_SCALING if is_transformer else None,
    )
    template = jax.eval_shape(
        lambda: network.init(jax.random.key(0), np.zeros((1, *shape)), ForwardMode())
    )
    rng = np.random.default_rng(0)

    def sample_array(leaf):
        if leaf.ndim > 1:
            return np.float32(rng.normal(0, np.prod(leaf.shape[:-1]) ** -0.5, leaf.shape))
        return np.float32(rng.random(leaf.shape) + 0.1)

    calibration = Calibration(label_count=30, temperature=1.5, confidence_thresholds=(1.1,) * 101)
    variables = jax.tree.map(sample_array, template)
    return Model(network, variables, ("a", "b", "é"), shape, True, 0, calibration=calibration)


@pytest.mark.parametrize("name", [name for name in BACKBONES if name not in EQUIVALENT_BACKBONES])
def test_onnx_export_matches_model(name):
    assert export_model(make_random_model(name), get_serialiser("model.onnx")).max_error < 1e-4


def test_jax_export_includes_classes_and_threshold():
    model = make_random_model("mobilefacenet")
    exported = export_model(model, get_serialiser("model.jax"), precision=0.9)
    function = jax.export.deserialize(bytearray(exported.content))
    outputs = function.call(np.zeros((7, 30, 30, 3), np.uint8))
    assert json.loads(bytes(np.asarray(outputs["semisup"])))["classes"] == ["a", "b", "é"]
    assert outputs["labels"].tolist() == [-1] * 7
