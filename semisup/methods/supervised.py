"""Training on the labels alone: the baseline for every other method."""

from semisup.methods.interface import Batch, Context, Loss, Method, Network, Requirements
from semisup.methods.losses import labelled_loss


def _compute_loss(network: Network, batch: Batch, targets: None, context: Context) -> Loss:
    return labelled_loss(network(batch.labelled.views["image"]), batch.labelled)


def supervised() -> Method:
    """Minimises the cross-entropy of the labelled batch."""
    return Method(_compute_loss, requirements=Requirements(allows_class_sampling=True))
