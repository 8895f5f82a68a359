"""Transfers weights to a new run, or to a stage with other classes. Classes match by name."""

import logging
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import KeyPath
from jax.typing import ArrayLike

from semisup.data.names import map_class_indices
from semisup.data.stage import Stage
from semisup.errors import UserError
from semisup.inference.model import Model
from semisup.models.variables import (
    Variables,
    copy_backbone,
    get_backbone_params,
    get_head_kernel,
    get_head_params,
    is_head_path,
)
from semisup.training.builder import TrainingComponents
from semisup.training.state import TrainState, get_first_agent

logger = logging.getLogger(__name__)


def replace_weights(state: TrainState, variables: Variables) -> TrainState:
    """Returns `state` with `variables` as both its live weights and their EMA."""
    return state._replace(agents=state.agents._replace(live=variables, ema=variables))


def init_from_models(
    components: TrainingComponents,
    classes: tuple[str, ...],
    parents: Sequence[Model],
    *,
    log_transfer: bool = True,
) -> TrainState:
    """Returns a state at step 0 with the backbones of `parents`, and their rows of `classes`.

    Surplus agents reuse a parent's backbone but keep their random heads, because identical agents
    would stay identical.

    Raises:
        UserError: The parents' backbone has other shapes.
    """
    _check_backbone_shapes(jax.eval_shape(components.init_state), parents[0])
    state = components.init_state()
    variables: Variables = jax.tree.map(np.array, state.agents.live)
    kernel, parent_kernel = get_head_kernel(variables), get_head_kernel(parents[0].variables)
    parent_columns = map_class_indices(classes, parents[0].classes)[:-1]
    has_same_layout = kernel.shape[1:-1] == parent_kernel.shape[:-1]
    columns = np.flatnonzero((parent_columns >= 0) & has_same_layout)
    if log_transfer:
        logger.info(
            f"Initialising the backbone and {len(columns)} of {len(classes)} head rows from the "
            "parent run."
        )
    for index in range(len(kernel)):
        # These arrays are views, so the assignments below modify `variables`.
        agent_variables = jax.tree.map(lambda x, index=index: x[index], variables)
        parent_variables = parents[index % len(parents)].variables
        copy_backbone(agent_variables, parent_variables)
        if len(columns) and index < len(parents):
            for name, array in get_head_params(agent_variables).items():
                parent_array = np.asarray(get_head_params(parent_variables)[name])
                array[..., columns] = parent_array[..., parent_columns[columns]]
    return replace_weights(state, variables)


def transfer_to_stage(
    state: TrainState,
    classes: Sequence[str],
    stage: Stage,
    agent_count: int,
    new_class_vectors: np.ndarray,
) -> TrainState:
    """Returns `state` adapted to `stage`, which may have more classes and fewer agents.

    Args:
        classes: The classes of the head in `state`. They are the first classes of `stage`.
        new_class_vectors: Unit vectors `[K, agents, D]` for the remaining classes of `stage`.
    """
    agents = jax.tree.map(lambda x: np.asarray(x)[:agent_count], state.agents)
    state = state._replace(stage=jnp.int32(stage.index), agents=agents)
    state = remap_head_classes(state, classes, stage.classes)
    return set_class_vectors(state, np.arange(len(classes), len(stage.classes)), new_class_vectors)


def remap_head_classes(
    state: TrainState, old_classes: Sequence[str], new_classes: Sequence[str]
) -> TrainState:
    """Returns `state` with its head, head EMA and head optimiser state ordered as `new_classes`.

    A class that is not in `old_classes` gets zeros.
    """
    columns = map_class_indices(new_classes, old_classes)[:-1]

    def remap_array(path: KeyPath, array: ArrayLike) -> ArrayLike:
        return np.asarray(array)[..., columns] * (columns >= 0) if is_head_path(path) else array

    return state._replace(agents=jax.tree.map_with_path(remap_array, state.agents))


def set_class_vectors(
    state: TrainState, class_indices: np.ndarray, vectors: np.ndarray
) -> TrainState:
    """Returns `state` with a cosine head's `class_indices` `[K]` set along `vectors`.

    Args:
        vectors: Unit vectors `[K, agents, D]`.
    """
    live, ema = jax.tree.map(np.array, (state.agents.live, state.agents.ema))
    for kernel in (get_head_kernel(live), get_head_kernel(ema)):
        # A vector's norm sets its effective learning rate, so new vectors get the largest norm.
        norm = np.linalg.norm(kernel, axis=-2).max()
        kernel[..., class_indices] = norm * vectors[:, : len(kernel)].transpose(1, 2, 0)[:, None]
    return state._replace(agents=state.agents._replace(live=live, ema=ema))


def _check_backbone_shapes(abstract_state: TrainState, parent: Model) -> None:
    params = jax.eval_shape(get_first_agent, get_backbone_params(abstract_state.agents.live))
    parent_params = get_backbone_params(parent.variables)
    if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, parent_params):
        raise UserError(
            "The run to start from has a different backbone or input shape. Use its model "
            f"settings, with channels={parent.shape.channels} and "
            f"image_size={parent.shape.height}."
        )
