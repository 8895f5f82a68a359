"""Reduces everything that a method runs between steps to one list of `HostUpdate`s."""

import jax.numpy as jnp

from semisup.methods.interface import Generations, HostContext, HostUpdate, Method, MethodState


def collect_host_updates(method: Method) -> tuple[HostUpdate, ...]:
    """Returns `method.host_updates`, followed by the update for `method.generations`, if any."""
    if method.generations is None:
        return tuple(method.host_updates)
    return (*method.host_updates, _build_generation_update(method.generations))


def _build_generation_update(generations: Generations) -> HostUpdate:
    def update_state(state: MethodState, host: HostContext) -> MethodState:
        ids, probabilities = host.predict_pool()
        return generations.teach(state, host.task, jnp.asarray(ids), jnp.asarray(probabilities))

    return HostUpdate(generations.get_length, update_state)
