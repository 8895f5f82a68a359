"""The backbones by name, with everything that shared code needs to know about each."""

import dataclasses
import functools
from collections.abc import Callable, Collection

import flax.linen as nn
import jax
from jax.tree_util import KeyPath

from semisup.errors import UserError, make_unknown_name_error
from semisup.models.backbones.iresnet import STAGE_DEPTHS, IResNet
from semisup.models.backbones.mobilefacenet import MobileFaceNet
from semisup.models.backbones.resnet import ResNet
from semisup.models.backbones.small import Pooled, Small, SmallFace
from semisup.models.backbones.transformer import FINAL_NORM_NAME, DinoV2
from semisup.models.backbones.wide_resnet import WideResNet
from semisup.models.variables import BACKBONE_KEY, Params

AssignLayersFn = Callable[[Collection[str]], dict[str, int]]
"""Maps the top-level names in a backbone's parameters to layer indices, from 0 at the input."""


def assign_single_layer(names: Collection[str]) -> dict[str, int]:
    """Returns layer 0 for every name, so that the backbone is decayed or frozen as a whole."""
    return dict.fromkeys(names, 0)


def assign_layers_by_block(
    names: Collection[str], final_names: Collection[str] = ()
) -> dict[str, int]:
    """Returns layer `i + 1` for `Block_i`, the last block's for `final_names`, and otherwise 0."""
    block_layers = {
        name: int(name.removeprefix("Block_")) + 1 for name in names if name.startswith("Block_")
    }
    final_layers = dict.fromkeys(final_names, len(block_layers))
    return assign_single_layer(names) | block_layers | final_layers


@dataclasses.dataclass(frozen=True)
class BackboneSpec:
    """The registry entry of one backbone.

    Attributes:
        constructor: Takes the optional keywords `width` and `blocks`. The module that it returns
            maps `(inputs [N, H, W, channels], ForwardMode)` to float32 features `[N, D]`.
        has_embedding: Whether `constructor` also takes `embedding`, which sets D.
        assign_layers: Defines the layers for `optimiser.layer_decay` and `optimiser.frozen`.
    """

    constructor: Callable[..., nn.Module]
    has_embedding: bool = False
    assign_layers: AssignLayersFn = assign_single_layer


def _make_resnet_spec(*, bottleneck: bool, stage_depths: tuple[int, ...]) -> BackboneSpec:
    constructor = functools.partial(ResNet, bottleneck=bottleneck, stage_depths=stage_depths)
    return BackboneSpec(constructor, assign_layers=assign_layers_by_block)


BACKBONES: dict[str, BackboneSpec] = {
    "small": BackboneSpec(Small),
    "pooled": BackboneSpec(Pooled),
    "wide_resnet": BackboneSpec(WideResNet, assign_layers=assign_layers_by_block),
    "resnet18": _make_resnet_spec(bottleneck=False, stage_depths=(2, 2, 2, 2)),
    "resnet26": _make_resnet_spec(bottleneck=True, stage_depths=(2, 2, 2, 2)),
    "resnet50": _make_resnet_spec(bottleneck=True, stage_depths=(3, 4, 6, 3)),
    "dinov2": BackboneSpec(
        DinoV2,
        assign_layers=functools.partial(assign_layers_by_block, final_names=[FINAL_NORM_NAME]),
    ),
    "small_face": BackboneSpec(SmallFace, has_embedding=True),
    "mobilefacenet": BackboneSpec(MobileFaceNet, has_embedding=True),
    **{
        f"iresnet{depth}": BackboneSpec(
            functools.partial(IResNet, depth),
            has_embedding=True,
            assign_layers=assign_layers_by_block,
        )
        for depth in STAGE_DEPTHS
    },
}


def get_backbone_spec(name: str) -> BackboneSpec:
    """Returns `BACKBONES[name]`; raises `UserError` if `name` is not registered."""
    if name not in BACKBONES:
        raise make_unknown_name_error("model", name, BACKBONES)
    return BACKBONES[name]


def build_backbone(
    name: str, width: int | None = None, blocks: int | None = None, embedding: int | None = None
) -> nn.Module:
    """Returns the backbone `name`. A size that is None keeps the backbone's default.

    Args:
        name: A key of `BACKBONES`.
        width: The number of channels in the first stage.
        blocks: The number of blocks per stage.
        embedding: The number of output features, for a backbone with `has_embedding`.
    """
    spec = get_backbone_spec(name)
    if embedding and not spec.has_embedding:
        supported = ", ".join(key for key in BACKBONES if BACKBONES[key].has_embedding)
        raise UserError(
            f"model.embedding is {embedding}, but model.name '{name}' has no embedding layer. "
            f"Unset it, or use one of: {supported}."
        )
    sizes = {"width": width, "blocks": blocks, "embedding": embedding}
    return spec.constructor(**{key: size for key, size in sizes.items() if size})


def get_layer_indices(backbone_name: str, params: Params) -> Params:
    """Returns a tree like `params` that holds the layer index of each array.

    Args:
        backbone_name: A key of `BACKBONES`.
        params: The `params` collection of a `Classifier`, or its gradient. All heads form one
            layer, after the backbone's last.
    """
    backbone_layers = get_backbone_spec(backbone_name).assign_layers(params[BACKBONE_KEY])
    head_layer = max(backbone_layers.values()) + 1

    def get_layer_index(path: KeyPath, _: object) -> int:
        return backbone_layers[path[1].key] if path[0].key == BACKBONE_KEY else head_layer

    return jax.tree.map_with_path(get_layer_index, params)
