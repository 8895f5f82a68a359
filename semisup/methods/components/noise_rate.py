"""The noise rate (the fraction of wrong labels) as method state, and the drop rate it implies."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from semisup.errors import UserError
from semisup.methods.interface import (
    Batch,
    Context,
    HostContext,
    HostUpdate,
    Method,
    MethodState,
    Networks,
    Targets,
    Task,
)

_ESTIMATES_PER_RUN = 20
_MIN_ESTIMATE_INTERVAL = 40


def add_noise_rate(method: Method, noise_rate: float | None) -> Method:
    """Returns `method` with the key "noise" in its state and the metric "noise_rate".

    Args:
        method: A method whose state is a dictionary.
        noise_rate: A constant rate, or `None` to add a host update that estimates it.
    """
    if not (noise_rate is None or (isinstance(noise_rate, int | float) and 0 <= noise_rate < 1)):
        raise UserError(
            f"options.noise_rate must be in [0, 1); got {noise_rate!r}. Use a fraction such as "
            "0.3, or None to estimate it."
        )

    def init_state(task: Task) -> MethodState:
        return method.init(task) | {"noise": jnp.float32(noise_rate or 0)}

    def compute_targets(networks: Networks, batch: Batch, context: Context) -> Targets:
        targets = method.targets(networks, batch, context)
        return targets._replace(metrics={**targets.metrics, "noise_rate": context.state["noise"]})

    host_updates = method.host_updates
    if noise_rate is None:
        host_updates += (HostUpdate(_get_estimate_interval, _update_noise_rate, run_at_start=True),)
    return method._replace(
        init=init_state,
        targets=compute_targets,
        traits=method.traits._replace(uses_noise_rate=True),
        host_updates=host_updates,
    )


def _get_estimate_interval(total_steps: int) -> int:
    min_interval = min(total_steps // 2, _MIN_ESTIMATE_INTERVAL)
    return max(total_steps // _ESTIMATES_PER_RUN, min_interval, 1)


def _update_noise_rate(state: MethodState, host: HostContext) -> MethodState:
    return state | {"noise": np.float32(host.estimate_noise_rate())}


def compute_drop_rate(context: Context, surplus: float, ramp: float = 0) -> Array:
    """Returns the fraction of a batch to drop: r + `surplus` × r(1 − r), for the noise rate r.

    Args:
        context: Its state must come from `add_noise_rate`.
        surplus: 1 gives the fraction of same-label pairs that are corrupted, which is what the
            GroupNet paper drops.
        ramp: The fraction of the run over which the result rises linearly to its full value.
    """
    noise_rate, task = context.state["noise"], context.task
    # A network that has already fitted the correct labels would memorise the wrong ones in a ramp.
    is_ramped = ramp and not task.warm_started
    scale = jnp.minimum((context.step + 1) / (ramp * task.total_steps), 1) if is_ramped else 1
    return jnp.minimum(noise_rate + surplus * noise_rate * (1 - noise_rate), 1) * scale


def compute_keep_count(drop_rate: Array, row_count: Array | int) -> Array:
    """Returns the number of rows that remain when `drop_rate` of `row_count` rows are dropped."""
    # The offset stops float32 rounding from dropping one more row.
    return jnp.floor((1 - drop_rate) * row_count + 1e-3).astype(jnp.int32)
