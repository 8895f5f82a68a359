"""Minimal backbones. XLA's compile time is proportional to the number of layers in a step."""

import functools

import flax.linen as nn
import jax.numpy as jnp

from semisup.models.backbones.registry import BackboneSpec
from semisup.models.layers import BatchNorm, Conv


class OneLayer(nn.Module):
    """The first layer of the `small` backbone, followed by average pooling.

    The activation is selected by a variable, not at trace time, so that the ReLU and GELU
    variants share one compiled step.
    """

    use_gelu: bool = False

    @nn.compact
    def __call__(self, x, mode):
        use_gelu = self.variable("batch_stats", "use_gelu", jnp.float32, self.use_gelu).value > 0.5
        x = BatchNorm()(Conv(8, 5, 2)(x, mode), mode)
        return jnp.where(use_gelu, nn.gelu(x), nn.relu(x)).mean((1, 2))


class Linear(nn.Module):
    """A linear map from the pixels to 16 features."""

    @nn.compact
    def __call__(self, x, mode):
        x = x.reshape(x.shape[0], -1)
        initialiser = nn.initializers.normal(x.shape[1] ** -0.5)
        return x @ self.param("kernel", initialiser, (x.shape[1], 16))


TEST_BACKBONES = {
    "one_layer": BackboneSpec(OneLayer),
    "one_layer_gelu": BackboneSpec(functools.partial(OneLayer, use_gelu=True)),
    "linear": BackboneSpec(Linear),
}
