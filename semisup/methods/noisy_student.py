"""Noisy Student (Xie et al., 2020), with one network that becomes its own teacher."""

from typing import TypedDict

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array

from semisup.errors import UserError
from semisup.methods.components.distribution_alignment import rescale_probabilities
from semisup.methods.components.pseudo_labels import sharpen_probabilities
from semisup.methods.interface import (
    Batch,
    Context,
    Generations,
    Loss,
    Method,
    Network,
    Networks,
    Requirements,
    Targets,
    Task,
)
from semisup.methods.losses import add_terms, forward, labelled_loss, soft_cross_entropy

_MAX_STATE_BYTES = 10**9


class SoftLabelState(TypedDict):
    """The previous generation's predictions.

    Attributes:
        guesses: The soft labels, `[example_count, C]`. An example that has none has a zero row.
        prior: The class prior that the soft labels were aligned to, `[C]`.
    """

    guesses: Array
    prior: Array


def adjust_logits(logits: Array, label_fractions: np.ndarray, prior: Array) -> Array:
    """Returns `logits` `[N, C]` converted from the class distribution of the pool to the labels'.

    Args:
        logits: From a network that is calibrated for `prior`.
        label_fractions: The class distribution of the labelled batches, `[C]`.
        prior: The class distribution of the pool, `[C]`.
    """
    chex.assert_rank(logits, 2)
    chex.assert_shape([label_fractions, prior], logits.shape[1:])
    return logits + jnp.log((label_fractions + 1e-6) / (prior + 1e-6))


def _init_state(task: Task) -> SoftLabelState:
    if (byte_count := 4 * task.example_count * task.classes) > _MAX_STATE_BYTES:
        raise UserError(
            f"noisy_student needs {byte_count / 1e9:.2g} GB for the soft labels of "
            f"{task.example_count} images and {task.classes} classes; the limit is "
            f"{_MAX_STATE_BYTES / 1e9:g} GB. Use a method that stores none, such as fixmatch."
        )
    soft_labels = jnp.zeros((task.example_count, task.classes))
    return {"guesses": soft_labels, "prior": jnp.asarray(task.label_fractions)}


def _look_up_soft_labels(networks: Networks, batch: Batch, context: Context) -> Targets:
    soft_labels = context.state["guesses"][batch.unlabelled.ids]
    return Targets(soft_labels, keep=soft_labels.any(-1))


def noisy_student(generations: int = 3, weight: float = 2.0, temperature: float = 0.7) -> Method:
    """Trains on the labels, then in each later generation on the previous one's soft labels too.

    A teacher that has completed its learning-rate schedule is more accurate than one in mid-run,
    and costs one pass over the pool instead of one pass per step.

    Args:
        generations: The number of cycles of the learning-rate schedule.
        weight: Multiplies the unlabelled loss.
        temperature: Sharpens the soft labels. 0 makes them one-hot.
    """
    if generations < 2:
        raise UserError(f"options.generations must be at least 2; got {generations}.")

    def update_soft_labels(
        state: SoftLabelState, task: Task, ids: Array, probabilities: Array
    ) -> SoftLabelState:
        # One EM step (Saerens et al., 2002) recovers most of a prior shift. Further steps diverge.
        prior = probabilities.mean(0) if task.prior is None else jnp.asarray(task.prior)
        # A class without labels must not be scaled up.
        prior = jnp.where(task.label_fractions > 0, prior, 0)
        aligned = rescale_probabilities(probabilities, prior, state["prior"])
        soft_labels = sharpen_probabilities(aligned, temperature)
        return {"guesses": _init_state(task)["guesses"].at[ids].set(soft_labels), "prior": prior}

    def compute_loss(network: Network, batch: Batch, soft_labels: Array, context: Context) -> Loss:
        labelled, strong = forward(network, (batch.labelled, "image"), (batch.unlabelled, "strong"))
        logits = adjust_logits(
            labelled.logits, context.task.label_fractions, context.state["prior"]
        )
        loss = labelled_loss(labelled._replace(logits=logits), batch.labelled)
        term = soft_cross_entropy(strong.logits, soft_labels, batch.unlabelled)
        return add_terms(loss, unlabelled=weight * term)

    return Method(
        compute_loss,
        unlabelled_views={"strong": "strong"},
        targets=_look_up_soft_labels,
        init=_init_state,
        requirements=Requirements(keep_all_or_none=True),
        generations=Generations(generations, update_soft_labels),
    )
