"""CTAugment (Berthelot et al., 2020): learns which magnitudes preserve an image's class.

Each magnitude of each operation is divided into bins. A bin's rate is the moving average of the
probability that the model assigns to the true class of labelled images augmented in that bin.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from semisup.augment import ops
from semisup.augment.operation_sets import uniform_to_index
from semisup.augment.policies import Policy

_MAX_BIN_COUNT = 17
_LEARNED_MAGNITUDE_COUNT = 2
_RATE_DECAY = 0.99
_RATE_THRESHOLD = 0.8
_DEFAULT_BIN_COUNTS = (_MAX_BIN_COUNT, 0)
_BIN_COUNT_OVERRIDES = {
    "identity": (0, 0),
    "posterize": (8, 0),
    "rescale": (_MAX_BIN_COUNT, len(ops.RESAMPLING_FILTERS)),
}


def _get_bin_counts(policy: Policy) -> np.ndarray:
    """Returns the bin counts, `[operations, magnitudes]`. A magnitude with 0 is not learned."""
    names = policy.operation_names
    return np.array([_BIN_COUNT_OVERRIDES.get(n, _DEFAULT_BIN_COUNTS) for n in names], np.int32)


def init_rates(policy: Policy) -> np.ndarray:
    """Returns the initial rates, `[operations, magnitudes, bins]`."""
    shape = len(policy.operation_names), _LEARNED_MAGNITUDE_COUNT, _MAX_BIN_COUNT
    return np.ones(shape, np.float32)


def update_rates(policy: Policy, rates: Array, uniforms: Array, match_scores: Array) -> Array:
    """Returns `rates` after one moving-average update per layer of each probe, in row order.

    Args:
        policy: The policy that produced the probe views.
        rates: `[operations, magnitudes, bins]`.
        uniforms: The random uniforms of the probe views, `[N, policy.uniform_count]`.
        match_scores: The probability of each probe's true class, `[N]`.
    """
    layer_uniforms = policy.get_layer_uniforms(uniforms)
    operation_indices = uniform_to_index(layer_uniforms[..., 0], len(policy.operation_names))
    bin_counts = jnp.asarray(_get_bin_counts(policy))[operation_indices]
    magnitudes = layer_uniforms[..., 1 : 1 + _LEARNED_MAGNITUDE_COUNT]
    bin_indices = (magnitudes * bin_counts).astype(jnp.int32)

    def update_layer(rates: Array, layer: tuple[Array, ...]) -> tuple[Array, None]:
        operation_index, bin_indices, bin_counts, match_score = layer
        index = operation_index, jnp.arange(_LEARNED_MAGNITUDE_COUNT), bin_indices
        increment = (bin_counts > 0) * (1 - _RATE_DECAY) * (match_score - rates[index])
        return rates.at[index].add(increment), None

    per_layer = (
        array.reshape(operation_indices.size, *array.shape[2:])
        for array in (operation_indices, bin_indices, bin_counts)
    )
    return lax.scan(update_layer, rates, (*per_layer, match_scores.repeat(policy.layers)))[0]


def sample_magnitudes(policy: Policy, rates: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Returns a copy of `uniforms` whose magnitudes follow the learned distribution.

    A bin is sampled in proportion to its rate, unless that is below `_RATE_THRESHOLD` times the
    highest rate of the same magnitude.

    Args:
        policy: The policy that will consume the result.
        rates: `[operations, magnitudes, bins]`.
        uniforms: `[N, policy.uniform_count]`, in [0, 1).
    """
    bin_counts = np.maximum(_get_bin_counts(policy), 1)
    weights = np.where(np.arange(_MAX_BIN_COUNT) < bin_counts[..., None], rates + 0.01, 0)
    is_eligible = weights >= _RATE_THRESHOLD * weights.max(-1, keepdims=True)
    weights = np.where(is_eligible, weights, 0).astype(float)
    probabilities = weights / weights.sum(-1, keepdims=True)

    uniforms = uniforms.copy()
    layer_uniforms = policy.get_layer_uniforms(uniforms)
    operation_count = len(bin_counts)
    operation_indices = (layer_uniforms[..., 0] * operation_count).astype(int)
    operation_indices = np.minimum(operation_indices, operation_count - 1)
    magnitudes = layer_uniforms[..., 1 : 1 + _LEARNED_MAGNITUDE_COUNT]
    # Inverse transform sampling: each bin adds the fraction of its mass that is below the uniform.
    bin_starts = (probabilities.cumsum(-1) - probabilities)[operation_indices]
    excess = (magnitudes[..., None] - bin_starts).clip(0)
    bin_masses = np.maximum(probabilities[operation_indices], 1e-30)
    fractions = (excess > 0) * np.minimum(excess / bin_masses, 1)
    magnitudes[...] = np.minimum(fractions.sum(-1) / bin_counts[operation_indices], 1 - 1e-6)
    return uniforms
