"""Virtual adversarial training (Miyato et al., 2018)."""

import functools
from collections.abc import Callable

import chex
import jax
import optax
from jax import Array

from semisup.methods.interface import Batch, Context, Examples, Loss, Method, Network, Requirements
from semisup.methods.losses import add_terms, labelled_loss, soft_cross_entropy


def compute_kl_divergence(logits: Array, targets: Array, examples: Examples) -> Array:
    """Returns the mean of KL(`targets` ‖ softmax(`logits`)).

    Args:
        logits: `[N, C]`.
        targets: Class distributions `[N, C]`. Their gradient is not stopped.
        examples: The N examples, which provide the mask and the divisor.
    """
    chex.assert_shape(logits, (len(examples.mask), None))
    chex.assert_equal_shape([logits, targets])
    return examples.mean(optax.kl_divergence(jax.nn.log_softmax(logits), targets))


def compute_adversarial_perturbation(
    divergence_fn: Callable[[Array], Array], noise: Array, epsilon: float, xi: float
) -> Array:
    """Returns the perturbation that most increases `divergence_fn`, by one power iteration.

    Args:
        divergence_fn: Maps a perturbation, shaped like `noise`, to a scalar.
        noise: The initial direction, `[N, height, width, channels]`.
        epsilon: The L2 norm of each image's perturbation.
        xi: The L2 norm of the probe at which the gradient is taken.
    """
    chex.assert_rank(noise, 4)
    return epsilon * _normalise_per_image(jax.grad(divergence_fn)(xi * _normalise_per_image(noise)))


def _normalise_per_image(images: Array) -> Array:
    return images / ((images * images).sum((1, 2, 3), keepdims=True) ** 0.5 + 1e-16)


def vat(
    epsilon: float = 6.0,
    weight: float = 0.3,
    entropy: float = 0.06,
    ramp: float = 0.4,
    xi: float = 0.01,
) -> Method:
    """Minimises the change in a prediction under an adversarial perturbation of the image.

    Args:
        epsilon: The L2 norm of the perturbation, in units of network input.
        weight: Multiplies the unlabelled loss.
        entropy: Multiplies the entropy of the unlabelled predictions.
        ramp: The fraction of the run over which `weight` rises from 0.
        xi: The L2 norm of the probe that finds the direction. The usual 1e-6 is lost in float32
            rounding.
    """

    def compute_loss(network: Network, batch: Batch, _: None, context: Context) -> Loss:
        unlabelled, images = batch.unlabelled, batch.unlabelled.views["weak"]
        logits = network(images).logits
        probabilities = jax.nn.softmax(logits)
        targets = jax.lax.stop_gradient(probabilities)

        def compute_divergence(perturbation: Array, frozen: bool = False) -> Array:
            perturbed_logits = network(images + perturbation, frozen=frozen).logits
            return compute_kl_divergence(perturbed_logits, targets, unlabelled)

        keys = context.row_keys(0, len(images))
        noise = jax.vmap(lambda key: jax.random.normal(key, images.shape[1:]))(keys)
        perturbation = compute_adversarial_perturbation(
            functools.partial(compute_divergence, frozen=True), noise, epsilon, xi
        )
        return add_terms(
            labelled_loss(network(batch.labelled.views["image"]), batch.labelled),
            unlabelled=weight * context.ramp(ramp) * compute_divergence(perturbation),
            entropy=entropy * soft_cross_entropy(logits, probabilities, unlabelled),
        )

    return Method(
        compute_loss,
        unlabelled_views={"weak": "weak"},
        requirements=Requirements(full_precision=True),
    )
