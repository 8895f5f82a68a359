"""Small inputs for literal-value tests of losses, which need no model and no training step."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from semisup.collectives import AXIS
from semisup.methods.interface import Context, Examples, Output, Task
from semisup.models.heads import Margin

LN2, LN3 = np.log(2), np.log(3)


def floats(values):
    return np.array(values, np.float32)


def booleans(values):
    return np.array(values, bool)


def to_logits(probabilities):
    return np.log(floats(probabilities))


def assert_close(actual, expected, atol=1e-5):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, atol=atol)


def make_task(label_fractions=(0.5, 0.5), **fields):
    defaults = {"prior": None, "example_count": 5, "pool_size": 5, "total_steps": 100, "decay": 0.9}
    return Task(floats(label_fractions), **defaults | fields)


def make_context(step=0, state=None, **task_fields):
    return Context(make_task(**task_fields), jnp.int32(step), jax.random.key(0), state)


def make_examples(row_count, labels=None, mask=None, batch_size=None, margin=None, **views):
    return Examples(
        ids=np.arange(row_count),
        views=views,
        labels=None if labels is None else np.array(labels),
        mask=np.ones(row_count, bool) if mask is None else booleans(mask),
        batch_size=batch_size or row_count,
        margin=margin or Margin(),
    )


def identity_network(inputs, mask=None, **options):
    """A `Network` whose logits and features are its inputs."""
    return Output(inputs, inputs, {}, {})


def map_over_devices(function, in_axes=0):
    """Simulates devices along the leading axis of the positional arguments."""

    def mapped_function(*arrays, **static_arguments):
        bound = functools.partial(function, **static_arguments)
        return jax.vmap(bound, in_axes, axis_name=AXIS)(*arrays)

    return mapped_function
