"""Pseudo-label (Lee, 2013)."""

import jax

from semisup.methods.components.pseudo_labels import PseudoLabels, sharpen_probabilities
from semisup.methods.interface import Batch, Context, Loss, Method, Network
from semisup.methods.losses import add_metrics, add_terms, labelled_loss, soft_cross_entropy


def pseudo_label(threshold: float = 0.95, weight: float = 1.0, ramp: float = 0.4) -> Method:
    """Trains a weak view on its own confident prediction.

    Args:
        threshold: The minimum confidence of an accepted pseudo-label.
        weight: Multiplies the unlabelled loss.
        ramp: The fraction of the run over which `weight` rises from 0.
    """

    def compute_loss(network: Network, batch: Batch, _: None, context: Context) -> Loss:
        loss = labelled_loss(network(batch.labelled.views["image"]), batch.labelled)
        logits = network(batch.unlabelled.views["weak"]).logits
        probabilities = jax.nn.softmax(jax.lax.stop_gradient(logits))
        pseudo_labels = PseudoLabels(
            sharpen_probabilities(probabilities, 0), probabilities.max(-1) >= threshold
        )
        term = soft_cross_entropy(logits, pseudo_labels.weighted, batch.unlabelled)
        loss = add_metrics(loss, **pseudo_labels.metrics)
        return add_terms(loss, unlabelled=weight * context.ramp(ramp) * term)

    return Method(compute_loss, unlabelled_views={"weak": "weak"})
