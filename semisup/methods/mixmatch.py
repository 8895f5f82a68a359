"""MixMatch (Berthelot et al., 2019)."""

import jax
import jax.numpy as jnp

from semisup.methods.components.mixup import MixedBatch, apply_mixup, check_alpha, split_by_view
from semisup.methods.components.pseudo_labels import PseudoLabels, sharpen_probabilities
from semisup.methods.interface import Batch, Context, Loss, Method, Network, Networks, Targets
from semisup.methods.losses import compute_squared_error, get_labels, soft_cross_entropy

_VIEWS = ("first", "second")


def mixmatch(
    weight: float = 100.0, ramp: float = 0.4, temperature: float = 0.5, alpha: float = 0.5
) -> Method:
    """Averages pseudo-labels over two weak views, then trains on mixups of all images.

    Args:
        weight: Multiplies the unlabelled loss.
        ramp: The fraction of the run over which `weight` rises from 0.
        temperature: Sharpens the pseudo-labels. 0 makes them one-hot.
        alpha: The mixup coefficient is sampled from Beta(alpha, alpha).
    """
    check_alpha(alpha)

    def compute_targets(networks: Networks, batch: Batch, context: Context) -> Targets:
        logits = [networks.student(batch.unlabelled.views[view]).logits for view in _VIEWS]
        probabilities = jax.nn.softmax(jnp.stack(logits)).mean(0)
        pseudo_labels = sharpen_probabilities(probabilities, temperature)
        metrics = PseudoLabels(pseudo_labels, batch.unlabelled.mask).metrics
        return Targets(apply_mixup(batch, _VIEWS, pseudo_labels, alpha, context), metrics=metrics)

    def compute_loss(network: Network, batch: Batch, mixed: MixedBatch, context: Context) -> Loss:
        output = network(mixed.inputs)
        (logits, targets), *unlabelled_pairs = split_by_view(output.logits, mixed.targets, batch)
        # A row's own coefficient is at least 0.5, so the head's margin applies to its own label.
        logits = batch.labelled.margin.apply(logits, get_labels(batch.labelled))
        view_losses = [compute_squared_error(*pair, batch.unlabelled) for pair in unlabelled_pairs]
        mixed_loss = jnp.stack(view_losses).mean()
        terms = {
            "labelled": soft_cross_entropy(logits, targets, batch.labelled),
            "unlabelled": weight * context.ramp(ramp) * mixed_loss,
        }
        return Loss(terms, output.batch_stats)

    return Method(
        compute_loss, unlabelled_views=dict.fromkeys(_VIEWS, "weak"), targets=compute_targets
    )
