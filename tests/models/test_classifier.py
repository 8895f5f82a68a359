import jax
import jax.numpy as jnp
import numpy as np
import pytest

from semisup.collectives import AXIS
from semisup.errors import UserError
from semisup.models.classifier import InputScaling, build_classifier, normalise_images
from semisup.models.heads import HeadConfig
from semisup.models.layers import ForwardMode

IMAGES = np.zeros((1, 16, 16, 1), np.float32)


def test_auto_dtype_on_accelerator_computes_in_bfloat16_and_outputs_float32():
    model = build_classifier(3, "small", platform="gpu")

    def init_model():
        return model.init_with_output(jax.random.key(0), IMAGES, ForwardMode())

    jaxpr, outputs = jax.make_jaxpr(init_model, return_shape=True)()
    assert "bf16[1,8,8,32] = conv_general_dilated" in str(jaxpr)
    assert {array.dtype for array in jax.tree.leaves(outputs)} == {np.dtype("float32")}


@pytest.mark.parametrize("head_name", ["softmax", "arc"])
def test_head_multiplies_in_full_float32(head_name):
    model = build_classifier(3, "small", platform="gpu", head_config=HeadConfig(head_name))
    jaxpr = jax.make_jaxpr(
        lambda: model.init_with_output(jax.random.key(0), IMAGES, ForwardMode())
    )()
    *_, head_product = (eqn for eqn in jaxpr.eqns if eqn.primitive.name == "dot_general")
    assert head_product.params["precision"] == (jax.lax.Precision.HIGHEST,) * 2


@pytest.mark.parametrize(
    ("platform", "dtype", "expected"),
    [
        ("cpu", "auto", jnp.float32),
        ("tpu", "auto", jnp.bfloat16),
        ("cpu", "bfloat16", jnp.bfloat16),
        ("gpu", "float32", jnp.float32),
    ],
)
def test_build_classifier_resolves_dtype(platform, dtype, expected):
    assert build_classifier(3, "small", platform=platform, dtype=dtype).dtype == expected


@pytest.mark.parametrize(
    ("name", "training", "expected_on_cpu"),
    [("small", True, True), ("small", False, False), ("mobilefacenet", False, True)],
)
@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_platform_selects_convolution_kernels(name, training, expected_on_cpu, platform):
    model = build_classifier(3, name, platform=platform, width=2, blocks=1)

    def init_model():
        return model.init_with_output(jax.random.key(0), IMAGES, ForwardMode(training))

    jaxpr = jax.make_jaxpr(init_model, axis_env=[(AXIS, 1)])()
    assert ("convolve_on_cpu" in str(jaxpr)) == (expected_on_cpu and platform == "cpu")


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"name": "resnet19"}, "Unknown model 'resnet19'. Did you mean 'resnet18'"),
        ({"name": "small", "dtype": "float16"}, "Unknown model.dtype 'float16'"),
        ({"name": "small", "embedding": 64}, "model.embedding is 64, .* one of: small_face"),
    ],
)
def test_build_classifier_rejects_invalid_arguments(kwargs, message):
    with pytest.raises(UserError, match=message):
        build_classifier(3, platform="cpu", **kwargs)


def test_input_scaling_standardises_greyscale_to_three_channels():
    scaling = InputScaling(mean=(0.0, 0.5, 1.0), std=(1.0, 0.25, 0.5))
    inputs = scaling.apply(normalise_images(np.array([[0], [255]], np.uint8)))
    np.testing.assert_allclose(inputs, [[0, -2, -2], [1, 2, 0]], atol=1e-6)
