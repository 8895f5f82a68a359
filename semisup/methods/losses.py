"""Loss terms, metrics and forward passes that several methods use.

A loss is a scalar over this device's rows. The step averages losses and gradients over devices.
"""

import itertools

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from semisup.collectives import AXIS
from semisup.methods.interface import Examples, Loss, Network, Output


def forward(network: Network, *views: tuple[Examples, str]) -> list[Output]:
    """Runs several views through one forward pass, so that they share BatchNorm statistics.

    Args:
        network: The network to run.
        *views: Pairs of examples and the name of one of their views.

    Returns:
        One `Output` per pair. All have the same `batch_stats`.
    """
    inputs = jnp.concatenate([examples.views[name] for examples, name in views])
    output = network(inputs, jnp.concatenate([examples.mask for examples, _ in views]))
    offsets = itertools.accumulate((len(examples.ids) for examples, _ in views), initial=0)
    return [
        Output(
            output.logits[start:end],
            output.features[start:end],
            {name: head[start:end] for name, head in output.heads.items()},
            output.batch_stats,
        )
        for start, end in itertools.pairwise(offsets)
    ]


def get_labels(examples: Examples) -> Array:
    """Returns the class indices `[N]` of labelled `examples`."""
    assert examples.labels is not None, "examples must be labelled; examples.labels is None."
    return examples.labels


def assert_logits_match_labels(logits: Array, labels: Array) -> None:
    """Asserts that `logits` are floats `[N, C]` and `labels` are integers `[N]`."""
    chex.assert_rank([logits, labels], [2, 1])
    chex.assert_type([logits, labels], [float, int])
    chex.assert_equal_shape_prefix([logits, labels], 1)


def _assert_logits_match_targets(logits: Array, targets: Array, examples: Examples) -> None:
    chex.assert_type(logits, float)
    chex.assert_shape(logits, (len(examples.mask), None))
    chex.assert_equal_shape([logits, targets])


def compute_per_example_loss(
    logits: Array, examples: Examples, emphasis_mask: Array | None = None
) -> Array:
    """Returns each row's cross-entropy with the head's margin, `[N]`.

    Args:
        logits: `[N, C]`, without the margin.
        examples: N labelled examples.
        emphasis_mask: The rows that get MV-softmax's weighting, `[N]`. By default, all rows with
            an "mv" head and none with another.
    """
    labels = get_labels(examples)
    assert_logits_match_labels(logits, labels)
    if emphasis_mask is not None:
        chex.assert_equal_shape([labels, emphasis_mask])
    return examples.margin.compute_per_example_loss(logits, labels, emphasis_mask)


def get_correct_mask(logits: Array, examples: Examples) -> Array:
    """Returns whether each row of `logits` `[N, C]` predicts its example's label, `[N]`."""
    labels = get_labels(examples)
    assert_logits_match_labels(logits, labels)
    return logits.argmax(-1) == labels


def compute_label_metrics(logits: Array, examples: Examples) -> dict[str, Array]:
    """Returns "accuracy" and, for a cosine head, "mean_cosine", which reveals a collapse.

    Args:
        logits: `[N, C]`, without the margin.
        examples: N labelled examples.
    """
    metrics = {"accuracy": examples.mean(get_correct_mask(logits, examples))}
    if (head_config := examples.margin.head_config).is_cosine:
        metrics["mean_cosine"] = examples.mean(logits.mean(-1)) / head_config.scale
    return metrics


def labelled_loss(output: Output, examples: Examples) -> Loss:
    """Returns a `Loss` whose one term, "labelled", is the mean cross-entropy with the margin.

    Args:
        output: A forward pass of `examples`. Its BatchNorm update is kept.
        examples: N labelled examples.
    """
    mean_loss = examples.mean(compute_per_example_loss(output.logits, examples))
    metrics = compute_label_metrics(output.logits, examples)
    return Loss({"labelled": mean_loss}, output.batch_stats, metrics)


def compute_squared_error(logits: Array, targets: Array, examples: Examples) -> Array:
    """Returns the squared error of `softmax(logits)`, averaged over classes and rows.

    Args:
        logits: `[N, C]`.
        targets: Class distributions `[N, C]`. Their gradient is not stopped.
        examples: The N examples, which provide the mask and the divisor.
    """
    _assert_logits_match_targets(logits, targets, examples)
    return examples.mean(jnp.square(jax.nn.softmax(logits) - targets).mean(-1))


def soft_cross_entropy(logits: Array, targets: Array, examples: Examples) -> Array:
    """Returns the mean cross-entropy of `logits` against `targets`.

    Args:
        logits: `[N, C]`.
        targets: Class distributions `[N, C]`, optionally scaled by row weights. Their gradient is
            not stopped.
        examples: The N examples, which provide the mask and the divisor.
    """
    _assert_logits_match_targets(logits, targets, examples)
    return examples.mean(optax.softmax_cross_entropy(logits, targets))


def compute_masked_mean(values: Array, mask: Array) -> Array:
    """Returns a scalar whose mean over devices is the global mean of `values` where `mask`.

    Args:
        values: `[N]`.
        mask: Booleans `[N]`. If it is false on every device, the result is 0.
    """
    chex.assert_rank(values, 1)
    chex.assert_equal_shape([values, mask])
    row_count = jnp.maximum(jax.lax.psum(mask.sum(), AXIS), 1)
    return jnp.where(mask, values, 0).sum() * jax.lax.axis_size(AXIS) / row_count


def add_terms(loss: Loss, **terms: Array) -> Loss:
    """Returns `loss` with the scalar `terms` added. They replace terms of the same name."""
    return loss._replace(terms={**loss.terms, **terms})


def add_metrics(loss: Loss, **metrics: Array) -> Loss:
    """Returns `loss` with `metrics` added. They replace metrics of the same name."""
    return loss._replace(metrics={**loss.metrics, **metrics})
