"""The vision transformer of DINOv2 (Oquab et al., 2023)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from semisup.models.layers import ForwardMode

PATCH_SIZE = 14
FINAL_NORM_NAME = "last_norm"
_ATTENTION_HEAD_SIZE = 64


def _apply_layer_norm(x: Array, name: str) -> Array:
    return nn.LayerNorm(1e-6, x.dtype, name=name, use_fast_variance=False)(x)


def _extract_patches(x: Array) -> Array:
    """Returns the flattened patches of `x`, `[N, patches, values]`. Partial ones are cropped."""
    batch_size, height, width, channels = x.shape
    rows, columns = height // PATCH_SIZE, width // PATCH_SIZE
    x = lax.slice(x, (0, 0, 0, 0), (batch_size, rows * PATCH_SIZE, columns * PATCH_SIZE, channels))
    x = x.reshape(batch_size, rows, PATCH_SIZE, columns, PATCH_SIZE, -1).swapaxes(2, 3)
    return x.reshape(batch_size, rows * columns, PATCH_SIZE * PATCH_SIZE * channels)


class Block(nn.Module):
    """A pre-norm transformer block: self-attention and an MLP, each with LayerScale."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        batch_size, token_count, width = x.shape
        head_shape = batch_size, token_count, max(width // _ATTENTION_HEAD_SIZE, 1), -1

        def apply_dense(y: Array, name: str, size: int = width) -> Array:
            return nn.Dense(size, dtype=x.dtype, name=name)(y)

        def apply_layer_scale(y: Array, name: str) -> Array:
            return y * self.param(name, nn.initializers.ones, (width,)).astype(x.dtype)

        y = _apply_layer_norm(x, "norm1")
        query, key, value = (apply_dense(y, name).reshape(head_shape) for name in "qkv")
        y = nn.dot_product_attention(query, key, value, force_fp32_for_softmax=True).astype(x.dtype)
        x += apply_layer_scale(apply_dense(y.reshape(x.shape), "projection"), "gain1")
        y = apply_dense(_apply_layer_norm(x, "norm2"), "up", 4 * width)
        y = jax.nn.gelu(y, approximate=False)
        return x + apply_layer_scale(apply_dense(y, "down"), "gain2")


class DinoV2(nn.Module):
    """The defaults are ViT-S/14. The features are the class token and the mean patch token."""

    width: int = 384
    blocks: int = 12

    @nn.compact
    def __call__(self, x: Array, mode: ForwardMode) -> Array:
        x = nn.Dense(self.width, dtype=x.dtype, name="patches")(_extract_patches(x))
        initialiser = nn.initializers.normal(0.02)
        class_token = self.param("token", initialiser, (self.width,)).astype(x.dtype)
        x += self.param("positions", initialiser, x.shape[1:]).astype(x.dtype)
        x = jnp.concatenate([jnp.broadcast_to(class_token, (x.shape[0], 1, self.width)), x], 1)
        for _ in range(self.blocks):
            x = Block()(x)
        x = _apply_layer_norm(x.astype(jnp.float32), FINAL_NORM_NAME)
        class_output = lax.slice_in_dim(x, 0, 1, axis=1)
        patch_outputs = lax.slice_in_dim(x, 1, None, axis=1)
        return jnp.concatenate([class_output.squeeze(1), patch_outputs.mean(1)], 1)
