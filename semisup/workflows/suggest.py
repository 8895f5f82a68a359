"""`suggest`: selects the unlabelled images to label next."""

import logging
from typing import NamedTuple

import numpy as np

from semisup.data.dataset import Dataset
from semisup.data.names import TRAIN, VALIDATION
from semisup.errors import UserError
from semisup.fileio.atomic import PathLike, require_new_path
from semisup.inference.completed_run import open_completed_run
from semisup.labelling.active_learning import predict_with_margins, select_examples
from semisup.reporting.suggestion_page import write_suggestion_page

logger = logging.getLogger(__name__)


class Suggestion(NamedTuple):
    """One image to label.

    Attributes:
        guess: The predicted class, or `None` for a validation image, whose label it would bias.
        split: "validation" for a randomly selected image, and otherwise "train".
    """

    path: str
    guess: str | None
    split: str


def suggest(
    run: PathLike,
    count: int = 100,
    *,
    random: float = 0.2,
    seed: int = 0,
    page: PathLike | None = None,
    data: PathLike | Dataset | None = None,
) -> list[Suggestion]:
    """Selects unlabelled training images that are uncertain and diverse (Zhdanov, 2019).

    Args:
        run: The directory of a completed run.
        count: The number of images to select.
        random: The fraction that is selected at random instead, as an unbiased validation split.
        seed: The seed of the random selection and of the clustering.
        page: A new HTML file, which shows the images in the same order.
        data: The run's data, if it has moved or was passed as arrays.

    Returns:
        Up to `count` suggestions: the uncertain images, then the random ones.
    """
    if count < 1:
        raise UserError(f"`count` must be at least 1; got {count}.")
    if not 0 <= random <= 1:
        raise UserError(f"`random` must be in [0, 1]; got {random}.")
    if seed < 0:
        raise UserError(f"`seed` must be at least 0; got {seed}.")
    if page is not None:
        require_new_path(page)
    _, dataset, _, (model, *_) = open_completed_run(run, data)
    uncertain_ids, random_ids = select_examples(model, dataset, count, random, seed)
    ids = np.append(uncertain_ids, random_ids)
    if not len(ids):
        raise UserError("The data has no unlabelled training images left to suggest.")
    if len(ids) < count:
        logger.warning(f"Only {len(ids)} images are left to suggest.")

    predictions, _ = predict_with_margins(model, dataset, ids)
    suggestions = [
        Suggestion(dataset.paths[example_id], model.classes[prediction], TRAIN)
        for example_id, prediction in zip(uncertain_ids, predictions, strict=False)
    ]
    suggestions += [Suggestion(dataset.paths[id_], None, VALIDATION) for id_ in random_ids]
    if page is not None:
        images = list(map(dataset.read_image, ids.tolist()))
        write_suggestion_page(page, suggestions, images, dataset.decoding)
    return suggestions
