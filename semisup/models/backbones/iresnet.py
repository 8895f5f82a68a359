"""The residual networks of ArcFace (Deng et al., 2019)."""

import flax.linen as nn
from jax import Array

from semisup.models.layers import BatchNorm, Conv, Embedding, ForwardMode, PReLU

STAGE_DEPTHS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 14, 3), 100: (3, 13, 30, 3)}


class Block(nn.Module):
    """A residual block with a leading BatchNorm, one PReLU and a strided second convolution."""

    features: int
    stride: int

    @nn.compact
    def __call__(self, x: Array, mode: ForwardMode) -> Array:
        y = Conv(self.features)(BatchNorm()(x, mode), mode)
        y = PReLU()(BatchNorm()(y, mode))
        y = BatchNorm()(Conv(self.features, stride=self.stride)(y, mode), mode)
        if self.stride > 1:
            x = BatchNorm()(Conv(self.features, 1, self.stride)(x, mode), mode)
        return x + y


class IResNet(nn.Module):
    """Four stages that each halve the resolution. `blocks` overrides `STAGE_DEPTHS[depth]`."""

    depth: int = 50
    width: int = 64
    blocks: int | None = None
    embedding: int = 512

    @nn.compact
    def __call__(self, x: Array, mode: ForwardMode) -> Array:
        x = PReLU()(BatchNorm()(Conv(self.width)(x, mode), mode))
        for stage, stage_depth in enumerate(STAGE_DEPTHS[self.depth]):
            for block in range(self.blocks or stage_depth):
                x = Block(self.width << stage, 1 if block else 2)(x, mode)
        return Embedding(self.embedding)(BatchNorm()(x, mode), mode)
