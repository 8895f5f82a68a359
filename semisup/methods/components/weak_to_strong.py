"""The common structure of the FixMatch family: a weak view's pseudo-label trains a strong view."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
from jax import Array

from semisup.augment.policies import ViewKind
from semisup.errors import make_unknown_name_error
from semisup.methods.components.pseudo_labels import PseudoLabels
from semisup.methods.interface import (
    Batch,
    Context,
    Loss,
    Method,
    MethodState,
    Network,
    Networks,
    Output,
    Targets,
)
from semisup.methods.losses import (
    add_metrics,
    add_terms,
    forward,
    labelled_loss,
    soft_cross_entropy,
)

_TEACHERS = ("student", "ema", "joint")


class WeakPredictions(NamedTuple):
    """Class probabilities `[N, C]`, with their gradient stopped.

    Attributes:
        unlabelled: For the weak view of the unlabelled rows.
        labelled: For the first view of the labelled rows, if `predict_labelled` is set.
    """

    unlabelled: Array
    labelled: Array | None


class TrainingPass(NamedTuple):
    """The network being trained, and its outputs for each labelled view and the strong view."""

    network: Network
    labelled: list[Output]
    strong: Output


type PseudoLabelFn = Callable[[WeakPredictions, Batch, Context], tuple[PseudoLabels, MethodState]]
"""Returns the pseudo-labels and the next state."""
type PseudoLabelLossFn = Callable[[TrainingPass, Batch, PseudoLabels, Context], Loss]


def build_default_loss(weight: float) -> PseudoLabelLossFn:
    """Returns the loss: cross-entropy on the labels, plus `weight` times that on pseudo-labels."""

    def compute_loss(
        outputs: TrainingPass, batch: Batch, pseudo_labels: PseudoLabels, context: Context
    ) -> Loss:
        term = soft_cross_entropy(outputs.strong.logits, pseudo_labels.weighted, batch.unlabelled)
        loss = labelled_loss(outputs.labelled[0], batch.labelled)
        return add_terms(loss, unlabelled=weight * term)

    return compute_loss


def build_weak_to_strong_method(
    pseudo_label_fn: PseudoLabelFn,
    loss_fn: PseudoLabelLossFn,
    teacher: str,
    *,
    labelled_views: Mapping[str, ViewKind] | None = None,
    predict_labelled: bool = False,
) -> Method:
    """Returns the method that minimises `loss_fn` on the pseudo-labels of `pseudo_label_fn`.

    Args:
        pseudo_label_fn: Converts the weak predictions to pseudo-labels.
        loss_fn: Computes the loss from the training pass.
        teacher: The network that predicts the weak view. "student" and "ema" use a separate
            gradient-free pass, after which rejected strong views are skipped. "joint" sends all
            views through one training pass, as the papers do, at over twice the cost.
        labelled_views: By default, the one view "image".
        predict_labelled: Give `pseudo_label_fn` the predictions for the first labelled view too.
    """
    if teacher not in _TEACHERS:
        raise make_unknown_name_error("teacher", teacher, _TEACHERS)
    views: Mapping[str, ViewKind] = labelled_views or {"image": "labelled"}

    def compute_predictions(weak: Output, labelled: list[Output]) -> WeakPredictions:
        labelled_probabilities = jax.nn.softmax(labelled[0].logits) if predict_labelled else None
        predictions = WeakPredictions(jax.nn.softmax(weak.logits), labelled_probabilities)
        return jax.lax.stop_gradient(predictions)

    def compute_targets(networks: Networks, batch: Batch, context: Context) -> Targets:
        network = networks.teacher if teacher == "ema" else networks.student
        labelled_inputs = [(batch.labelled, next(iter(views)))] if predict_labelled else []
        *labelled, weak = forward(network, *labelled_inputs, (batch.unlabelled, "weak"))
        pseudo_labels, state = pseudo_label_fn(compute_predictions(weak, labelled), batch, context)
        return Targets(pseudo_labels, state, pseudo_labels.weights > 0, pseudo_labels.metrics)

    def compute_loss(
        network: Network, batch: Batch, pseudo_labels: PseudoLabels, context: Context
    ) -> Loss:
        labelled_inputs = [(batch.labelled, view) for view in views]
        *labelled, strong = forward(network, *labelled_inputs, (batch.unlabelled, "strong"))
        return loss_fn(TrainingPass(network, labelled, strong), batch, pseudo_labels, context)

    def compute_joint_loss(network: Network, batch: Batch, _: None, context: Context) -> Loss:
        labelled_inputs = [(batch.labelled, view) for view in views]
        unlabelled_inputs = (batch.unlabelled, "weak"), (batch.unlabelled, "strong")
        *labelled, weak, strong = forward(network, *labelled_inputs, *unlabelled_inputs)
        pseudo_labels, state = pseudo_label_fn(compute_predictions(weak, labelled), batch, context)
        outputs = TrainingPass(network, labelled, strong)
        loss = loss_fn(outputs, batch, pseudo_labels, context._replace(state=state))
        return add_metrics(loss, **pseudo_labels.metrics)._replace(state=state)

    unlabelled_views: Mapping[str, ViewKind] = {"weak": "weak", "strong": "strong"}
    if teacher == "joint":
        return Method(compute_joint_loss, views, unlabelled_views)
    return Method(compute_loss, views, unlabelled_views, compute_targets)
