"""The Π-model (Laine and Aila, 2017) and Mean Teacher (Tarvainen and Valpola, 2017)."""

import jax
from jax import Array

from semisup.errors import UserError
from semisup.methods.interface import Batch, Context, Loss, Method, Network, Networks, Targets
from semisup.methods.losses import add_terms, compute_squared_error, labelled_loss
from semisup.models.layers import Dropout


def pi_model(weight: float = 10.0, ramp: float = 0.4, dropout: float = 0.0) -> Method:
    """Minimises the squared error between the predictions for two weak views of an image.

    Args:
        weight: Multiplies the unlabelled loss.
        ramp: The fraction of the run over which `weight` rises from 0.
        dropout: The dropout rate of the pooled features.
    """
    return _build_consistency_method(weight, ramp, dropout, use_ema=False)


def mean_teacher(weight: float = 50.0, ramp: float = 0.4, dropout: float = 0.0) -> Method:
    """`pi_model`, with the target view predicted by the EMA weights. The options are the same."""
    return _build_consistency_method(weight, ramp, dropout, use_ema=True)


def _build_consistency_method(weight: float, ramp: float, dropout: float, use_ema: bool) -> Method:
    if dropout >= 1:
        raise UserError(f"options.dropout must be less than 1; got {dropout}.")

    def make_dropout(context: Context, purpose: int, inputs: Array) -> Dropout:
        return Dropout(dropout, context.row_keys(purpose, len(inputs)))

    def compute_targets(networks: Networks, batch: Batch, context: Context) -> Targets:
        network = networks.teacher if use_ema else networks.student
        first_view = batch.unlabelled.views["first"]
        logits = network(first_view, dropout=make_dropout(context, 0, first_view)).logits
        return Targets(jax.nn.softmax(logits))

    def compute_loss(network: Network, batch: Batch, targets: Array, context: Context) -> Loss:
        images, second_view = batch.labelled.views["image"], batch.unlabelled.views["second"]
        labelled_output = network(images, dropout=make_dropout(context, 1, images))
        logits = network(second_view, dropout=make_dropout(context, 2, second_view)).logits
        ramped_weight = weight * context.ramp(ramp)
        term = ramped_weight * compute_squared_error(logits, targets, batch.unlabelled)
        return add_terms(labelled_loss(labelled_output, batch.labelled), unlabelled=term)

    return Method(
        compute_loss, unlabelled_views={"first": "weak", "second": "weak"}, targets=compute_targets
    )
