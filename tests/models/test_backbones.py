import jax
import jax.numpy as jnp
import pytest

import semisup
from semisup.models.backbones.registry import BACKBONES, get_layer_indices
from semisup.models.classifier import build_classifier
from semisup.models.layers import ForwardMode
from semisup.models.variables import get_backbone_params, get_embedding_size
from tests import generated


def get_variable_shapes(name, side=48, **kwargs):
    model = build_classifier(7, name, platform="cpu", **kwargs)
    return jax.eval_shape(
        lambda: model.init(jax.random.key(0), jnp.zeros((1, side, side, 3)), ForwardMode())
    )


def count_parameters(params):
    return sum(array.size for array in jax.tree.leaves(params))


@pytest.mark.parametrize(
    ("name", "expected_count"),
    # The published counts, for 10 classes (WRN-28-2) or 1,000 (ResNets), adjusted to 7 classes.
    [
        ("wide_resnet", 1_467_610 - 3 * 129),
        ("resnet18", 11_689_512 - 993 * 513),
        ("resnet26", 13_960_519),
        ("resnet50", 25_557_032 - 993 * 2049),
    ],
)
def test_classifier_parameter_count_matches_reference(name, expected_count):
    assert count_parameters(get_variable_shapes(name)["params"]) == expected_count


@pytest.mark.parametrize(
    ("name", "side", "embedding", "expected_count"),
    [
        ("mobilefacenet", 112, None, 1_200_512),
        ("mobilefacenet", 120, None, 1_208_192),
        ("mobilefacenet", 112, 128, 1_003_136),
        # insightface's 43,590,848, minus the bias before its last BatchNorm.
        ("iresnet50", 112, None, 43_590_848 - 512),
    ],
)
def test_face_backbone_parameter_count_matches_reference(name, side, embedding, expected_count):
    variables = get_variable_shapes(name, side, embedding=embedding)
    assert count_parameters(get_backbone_params(variables)) == expected_count
    assert get_embedding_size(variables) == (embedding or 512)


@pytest.mark.parametrize("name", BACKBONES)
def test_has_embedding_matches_constructor(name):
    spec = BACKBONES[name]
    assert hasattr(spec.constructor(), "embedding") == spec.has_embedding


@pytest.mark.parametrize(
    ("name", "expected_backbone_layers", "expected_head_layer"),
    [
        ("small", {"Conv_0": 0, "Conv_2": 0, "BatchNorm_2": 0}, 1),
        ("resnet18", {"Conv_0": 0, "BatchNorm_0": 0, "Block_0": 1, "Block_3": 4}, 5),
        ("dinov2", {"patches": 0, "token": 0, "Block_0": 1, "last_norm": 1}, 2),
    ],
)
def test_get_layer_indices_orders_stem_blocks_and_heads(
    name, expected_backbone_layers, expected_head_layer
):
    params = get_variable_shapes(name, width=4, blocks=1, extra_heads=(("rotation", 4),))["params"]
    layers = get_layer_indices(name, params)
    assert jax.tree.structure(layers) == jax.tree.structure(params)
    for module_name, expected in expected_backbone_layers.items():
        assert set(jax.tree.leaves(layers["backbone"][module_name])) == {expected}
    assert set(jax.tree.leaves([layers["head"], layers["rotation_head"]])) == {expected_head_layer}


@pytest.mark.parametrize(
    "overrides",
    [
        {"model.name": "wide_resnet", "optimiser.name": "adamw", "optimiser.learning_rate": 0.01},
        {"model.name": "resnet18", "optimiser.name": "muon", "optimiser.learning_rate": 0.02},
        {"model.dtype": "bfloat16"},
    ],
    ids=["wide_resnet", "resnet18", "bfloat16"],
)
def test_backbone_learns(overrides, tmp_path):
    config = generated.make_learning_config("supervised", **overrides, **{"augment.on": "device"})
    assert semisup.train(config, generated.make_dataset(), tmp_path)["test"]["accuracy"] > 0.9
