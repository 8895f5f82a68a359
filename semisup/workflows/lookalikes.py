"""`lookalikes` (`audit --merges`): finds pairs of classes that may be one identity."""

from typing import NamedTuple

from semisup.data.dataset import Dataset
from semisup.fileio.atomic import PathLike
from semisup.inference.completed_run import open_completed_run
from semisup.labelling.similar_classes import find_similar_classes


class ClassPair(NamedTuple):
    """Two class names, and the cosine of the classes' centroids."""

    first: str
    second: str
    score: float


def lookalikes(run: PathLike, data: PathLike | Dataset | None = None) -> list[ClassPair]:
    """Pairs each class of a completed run with its nearest class.

    Args:
        run: The run directory.
        data: The run's data, if it has moved or was passed as arrays.

    Returns:
        Each pair once, in descending order of score.
    """
    _, dataset, stage, (model, *_) = open_completed_run(run, data)
    read_images = dataset.make_image_reader(model.shape)
    pairs = find_similar_classes(model, read_images, stage.labelled_ids, stage.labels)
    return [
        ClassPair(stage.classes[first], stage.classes[second], cosine)
        for first, second, cosine in pairs
    ]
