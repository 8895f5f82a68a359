"""MentorNet (Jiang et al., 2018), with its predefined curriculum."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from semisup.collectives import all_rows
from semisup.methods.components.noise_rate import add_noise_rate, compute_drop_rate
from semisup.methods.interface import (
    Batch,
    Context,
    Loss,
    Method,
    Network,
    Requirements,
    Task,
    Traits,
)
from semisup.methods.losses import compute_label_metrics, compute_per_example_loss

# The checkpoint key of the loss threshold, an EMA of a quantile of the losses.
_THRESHOLD_KEY = "bar"


def compute_curriculum_weights(
    losses: Array, threshold: Array, percent: Array, uniforms: Array
) -> Array:
    """Returns each row's weight in the loss, `[N]`.

    Up to 18% of the run, every weight is 1. Then it is 1 up to `threshold` and 0 above. From 90%,
    it falls linearly from 1 at `threshold` to 0 at `threshold + 1`. Example dropout then zeroes
    half of the weights before 17% of the run, and 5% of them from then on.

    Args:
        losses: Per-example losses `[N]`.
        threshold: The loss threshold, a scalar.
        percent: The completed whole percent of the run, a scalar.
        uniforms: Random uniforms for the example dropout, `[N]`.
    """
    chex.assert_rank([losses, threshold, percent], [1, 0, 0])
    chex.assert_equal_shape([losses, uniforms])
    weights = jnp.select(
        [percent <= 18, percent < 90],
        [1.0, losses <= threshold],
        jnp.clip(1 - losses + threshold, 0, 1),
    )
    return weights * (uniforms >= jnp.where(percent < 17, 0.5, 0.05))


def _init_state(task: Task) -> dict[str, Array]:
    return {_THRESHOLD_KEY: jnp.float32(0)}


def mentornet(noise_rate: float | None = None, surplus: float = 0.0) -> Method:
    """Weights each row by comparing its loss with a moving quantile of the losses.

    See `compute_curriculum_weights` for the curriculum, and `groupnet` for the options.
    """

    def compute_loss(network: Network, batch: Batch, targets: None, context: Context) -> Loss:
        labelled = batch.labelled
        output = network(labelled.views["image"])
        losses = compute_per_example_loss(output.logits, labelled)
        detached_losses = jax.lax.stop_gradient(losses)
        quantile = jnp.quantile(all_rows(detached_losses), 1 - compute_drop_rate(context, surplus))
        threshold = (context.state[_THRESHOLD_KEY] + quantile) / 2
        percent = jnp.floor(100 * context.ramp(1))
        uniforms = jax.vmap(jax.random.uniform)(context.row_keys(0, labelled.batch_size))
        weights = compute_curriculum_weights(detached_losses, threshold, percent, uniforms)
        metrics = compute_label_metrics(output.logits, labelled) | {"kept": weights.mean()}
        terms = {"labelled": labelled.mean(weights * losses)}
        return Loss(terms, output.batch_stats, metrics, context.state | {_THRESHOLD_KEY: threshold})

    method = Method(
        compute_loss,
        init=_init_state,
        requirements=Requirements(allows_class_sampling=True),
        traits=Traits(filters_labels=True),
    )
    return add_noise_rate(method, noise_rate)
