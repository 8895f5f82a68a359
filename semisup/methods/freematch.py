"""FreeMatch (Wang et al., 2023).

The state holds three EMAs over the weak views: "confidence" (a scalar), "predicted" (the class
probabilities, `[C]`) and "picked" (the histogram of the most probable class, `[C]`).
"""

import math
from typing import Annotated

import chex
import jax
import jax.numpy as jnp
from jax import Array

from semisup.collectives import global_mean
from semisup.methods.components.pseudo_labels import (
    PseudoLabels,
    l1_normalise,
    sharpen_probabilities,
    update_ema,
)
from semisup.methods.components.weak_to_strong import (
    TrainingPass,
    WeakPredictions,
    build_default_loss,
    build_weak_to_strong_method,
)
from semisup.methods.interface import Batch, Context, Loss, Method, Task
from semisup.methods.losses import add_terms
from semisup.methods.options import Minimum


def _divide_by_histogram(mean_probabilities: Array, histogram: Array) -> Array:
    """Returns the normalised ratio `[C]`, which is 0 for a class that is absent in `histogram`."""
    return l1_normalise(
        jnp.where(histogram > 0, mean_probabilities / jnp.where(histogram > 0, histogram, 1), 0)
    )


def compute_fairness_loss(
    strong_logits: Array, mask: Array, weak_probabilities: Array, weak_histogram: Array
) -> Array:
    """Returns the self-adaptive fairness term over the global batch; 0 if no row is accepted.

    It is the negated cross-entropy between the weak and the strong views' mean probabilities, each
    divided by its histogram of most probable classes and normalised.

    Args:
        strong_logits: `[N, C]`.
        mask: The accepted rows, `[N]`.
        weak_probabilities: The EMA of the weak views' probabilities, `[C]`.
        weak_histogram: The EMA of the weak views' one-hot predictions, `[C]`.
    """
    chex.assert_rank([strong_logits, mask], [2, 1])
    chex.assert_equal_shape_prefix([strong_logits, mask], 1)
    chex.assert_shape([weak_probabilities, weak_histogram], strong_logits.shape[1:])
    probabilities, mask = jax.nn.softmax(strong_logits), mask[:, None]
    strong = _divide_by_histogram(
        global_mean(probabilities * mask),
        global_mean(sharpen_probabilities(probabilities, 0) * mask),
    )
    weak = _divide_by_histogram(weak_probabilities, weak_histogram)
    return jnp.where(strong.any(), (weak * jnp.log(strong + 1e-12)).sum(), 0)


def _init_state(task: Task) -> dict[str, Array]:
    uniform = jnp.full(task.classes, 1 / task.classes, jnp.float32)
    return {"confidence": uniform[0], "predicted": uniform, "picked": uniform}


def _assign_pseudo_labels(
    predictions: WeakPredictions, batch: Batch, context: Context
) -> tuple[PseudoLabels, dict[str, Array]]:
    probabilities = predictions.unlabelled
    confidence, one_hot = probabilities.max(-1), sharpen_probabilities(probabilities, 0)
    values = {"confidence": confidence, "predicted": probabilities, "picked": one_hot}
    state = {name: update_ema(context.state[name], rows, context) for name, rows in values.items()}
    thresholds = state["confidence"] * state["predicted"] / state["predicted"].max()
    return PseudoLabels(one_hot, confidence >= thresholds[probabilities.argmax(-1)]), state


def freematch(
    weight: float = 1.0,
    fairness: Annotated[float, Minimum(-math.inf)] = 0.001,
    teacher: str = "student",
) -> Method:
    """FixMatch with per-class thresholds that follow the model's own confidence.

    Args:
        weight: Multiplies the unlabelled loss.
        fairness: Multiplies the published fairness term, which pushes the strong and weak class
            distributions apart. A negative value pulls them together.
        teacher: "student", "ema" or "joint"; see `build_weak_to_strong_method`.
    """

    def compute_loss(
        outputs: TrainingPass, batch: Batch, pseudo_labels: PseudoLabels, context: Context
    ) -> Loss:
        state = context.state
        term = compute_fairness_loss(
            outputs.strong.logits, pseudo_labels.weights, state["predicted"], state["picked"]
        )
        loss = build_default_loss(weight)(outputs, batch, pseudo_labels, context)
        return add_terms(loss, fairness=fairness * term)

    method = build_weak_to_strong_method(_assign_pseudo_labels, compute_loss, teacher)
    return method._replace(init=_init_state)
