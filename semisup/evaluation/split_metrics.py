"""Classification and verification metrics of a model on labelled examples."""

from typing import Any

import numpy as np

from semisup.data.dataset import Dataset
from semisup.errors import UserError
from semisup.inference.dataset_outputs import SplitOutputs, compute_split_outputs
from semisup.inference.model import Model
from semisup.metrics.all_pairs import compute_all_pairs_metrics, has_genuine_and_impostor_pairs
from semisup.metrics.classification import compute_classification_metrics

_VERIFICATION_KEYS = ("auc", "auc_interval", "people", "genuine_pairs", "impostor_pairs")


def compute_split_metrics(outputs: SplitOutputs) -> dict[str, Any]:
    """Returns the metrics of non-empty `outputs`, without running the network.

    A model with a cosine head gets the verification metrics of all pairs, and classification
    metrics only if it has every class. For any other model, an unknown class raises `UserError`.
    """
    metrics: dict[str, Any] = {"count": len(outputs.ids)}
    if outputs.embeddings is not None and has_genuine_and_impostor_pairs(outputs.identities):
        pair_metrics = compute_all_pairs_metrics(outputs.embeddings, outputs.identities)
        metrics |= {key: pair_metrics[key] for key in _VERIFICATION_KEYS}
    if outputs.predictions is not None:
        labels, predictions = outputs.labels, outputs.predictions
        return compute_classification_metrics(labels, predictions, outputs.classes) | metrics
    if outputs.embeddings is None:
        raise UserError(
            f"The data has classes that the run lacks: {outputs.unknown_classes[:5]}. "
            f"Classes are matched by name, and the run's are {list(outputs.classes[:10])}."
        )
    return metrics


def evaluate_examples(model: Model, dataset: Dataset, ids: np.ndarray) -> dict[str, Any]:
    """Runs `model` on the labelled examples `ids`, and returns `compute_split_metrics`."""
    return compute_split_metrics(compute_split_outputs(model, dataset, ids))
