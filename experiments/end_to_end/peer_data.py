"""The peer's input: Pillow's operations in worker processes, which return uint8 pixels."""

import os
import random
from collections.abc import Callable, Iterator

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps

from experiments.end_to_end.cases import Case

WORKER_COUNT = os.cpu_count() or 1
Operation = Callable[[Image.Image, float], Image.Image]


def _build_enhancement(enhancer: type) -> Operation:
    return lambda image, level: enhancer(image).enhance(0.05 + 0.9 * level)


def _build_affine(matrix_index: int) -> Operation:
    def transform(image: Image.Image, level: float) -> Image.Image:
        matrix = [1.0, 0, 0, 0, 1, 0]
        matrix[matrix_index] = (0.6 * level - 0.3) * (image.width if matrix_index % 3 == 2 else 1)
        return image.transform(image.size, Image.Transform.AFFINE, matrix)

    return transform


_ENHANCERS = ImageEnhance.Brightness, ImageEnhance.Color, ImageEnhance.Contrast
_OPERATIONS: list[Operation] = [
    lambda image, level: image,
    lambda image, level: ImageOps.autocontrast(image),
    lambda image, level: ImageOps.equalize(image),
    lambda image, level: ImageOps.posterize(image, 4 + int(4 * level)),
    lambda image, level: ImageOps.solarize(image, int(256 * level)),
    lambda image, level: image.rotate(60 * level - 30),
    *map(_build_enhancement, (*_ENHANCERS, ImageEnhance.Sharpness)),
    *map(_build_affine, (1, 2, 3, 5)),
]


def _make_weak_view(pixels: np.ndarray) -> Image.Image:
    image, max_shift = Image.fromarray(pixels), len(pixels) // 12
    left, top = random.randint(-max_shift, max_shift), random.randint(-max_shift, max_shift)
    image = image.crop((left, top, left + image.width, top + image.height))
    return ImageOps.mirror(image) if random.random() < 0.5 else image


def _make_strong_view(pixels: np.ndarray) -> Image.Image:
    image = _make_weak_view(pixels)
    for operation in random.choices(_OPERATIONS, k=3):
        image = operation(image, random.random())
    left, top, side = (random.randrange(len(pixels) // 2) for _ in range(3))
    image.paste((127,) * 3, (left, top, left + side, top + side))
    return image


class BatchStream(torch.utils.data.IterableDataset):
    """Yields the labels, and the labelled, weak and strong views in one array."""

    def __init__(self, case: Case) -> None:
        self.case, (self.images, self.labels) = case, case.generate_data()

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        while True:
            ids = random.choices(range(len(self.images)), k=self.case.batch_size)
            views = [_make_weak_view(self.images[i]) for i in ids]
            views += [_make_strong_view(self.images[i]) for i in ids[self.case.labelled_count :]]
            yield (
                self.labels[ids[: self.case.labelled_count]],
                np.stack(list(map(np.asarray, views))),
            )


def start_loader(data: BatchStream) -> Iterator[list[torch.Tensor]]:
    options = {"num_workers": WORKER_COUNT, "pin_memory": torch.cuda.is_available()}
    return iter(torch.utils.data.DataLoader(data, None, **options))
