"""The workloads that both sides run. Needs only NumPy."""

from typing import NamedTuple

import numpy as np

AGENT_COUNT, NOISE_RATE = 4, 0.3


class Case(NamedTuple):
    """FixMatch, or GroupNet if `unlabelled_count` is 0.

    Attributes:
        labelled_count: Labelled images in a batch.
        unlabelled_count: Unlabelled images in a batch.
        step_count: Steps in one timed round.
    """

    network: str
    image_size: int
    class_count: int
    labelled_count: int
    unlabelled_count: int
    step_count: int

    @property
    def batch_size(self) -> int:
        return self.labelled_count + self.unlabelled_count

    def generate_data(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns random images and labels.

        Every pseudo-label is accepted, so the content does not change either side's work.
        """
        count = max(2 * self.class_count, 8 * self.batch_size)
        shape = count, self.image_size, self.image_size, 3
        images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        return images, np.arange(count) % self.class_count


CASES = {
    "fixmatch-wrn": Case("wide_resnet", 48, 7, 64, 448, 128),
    "fixmatch-resnet18": Case("resnet18", 224, 7, 64, 448, 32),
    "groupnet-mobilefacenet": Case("mobilefacenet", 112, 1000, 512, 0, 16),
}


def get_case(name: str, size: str) -> Case:
    """Returns a case at size "full", or at size "small", which shows only that it runs."""
    case = CASES[name]
    if size == "full":
        return case
    image_size = case.image_size if case.network == "mobilefacenet" else 32
    return Case(case.network, image_size, 7, 4, case.unlabelled_count and 8, 4)
