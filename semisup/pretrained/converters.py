"""Converts PyTorch tensors (timm's ResNets, transformers' DINOv2) to backbone variables."""

import dataclasses
import math
from collections.abc import Callable, Mapping

import numpy as np
from flax import traverse_util

from semisup.errors import UserError
from semisup.models.classifier import InputScaling
from semisup.models.variables import Params

Tensors = Mapping[str, np.ndarray]
"""A PyTorch state dictionary, as NumPy arrays."""
ReadArrayFn = Callable[[Tensors, tuple[str, ...], tuple[int, ...]], np.ndarray]
"""`(tensors, path in the backbone's variables, expected shape) -> array` in Flax's layout.
It raises `LookupError` if `tensors` has no such array."""

IMAGENET_SCALING = InputScaling(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))

# Each table maps the components of a Flax path to those of a PyTorch name.
_BATCH_NORM_NAMES = {
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "variance": "running_var",
}
_DINOV2_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "patches": "embeddings.patch_embeddings.projection",
    "last_norm": "layernorm",
    "q": "attention.attention.query",
    "k": "attention.attention.key",
    "v": "attention.attention.value",
    "projection": "attention.output.dense",
    "up": "mlp.fc1",
    "down": "mlp.fc2",
    "gain1": "layer_scale1.lambda1",
    "gain2": "layer_scale2.lambda1",
}


@dataclasses.dataclass(frozen=True)
class Converter:
    """The pretrained format of one backbone.

    Attributes:
        read_array: Looks up one of the backbone's arrays in the PyTorch tensors.
        input_scaling: The standardisation that the weights were trained with.
    """

    read_array: ReadArrayFn
    input_scaling: InputScaling


def _list_resnet_blocks(tensors: Tensors) -> list[str]:
    """Returns the prefixes of the residual blocks, such as "layer1.0", in network order."""
    blocks = {tuple(name.split(".")[:2]) for name in tensors if name.startswith("layer")}
    return [".".join(block) for block in sorted(blocks, key=lambda b: (b[0], int(b[1])))]


def _read_resnet_array(
    tensors: Tensors, path: tuple[str, ...], shape: tuple[int, ...]
) -> np.ndarray:
    *block_names, layer_name, array_name = path
    layer_type, _, layer_index = layer_name.partition("_")
    is_conv = layer_type == "Conv"
    name = f"{'conv' if is_conv else 'bn'}{int(layer_index) + 1}"
    if block_names:
        prefix = _list_resnet_blocks(tensors)[int(block_names[0].partition("_")[2])]
        # The layer that follows the last one of the residual branch is the shortcut.
        is_shortcut = f"{prefix}.{name}.weight" not in tensors
        name = f"{prefix}.downsample.{0 if is_conv else 1}" if is_shortcut else f"{prefix}.{name}"
    if is_conv:
        return tensors[f"{name}.weight"].transpose(2, 3, 1, 0)
    return tensors[f"{name}.{_BATCH_NORM_NAMES[array_name]}"]


def _build_bicubic_matrix(input_size: int, output_size: int) -> np.ndarray:
    """Returns PyTorch's bicubic resize as a matrix, `[output_size, input_size]`.

    Its kernel has a = −0.75, whereas that of `jax.image.resize` has a = −0.5.
    """
    coordinates = (np.arange(output_size)[:, None] + 0.5) * input_size / output_size - 0.5
    taps = np.floor(coordinates) + np.arange(-1, 3)
    d = np.abs(coordinates - taps)
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    one_hot_taps = np.eye(input_size)[taps.clip(0, input_size - 1).astype(int)]
    return np.einsum("at,atb->ab", weights, one_hot_taps)


def _read_dinov2_array(
    tensors: Tensors, path: tuple[str, ...], shape: tuple[int, ...]
) -> np.ndarray:
    positions = tensors["embeddings.position_embeddings"][0]
    if path == ("token",):
        return tensors["embeddings.cls_token"][0, 0] + positions[0]
    if path == ("positions",):
        resize = _build_bicubic_matrix(math.isqrt(len(positions) - 1), math.isqrt(shape[0]))
        return np.kron(resize, resize) @ positions[1:]
    name = ".".join(_DINOV2_NAMES.get(component, component) for component in path)
    tensor = tensors[name.replace("Block_", "encoder.layer.")]
    if tensor.ndim == 4:
        return tensor.transpose(2, 3, 1, 0).reshape(-1, len(tensor))
    return tensor.T


CONVERTERS: dict[str, Converter] = {
    "resnet18": Converter(_read_resnet_array, IMAGENET_SCALING),
    "resnet50": Converter(_read_resnet_array, IMAGENET_SCALING),
    "dinov2": Converter(_read_dinov2_array, IMAGENET_SCALING),
}
"""The backbones that accept `model.pretrained`, by `model.name`."""


def convert_backbone(backbone_name: str, tensors: Tensors, template: Params) -> Params:
    """Returns a tree like `template`, filled with float32 arrays from `tensors`.

    Args:
        backbone_name: A key of `CONVERTERS`.
        tensors: The pretrained weights.
        template: The backbone's subtree of one collection. Only its names and shapes are used.

    Raises:
        UserError: If an array is missing from `tensors`, or has another shape.
    """
    converter = CONVERTERS[backbone_name]

    def convert_array(path: tuple[str, ...], expected_shape: tuple[int, ...]) -> np.ndarray:
        try:
            array = converter.read_array(tensors, path, expected_shape)
        except LookupError:
            mismatch = "is missing"
        else:
            if array.shape == expected_shape:
                return array.astype(np.float32)
            mismatch = f"has shape {array.shape}; expected {expected_shape}"
        raise UserError(
            f"The pretrained weights do not match {backbone_name}: {'/'.join(path)} {mismatch}. "
            "Check model.name, model.width and model.blocks."
        )

    leaves = traverse_util.flatten_dict(template)
    return traverse_util.unflatten_dict(
        {path: convert_array(path, leaf.shape) for path, leaf in leaves.items()}
    )
