"""`evaluate`: computes a run's metrics on one split of a data set."""

import logging
from typing import Any

import numpy as np

from semisup.data.dataset import Dataset
from semisup.data.names import TEST, TRAIN, VALIDATION
from semisup.errors import UserError
from semisup.evaluation.split_metrics import evaluate_examples
from semisup.fileio.atomic import PathLike
from semisup.inference.completed_run import open_run_data
from semisup.inference.model import load_model
from semisup.runs import lineage
from semisup.runs.directory import Run

logger = logging.getLogger(__name__)


def evaluate(
    run: PathLike, data: PathLike | Dataset | None = None, split: str = TEST
) -> dict[str, Any]:
    """Evaluates the model that `load_model` returns on the labelled images of a split.

    Images that the run's weights were trained on, and their near-duplicates, are not scored,
    except in the split "train".

    Args:
        run: The run directory.
        data: A prepared directory, `tfds:NAME` or `from_arrays(...)`. By default, the run's data.
        split: The split's name. On the run's data, "validation" includes the training images that
            the run held out.

    Returns:
        "split", "step" and "count". If the model has every class of the split, the classification
        metrics; with a cosine head, the verification metrics of all pairs.
    """
    stored_run, model = Run.open(run), load_model(run)
    dataset = open_run_data(stored_run, data)
    ids = _select_example_ids(stored_run, dataset, split)
    return {"split": split, "step": model.step, **evaluate_examples(model, dataset, ids)}


def _select_example_ids(run: Run, dataset: Dataset, split: str) -> np.ndarray:
    ids = np.zeros(0, int)
    if (
        split == VALIDATION
        and run.append_added_data(dataset).compute_fingerprint() == run.fingerprint
    ):
        ids = run.read_stage(0).validation_ids
    if not len(ids):
        ids = dataset.require_labelled_ids(split)
    if split == TRAIN:
        if trained_count := lineage.find_leaked_examples(run, dataset, ids, split).sum():
            logger.warning(
                f"The weights were trained on {trained_count} of these {len(ids)} images, so these "
                "are training metrics."
            )
        return ids
    unseen_ids = lineage.exclude_leaked_examples(run, dataset, ids, split)
    if not len(unseen_ids):
        raise UserError(
            f"The weights of {run.directory} were trained on every {split} image. Pass other "
            "images as `data`."
        )
    return unseen_ids
