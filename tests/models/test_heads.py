import jax
import jax.numpy as jnp
import numpy as np
import pytest

from semisup.models.heads import CosineHead, HeadConfig, Margin
from tests.contract.face_references import apply_margin


@pytest.mark.parametrize(("name", "expected"), [("arc", 5.031916), ("mv", 9.183837)])
def test_margin_loss_matches_literal_value(name, expected):
    logits, labels = 32 * jnp.array([[0.6, 0.3, 0.1]]), jnp.array([0])
    losses = Margin(HeadConfig(name)).compute_per_example_loss(logits, labels)
    assert losses[0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("easy", [True, False])
@pytest.mark.parametrize("name", ["arc", "cos", "mv"])
def test_margin_matches_numpy_over_all_cosines(name, easy):
    rng, head_config = np.random.default_rng(0), HeadConfig(name, easy=easy)
    cosines, labels = rng.uniform(-1, 1, (200, 5)), rng.integers(5, size=200)
    actual = Margin(head_config, 0.9).apply(jnp.array(32 * cosines), jnp.array(labels))
    np.testing.assert_allclose(actual, apply_margin(cosines, labels, head_config, 0.9), atol=2e-3)


def test_margin_gradient_is_finite_at_unit_cosines_and_zero_embedding():
    head_config = HeadConfig("mv", easy=False)
    variables = {"params": {"kernel": jnp.eye(2)[None]}}

    def compute_loss(features):
        logits = 32 * CosineHead(head_config, 2).apply(variables, features)[:, 0]
        return Margin(head_config).compute_per_example_loss(logits, jnp.zeros(3, int)).sum()

    gradient = jax.jit(jax.grad(compute_loss))(jnp.array([[1.0, 0], [-1, 0], [0, 0]]))
    assert np.isfinite(gradient).all()


def test_centred_head_removes_common_direction_of_class_vectors():
    variables = {"params": {"kernel": np.random.default_rng(0).normal(-1, 0.1, (1, 16, 30))}}

    def compute_mean_cosine(centred):
        head = CosineHead(HeadConfig("arc", centred=centred), 30)
        return jax.jit(head.apply)(variables, jnp.ones((1, 16))).mean()

    assert compute_mean_cosine(centred=False) < -0.97
    assert abs(compute_mean_cosine(centred=True)) < 0.05
