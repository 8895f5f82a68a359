import jax
import numpy as np

from semisup.collectives import AXIS
from semisup.models.layers import BatchNorm, ForwardMode


def test_batch_norm_uses_global_batch_and_ignores_padding():
    x = np.random.default_rng(0).normal(3, 2, (2, 4, 5, 5, 3)).astype(np.float32)
    mask = np.array([[True, True, True, False], [True, False, False, False]])
    x[~mask] = 1000

    def apply_to_shard(x, mask):
        variables = BatchNorm().init(jax.random.key(0), x, ForwardMode())
        mode = ForwardMode(training=True, mask=mask)
        return BatchNorm().apply(variables, x, mode, mutable=["batch_stats"])

    y, updates = jax.device_get(jax.jit(jax.vmap(apply_to_shard, axis_name=AXIS))(x, mask))
    mean, variance = x[mask].mean((0, 1, 2)), x[mask].var((0, 1, 2))
    np.testing.assert_allclose(y[mask], (x[mask] - mean) / np.sqrt(variance), atol=1e-4)
    np.testing.assert_allclose(updates["batch_stats"]["mean"][1], 0.1 * mean, rtol=1e-5)
    np.testing.assert_allclose(updates["batch_stats"]["variance"][1], 0.9 + 0.1 * variance, 1e-5)
