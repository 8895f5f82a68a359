"""Wide residual networks (Zagoruyko and Komodakis, 2016)."""

import flax.linen as nn
from jax import Array

from semisup.models.layers import BatchNorm, Conv, ForwardMode, global_average_pool


def _normalise_and_activate(x: Array, mode: ForwardMode) -> Array:
    return nn.leaky_relu(BatchNorm(epsilon=1e-3)(x, mode), 0.1)


class Block(nn.Module):
    """A pre-activation block. `activate_shortcut` feeds the shortcut the activated input."""

    features: int
    stride: int
    activate_shortcut: bool

    @nn.compact
    def __call__(self, x: Array, mode: ForwardMode) -> Array:
        activated = _normalise_and_activate(x, mode)
        y = Conv(self.features, stride=self.stride)(activated, mode)
        y = Conv(self.features)(_normalise_and_activate(y, mode), mode)
        if x.shape != y.shape:
            shortcut = activated if self.activate_shortcut else x
            x = Conv(self.features, size=1, stride=self.stride)(shortcut, mode)
        return x + y


class WideResNet(nn.Module):
    """Three stages of `blocks` blocks. The defaults are WRN-28-2."""

    width: int = 32
    blocks: int = 4

    @nn.compact
    def __call__(self, x: Array, mode: ForwardMode) -> Array:
        x = Conv(16)(x, mode)
        for stage in range(3):
            for block in range(self.blocks):
                stride = 2 if stage > 0 and block == 0 else 1
                x = Block(self.width << stage, stride, stage == block == 0)(x, mode)
        return global_average_pool(_normalise_and_activate(x, mode))
