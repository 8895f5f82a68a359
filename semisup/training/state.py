"""The training state: one pytree with everything that changes during a run.

The field names of `TrainState` and `AgentState` are checkpoint keys.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from semisup.data.images import ImageShape
from semisup.methods.interface import Method, MethodState, Task
from semisup.models.classifier import Classifier
from semisup.models.layers import ForwardMode
from semisup.models.variables import Variables

type AugmentState = dict[str, Array]
"""CTAugment's rates. It is empty for every other policy."""


class AgentState(NamedTuple):
    """The state of one network.

    Attributes:
        live: The variables that the optimiser updates.
        ema: Their exponential moving average, which is evaluated and exported.
        optimiser: The optimiser state.
    """

    live: Variables
    ema: Variables
    optimiser: optax.OptState


class TrainState(NamedTuple):
    """The state of a run between two steps.

    Attributes:
        step: The number of completed steps, counted from the start of the run.
        stage: The index of the current stage.
        agents: The state of all agents. Every array has a leading agent axis.
        method: The method's state.
        augment: The augmentation policy's state.
    """

    step: Array
    stage: Array
    agents: AgentState
    method: MethodState
    augment: AugmentState


def map_over_agents[Input, Output](fn: Callable[[Input], Output], agents: Input) -> Output:
    """Maps `fn` over the leading agent axis of a pytree and returns the stacked outputs.

    Agents run sequentially, because `vmap` would produce slow grouped convolutions.
    """
    if len(jax.tree.leaves(agents)[0]) > 1:
        return lax.map(fn, agents)
    return jax.tree.map(lambda x: x[None], fn(get_first_agent(agents)))


def get_first_agent[Tree](agents: Tree) -> Tree:
    """Returns index 0 of the leading agent axis: the agent that is evaluated and exported."""
    return jax.tree.map(lambda x: x[0], agents)


def get_step_key(seed: int, state: TrainState) -> Array:
    """Returns the PRNG key of the next step."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), state.stage), state.step)


def init_train_state(
    *,
    model: Classifier,
    optimiser: optax.GradientTransformation,
    method: Method,
    task: Task,
    image_shape: ImageShape,
    seed: int,
    init_augment_state: Callable[[], AugmentState],
) -> TrainState:
    """Returns the state at step 0, with random weights. Call it under `jax.jit`."""

    def init_agent(key: Array) -> AgentState:
        inputs = jnp.zeros((1, *image_shape))
        variables = {"batch_stats": {}, **model.init(key, inputs, ForwardMode())}
        return AgentState(variables, variables, optimiser.init(variables["params"]))

    # XLA's own generator compiles several times faster than the default one.
    keys = jax.random.split(jax.random.key(seed, impl="rbg"), method.agents)
    return TrainState(
        step=jnp.int32(0),
        stage=jnp.int32(0),
        agents=map_over_agents(init_agent, keys),
        method=method.init(task),
        augment=init_augment_state(),
    )
