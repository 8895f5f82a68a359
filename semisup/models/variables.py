"""Accessors for the Flax variables of a `Classifier`.

No other module depends on their layout. Arrays may have a leading agent axis.
"""

from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import DictKey, KeyPath

Params = dict[str, Any]
"""A nested dictionary of arrays: one Flax collection, or a subtree of one."""
Variables = dict[str, Params]
"""The Flax collections `params` and `batch_stats`. The latter may be empty."""

BACKBONE_KEY = "backbone"
HEAD_KEY = "head"


def get_backbone_params(variables: Variables) -> Params:
    """Returns the backbone's subtree of `params`, without copying it."""
    return variables["params"][BACKBONE_KEY]


def get_backbone_variables(variables: Variables) -> Variables:
    """Returns the backbone's subtree of every non-empty collection, without copying it."""
    return {name: collection[BACKBONE_KEY] for name, collection in variables.items() if collection}


def get_head_params(variables: Variables) -> Params:
    """Returns the class head's arrays, without copying them. Their last axis is the class."""
    return variables["params"][HEAD_KEY]


def get_head_kernel(variables: Variables) -> Array:
    """Returns the class head's kernel: `[D, C]`, or `[sub_centres, D, C]` for a cosine head."""
    return get_head_params(variables)["kernel"]


def get_embedding_size(variables: Variables) -> int:
    """Returns D, the number of features that the backbone outputs."""
    return get_head_kernel(variables).shape[-2]


def replace_head_params(variables: Variables, head_params: Params) -> Variables:
    """Returns a shallow copy of `variables` whose class head is `head_params`."""
    return variables | {"params": variables["params"] | {HEAD_KEY: head_params}}


def copy_backbone(destination: Variables, source: Variables) -> None:
    """Copies the backbone of `source` into the NumPy arrays of `destination`, in place."""
    jax.tree.map(np.copyto, get_backbone_variables(destination), get_backbone_variables(source))


def is_head_path(path: KeyPath) -> bool:
    """Returns whether a pytree path leads to an array of the class head.

    The path may start in any tree that contains `params` or mirrors it, such as optimiser state.
    """
    return DictKey(HEAD_KEY) in path
