"""Partial FC's class sampling (An et al., 2021): each step trains a subset of the head's classes.

The weights and optimiser state of the sampled classes are gathered, an ordinary step runs on that
small head, and the result is scattered back. The other classes cost nothing and do not change.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import KeyPath

from semisup.collectives import all_rows
from semisup.models.variables import get_head_params, is_head_path, replace_head_params
from semisup.training.state import TrainState, get_step_key
from semisup.training.step import InputBatch, StepFn, StepMetrics


def sample_classes(key: Array, labels: Array, class_count: int, sample_size: int) -> Array:
    """Returns `sample_size` distinct, sorted class indices: all of `labels`, and random others.

    One candidate is sampled from each of `sample_size` equal ranges, so the cost does not grow
    with `class_count`.
    """
    edges = np.arange(sample_size + 1, dtype=np.int64) * class_count // sample_size
    class_key, priority_key = jax.random.split(key)
    random_classes = jax.random.randint(class_key, (sample_size,), edges[:-1], edges[1:])
    candidates = jnp.concatenate([labels, random_classes])
    # Lower values are selected first: labels have -1, random classes [0, 1) and duplicates 2.
    priorities = jnp.append(
        jnp.full(len(labels), -1.0), jax.random.uniform(priority_key, (sample_size,))
    )
    candidates, priorities = jax.lax.sort((candidates, priorities), num_keys=2)
    is_duplicate = jnp.append(False, candidates[1:] == candidates[:-1])
    return jnp.sort(candidates[jnp.argsort(jnp.where(is_duplicate, 2, priorities))[:sample_size]])


def train_step_with_sampled_head(
    state: TrainState,
    batch: InputBatch,
    *,
    step_fn: StepFn,
    class_count: int,
    sample_size: int,
    seed: int,
) -> tuple[TrainState, StepMetrics]:
    """Runs `step_fn` on a sample of the classes, and returns the full next state and the metrics.

    Args:
        state: Its head has `class_count` classes.
        step_fn: A step for a head of `sample_size` classes.
    """
    labels = batch.labelled.labels
    assert labels is not None
    key = jax.random.fold_in(get_step_key(seed, state), class_count)
    classes = sample_classes(key, all_rows(jnp.asarray(labels)), class_count, sample_size)

    def gather_classes(path: KeyPath, full: Array) -> Array:
        return full[_index_last_axis(full, classes)] if is_head_path(path) else full

    def scatter_classes(path: KeyPath, full: Array, sampled: Array) -> Array:
        if not is_head_path(path):
            return sampled
        return full.at[_index_last_axis(full, classes)].set(sampled, unique_indices=True)

    labelled: Any = batch.labelled._replace(labels=jnp.searchsorted(classes, labels))
    sampled_state = state._replace(agents=jax.tree.map_with_path(gather_classes, state.agents))
    next_state, metrics = step_fn(sampled_state, batch._replace(labelled=labelled))
    agents = next_state.agents
    if sample_size < class_count:
        # An EMA that is updated only when its class is sampled would lag far behind.
        agents = agents._replace(ema=replace_head_params(agents.ema, get_head_params(agents.live)))
    agents = jax.tree.map_with_path(scatter_classes, state.agents, agents)
    return next_state._replace(agents=agents), metrics


def _index_last_axis(array: Array, indices: Array) -> tuple[Array, ...]:
    """Returns an index for every axis: XLA transposes the array to index the last one alone."""
    return jnp.ix_(*map(jnp.arange, array.shape[:-1]), indices)
