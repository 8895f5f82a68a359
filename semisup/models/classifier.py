"""The classifier: input scaling, a backbone and its heads."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from semisup.errors import make_unknown_name_error
from semisup.models.backbones.registry import build_backbone
from semisup.models.heads import HEAD_PRECISION, CosineHead, HeadConfig
from semisup.models.layers import Dropout, ForwardMode
from semisup.models.variables import HEAD_KEY

DTYPE_NAMES = ("auto", "float32", "bfloat16")
SUB_CENTRES = "sub_centres"
"""The key in `ModelOutput.heads` of a cosine head's cosines, `[N, sub_centres, C]`."""


def normalise_images(images: Array | np.ndarray) -> Array:
    """Returns uint8 `images` as float32 network inputs in [−2, 2]."""
    return (jnp.asarray(images, jnp.float32) - 127.5) / 63.75


class InputScaling(NamedTuple):
    """The standardisation that a pretrained backbone expects.

    Attributes:
        mean: The mean of each RGB channel, for pixels in [0, 1].
        std: The standard deviation of each RGB channel, on the same scale.
    """

    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    def apply(self, inputs: Array) -> Array:
        """Returns the result of `normalise_images` standardised. Greyscale broadcasts to RGB."""
        mean, std = jnp.array([self.mean, self.std])
        return (inputs / 4 + 0.5 - mean) / std


class ModelOutput(NamedTuple):
    """The float32 outputs of a `Classifier`.

    Attributes:
        logits: `[N, C]`. They never include a margin.
        features: The backbone's output after any dropout, `[N, D]`.
        heads: The output of each extra head by name, and `SUB_CENTRES` for a cosine head.
    """

    logits: Array
    features: Array
    heads: dict[str, Array]


class Classifier(nn.Module):
    """Maps normalised images `[N, H, W, channels]` to a `ModelOutput`.

    Attributes:
        backbone: The feature extractor. The attribute's name is `variables.BACKBONE_KEY`.
        class_count: C, the number of logits.
        extra_heads: The name and output size of each linear head that a method adds.
        dtype: The backbone's compute type. Parameters and heads are always float32.
        head_config: The type of the class head.
        input_scaling: Applied before the backbone, if given.
        cpu_kernels: Use the CPU forms of the convolutions instead of the standard operations.
    """

    backbone: nn.Module
    class_count: int
    extra_heads: tuple[tuple[str, int], ...] = ()
    dtype: DTypeLike = jnp.float32
    head_config: HeadConfig = HeadConfig()
    input_scaling: InputScaling | None = None
    cpu_kernels: bool = False

    @nn.compact
    def __call__(
        self, inputs: Array, mode: ForwardMode, dropout: Dropout | None = None
    ) -> ModelOutput:
        if self.input_scaling is not None:
            inputs = self.input_scaling.apply(inputs)
        mode = mode._replace(cpu_kernels=self.cpu_kernels)
        features = self.backbone(inputs.astype(self.dtype), mode)
        if dropout is not None and dropout.rate:
            features = dropout(features)

        def apply_linear_head(name: str, size: int) -> Array:
            init = nn.initializers.glorot_normal()
            return nn.Dense(size, kernel_init=init, precision=HEAD_PRECISION, name=name)(features)

        heads = {name: apply_linear_head(f"{name}_head", size) for name, size in self.extra_heads}
        config = self.head_config
        if not config.is_cosine:
            return ModelOutput(apply_linear_head(HEAD_KEY, self.class_count), features, heads)
        cosines = CosineHead(config, self.class_count, name=HEAD_KEY)(features)
        nearest = cosines.max(1) if config.sub_centres > 1 else cosines.squeeze(1)
        return ModelOutput(config.scale * nearest, features, heads | {SUB_CENTRES: cosines})


def build_classifier(
    class_count: int,
    name: str,
    *,
    platform: str,
    width: int | None = None,
    blocks: int | None = None,
    embedding: int | None = None,
    dtype: str = "auto",
    extra_heads: tuple[tuple[str, int], ...] = (),
    head_config: HeadConfig | None = None,
    input_scaling: InputScaling | None = None,
) -> Classifier:
    """Returns the classifier that a config's `model` section describes.

    Args:
        class_count: The number of logits.
        name: A key of `BACKBONES`.
        platform: The JAX platform that will run the model, such as "cpu" or "gpu". It selects
            the convolution kernels and resolves the "auto" `dtype`.
        width: See `build_backbone`, as for `blocks` and `embedding`.
        dtype: One of `DTYPE_NAMES`. "auto" is float32 on a CPU and bfloat16 elsewhere.
        extra_heads: See `Classifier`, as for `input_scaling`.
        head_config: The class head. The default is a softmax head.

    Raises:
        UserError: If `name` or `dtype` is unknown, or the backbone takes no `embedding`.
    """
    backbone = build_backbone(name, width=width, blocks=blocks, embedding=embedding)
    if dtype not in DTYPE_NAMES:
        raise make_unknown_name_error("model.dtype", dtype, DTYPE_NAMES)
    on_cpu = platform == "cpu"
    use_float32 = on_cpu if dtype == "auto" else dtype == "float32"
    return Classifier(
        backbone=backbone,
        class_count=class_count,
        extra_heads=extra_heads,
        dtype=jnp.float32 if use_float32 else jnp.bfloat16,
        head_config=head_config or HeadConfig(),
        input_scaling=input_scaling,
        cpu_kernels=on_cpu,
    )
