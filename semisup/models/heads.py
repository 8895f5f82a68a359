"""The cosine classification head, and the margins that train it."""

import dataclasses

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

HEAD_NAMES = ("softmax", "arc", "cos", "mv")
# By default, accelerators multiply float32 in TF32 or bfloat16, which is too coarse for cosines.
HEAD_PRECISION = jax.lax.Precision.HIGHEST


@dataclasses.dataclass(frozen=True)
class HeadConfig:
    """The config's `head` section. The numeric defaults are the GroupNet paper's.

    Attributes:
        name: "softmax" is a linear layer, and ignores every other field except `sample_rate`.
            "arc" (ArcFace) adds `margin` to the target class's angle. "cos" (CosFace) subtracts it
            from the target cosine. "mv" (MV-softmax) is "arc" with more weight on the classes
            whose cosine exceeds the target's after the margin.
        scale: The factor from cosines to logits.
        margin: In radians for "arc" and "mv", and a cosine difference for "cos".
        ramp: The fraction of the run over which the margin rises from zero.
        easy: Add the angle only where the target cosine is positive. If False, the penalty is
            monotone over all angles.
        emphasis: MV-softmax's t.
        centred: Subtract the mean of the unit class vectors, so that they cannot all point away
            from the embeddings, where an angular margin has no cost.
        sub_centres: The number of vectors per class. The logit uses the nearest.
        sample_rate: The fraction of the classes sampled for each step.
    """

    name: str = "softmax"
    scale: float = 32.0
    margin: float = 0.5
    ramp: float = 0.0
    easy: bool = True
    emphasis: float = 1.1
    centred: bool = False
    sub_centres: int = 1
    sample_rate: float = 1.0

    @property
    def is_cosine(self) -> bool:
        """Whether the logits are scaled cosines."""
        return self.name != "softmax"


def l2_normalise(x: Array, axis: int = -1) -> Array:
    """Returns `x` with unit length along `axis`. Zero maps to zero, with a finite gradient."""
    return x * jax.lax.rsqrt(jnp.square(x).sum(axis, keepdims=True) + 1e-12)


def compute_class_vectors(head_config: HeadConfig, kernel: Array) -> Array:
    """Returns the unit class vectors of a cosine head's `kernel` `[sub_centres, D, C]`."""
    vectors = l2_normalise(kernel, 1)
    if head_config.centred:
        return l2_normalise(vectors - vectors.mean((0, 2), keepdims=True), 1)
    return vectors


class CosineHead(nn.Module):
    """Maps features `[N, D]` to their cosines with every class vector, `[N, sub_centres, C]`."""

    head_config: HeadConfig
    class_count: int

    @nn.compact
    def __call__(self, features: Array) -> Array:
        kernel = self.param(
            "kernel",
            lambda key, shape: l2_normalise(jax.random.uniform(key, shape, minval=-1), 1),
            (self.head_config.sub_centres, features.shape[-1], self.class_count),
        )
        class_vectors = compute_class_vectors(self.head_config, kernel)
        features = l2_normalise(features)
        cosines = [jnp.matmul(features, v, precision=HEAD_PRECISION) for v in class_vectors]
        return jnp.stack(cosines, 1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Margin:
    """A head's margin at one step.

    Attributes:
        head_config: Selects the margin's type and full size. A softmax head has no margin.
        strength: The fraction of `head_config.margin` that is applied, in [0, 1].
    """

    head_config: HeadConfig = dataclasses.field(default=HeadConfig(), metadata={"static": True})
    strength: ArrayLike = 1.0

    def apply(self, logits: Array, labels: Array, emphasis_mask: Array | None = None) -> Array:
        """Returns `logits` with the margin applied, `[N, C]`.

        Args:
            logits: Margin-free logits, `[N, C]`.
            labels: Class indices, `[N]`.
            emphasis_mask: `[N]`, True for the rows that get MV-softmax's weighting. By default
                that is every row for an "mv" head, and no row for the others.
        """
        chex.assert_rank([logits, labels], [2, 1])
        chex.assert_equal_shape_prefix([logits, labels], 1)
        config = self.head_config
        if not config.is_cosine:
            return logits
        cosines, margin = logits / config.scale, config.margin * jnp.asarray(self.strength)
        target = jnp.take_along_axis(cosines, labels[:, None], 1)
        if config.name == "cos":
            shifted = penalised = target - margin
        else:
            sine = jnp.sqrt(jnp.maximum(1 - target * target, 1e-7))
            shifted = target * jnp.cos(margin) - sine * jnp.sin(margin)
            if config.easy:
                penalised = jnp.where(target > 0, shifted, target)
            else:
                is_monotone = target > -jnp.cos(margin)
                penalised = jnp.where(is_monotone, shifted, target - margin * jnp.sin(margin))
        is_emphasised = config.name == "mv" if emphasis_mask is None else emphasis_mask[:, None]
        non_target = jnp.where(
            is_emphasised & (cosines > shifted), config.emphasis * (cosines + 1) - 1, cosines
        )
        is_target = labels[:, None] == jnp.arange(logits.shape[1])
        return config.scale * jnp.where(is_target, penalised, non_target)

    def compute_per_example_loss(
        self, logits: Array, labels: Array, emphasis_mask: Array | None = None
    ) -> Array:
        """Returns the cross-entropy with the margin, `[N]`. The arguments are those of `apply`."""
        return optax.softmax_cross_entropy_with_integer_labels(
            self.apply(logits, labels, emphasis_mask), labels
        )
