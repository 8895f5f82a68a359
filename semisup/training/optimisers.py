"""Optimisers, and learning rate schedules that scale with the length of the run."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from semisup.errors import make_unknown_name_error
from semisup.models.backbones.registry import get_layer_indices
from semisup.models.variables import Params

# Each maps the completed fraction of the steps after warm-up to a fraction of the peak rate.
_DECAY_CURVES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + jnp.cos(jnp.pi * progress)) / 2,
    "fixmatch": lambda progress: jnp.cos(7 * jnp.pi * progress / 16),
    "staircase": lambda progress: 0.1 ** (progress >= jnp.array([0.4, 0.6, 0.8])).sum(),
}


def build_schedule(length: int, learning_rate: float, warmup: float, decay: str) -> optax.Schedule:
    """Returns a schedule of `length` steps: a linear warm-up, then a decay curve.

    Args:
        learning_rate: The peak rate.
        warmup: The fraction of `length` over which the rate rises.
        decay: "linear", "cosine", "fixmatch" or "staircase".
    """
    if decay not in _DECAY_CURVES:
        raise make_unknown_name_error("learning rate decay", decay, _DECAY_CURVES)
    warmup_steps = round(warmup * length)

    def get_learning_rate(step: ArrayLike) -> Array:
        step = jnp.asarray(step)
        decayed = _DECAY_CURVES[decay]((step - warmup_steps) / max(length - warmup_steps, 1))
        factor = jnp.where(step < warmup_steps, (step + 1) / (warmup_steps + 1), decayed)
        return learning_rate * factor

    return get_learning_rate


def build_optimiser(
    schedule_length: int,
    name: str,
    learning_rate: float,
    warmup: float,
    decay: str,
    momentum: float,
    weight_decay: float,
    layer_decay: float = 1.0,
    frozen: int = 0,
    *,
    backbone_name: str,
) -> optax.GradientTransformation:
    """Returns the optimiser of a config's `optimiser` section, whose keys are the arguments.

    Weight decay applies to kernels only, not to biases or normalisation scales.

    Args:
        schedule_length: The number of steps after which the schedule restarts.
        name: "sgd" (with Nesterov momentum), "adamw" or "muon". Muon orthogonalises the updates
            of convolution kernels, and uses Adam for the other parameters.
        layer_decay: Each layer's learning rate is this multiple of the next layer's.
        frozen: The number of leading backbone layers that are not updated.
        backbone_name: Determines which layer each parameter belongs to.
    """
    schedule = build_schedule(schedule_length, learning_rate, warmup, decay)

    def get_learning_rate(step: ArrayLike) -> ArrayLike:
        return schedule(jnp.asarray(step) % schedule_length)

    constructors = {
        "sgd": lambda: optax.chain(
            optax.add_decayed_weights(weight_decay, _get_kernel_mask),
            optax.sgd(get_learning_rate, momentum, nesterov=True),
        ),
        "adamw": lambda: optax.adamw(
            get_learning_rate, momentum, weight_decay=weight_decay, mask=_get_kernel_mask
        ),
        "muon": lambda: optax.contrib.muon(
            get_learning_rate,
            beta=momentum,
            weight_decay=weight_decay,
            muon_weight_dimension_numbers=_get_muon_dimensions,
            consistent_rms=0.2,
        ),
    }
    if name not in constructors:
        raise make_unknown_name_error("optimiser", name, constructors)
    optimiser = constructors[name]()
    if (layer_decay, frozen) == (1, 0):
        return optimiser
    update_fn = functools.partial(
        _update_by_layer,
        optimiser=optimiser,
        backbone_name=backbone_name,
        layer_decay=layer_decay,
        frozen_layer_count=frozen,
    )
    return optax.GradientTransformation(optimiser.init, update_fn)


def _get_kernel_mask(params: optax.Params) -> optax.Params:
    return jax.tree.map(lambda x: x.ndim > 1, params)


def _get_muon_dimensions(params: optax.Params) -> optax.Params:
    """Treats each convolution kernel as a matrix. `None` leaves a parameter to Adam."""
    as_matrix = optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)
    return jax.tree.map(lambda x: as_matrix if x.ndim == 4 else None, params)


def _update_by_layer(
    grads: Params,
    state: optax.OptState,
    params: optax.Params | None = None,
    *,
    optimiser: optax.GradientTransformation,
    backbone_name: str,
    layer_decay: float,
    frozen_layer_count: int,
) -> tuple[optax.Updates, optax.OptState]:
    """Scales each layer's update. A frozen layer's gradient is unused, so XLA omits it."""
    layer_indices = get_layer_indices(backbone_name, grads)
    last_index = max(jax.tree.leaves(layer_indices))

    def scale_layers(tree: optax.Updates, factor: float) -> optax.Updates:
        def scale_array(x: Array, layer_index: int) -> Array:
            is_frozen = layer_index < min(frozen_layer_count, last_index)
            return jnp.zeros_like(x) if is_frozen else x * factor ** (last_index - layer_index)

        return jax.tree.map(scale_array, tree, layer_indices)

    updates, state = optimiser.update(scale_layers(grads, 1), state, params)
    return scale_layers(updates, layer_decay), state
