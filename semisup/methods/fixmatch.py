"""FixMatch (Sohn et al., 2020)."""

from semisup.errors import UserError
from semisup.methods.components.distribution_alignment import (
    AlignmentState,
    align_distribution,
    init_alignment_state,
)
from semisup.methods.components.pseudo_labels import (
    PseudoLabels,
    get_confidence_mask,
    sharpen_probabilities,
)
from semisup.methods.components.weak_to_strong import (
    WeakPredictions,
    build_default_loss,
    build_weak_to_strong_method,
)
from semisup.methods.interface import Batch, Context, Method, Requirements


def fixmatch(
    threshold: float = 0.95,
    weight: float = 1.0,
    teacher: str = "student",
    alignment: float = 0.0,
    temperature: float = 0.0,
    min_accepted: float = 0.0,
    max_accepted: float = 1.0,
) -> Method:
    """Trains strong views on the confident predictions for weak views.

    With `teacher="joint"`, the defaults are the paper's.

    Args:
        threshold: The minimum confidence of an accepted pseudo-label.
        weight: Multiplies the unlabelled loss.
        teacher: "student", "ema" or "joint"; see `build_weak_to_strong_method`.
        alignment: The power of distribution alignment towards the class prior. 0 disables it.
        temperature: Sharpens soft pseudo-labels. 0 makes them one-hot.
        min_accepted: The minimum accepted fraction of each batch, most confident first.
        max_accepted: The maximum accepted fraction of each batch.
    """
    if not 0 <= min_accepted <= max_accepted <= 1:
        raise UserError(
            "options.min_accepted and options.max_accepted must be in [0, 1], and the first must "
            f"not exceed the second; got {min_accepted} and {max_accepted}."
        )

    def assign_pseudo_labels(
        predictions: WeakPredictions, batch: Batch, context: Context
    ) -> tuple[PseudoLabels, AlignmentState]:
        aligned, state = align_distribution(
            predictions.unlabelled, context.state, context, alignment
        )
        accepted = get_confidence_mask(aligned.max(-1), threshold, min_accepted, max_accepted)
        return PseudoLabels(sharpen_probabilities(aligned, temperature), accepted), state

    method = build_weak_to_strong_method(assign_pseudo_labels, build_default_loss(weight), teacher)
    return method._replace(
        init=init_alignment_state,
        requirements=Requirements(keep_fraction_range=(min_accepted, max_accepted)),
    )
