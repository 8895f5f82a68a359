"""Normalises class and split names, so that different spellings compare equal."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from semisup.errors import UserError
from semisup.fileio.tables import normalise_column_name

TRAIN, VALIDATION, TEST, PRIVATE_TEST = "train", "validation", "test", "private_test"
REMOVED = "removed"
"""The split of a removed class's images. It is never used for training."""
UNLABELLED_NAMES = ("unlabelled", "unlabeled")
"""A directory or TFDS split with one of these names holds unlabelled training images."""
_SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing", "publictest"), TEST),
    "privatetest": PRIVATE_TEST,
}


def parse_split_name(text: str) -> str | None:
    """Returns the canonical split for a directory name or a table cell, or `None`."""
    return _SPLIT_ALIASES.get(normalise_column_name(text))


def normalise_label(label: str) -> str:
    """Returns `label` in Unicode NFC, with whitespace collapsed and "3.0" written as "3"."""
    label = " ".join(unicodedata.normalize("NFC", label).split())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", label)


def get_class_key(label: str) -> str:
    """Returns a key that is equal for all spellings of one class."""
    return normalise_label(label).casefold()


def check_letter_case(labels: Iterable[str], location: str = "The labels") -> None:
    """Raises `UserError` if two of `labels` differ only in case, and so would become one class.

    Args:
        location: The subject of the error message.
    """
    names_by_key: dict[str, str] = {}
    for name in sorted(set(map(normalise_label, labels))):
        if (first_name := names_by_key.setdefault(name.casefold(), name)) != name:
            raise UserError(
                f"{location} '{first_name}' and '{name}' differ only in case, which class names "
                f"ignore. Use one spelling for one class, or rename one, as in '{name}_lower'."
            )


def strip_leading_zeros(name: str) -> str:
    """Returns an all-digit `name` as a spreadsheet saves it: "007" gives "7"."""
    return re.sub(r"^0+(?=\d+$)", "", name)


def restore_leading_zeros(labels: Iterable[str], classes: Iterable[str]) -> dict[str, str]:
    """Returns a map from label to class, for labels that match one only with leading zeros added.

    Raises:
        UserError: A label matches several classes in that way.
    """
    class_keys = set(map(get_class_key, classes))
    keys_by_stripped_key = defaultdict(list)
    for key in sorted(class_keys):
        keys_by_stripped_key[strip_leading_zeros(key)].append(key)
    restored = {}
    for label in labels:
        key = get_class_key(label)
        if key in class_keys or not (candidates := keys_by_stripped_key[key]):
            continue
        if len(candidates) > 1:
            raise UserError(
                f"The label {label} could be the class {candidates[0]} or {candidates[1]}. Format "
                "its column as text, so that the spreadsheet keeps leading zeros."
            )
        restored[label] = candidates[0]
    return restored


def map_class_indices(classes: Sequence[str], target_classes: Sequence[str]) -> np.ndarray:
    """Returns a lookup table `[len(classes) + 1]` of indices into `target_classes`.

    Classes are matched by name, and an unmatched class maps to -1. The last element is also -1,
    so that indexing with the label -1 (unlabelled) gives -1.
    """
    target_indices = {get_class_key(name): index for index, name in enumerate(target_classes)}
    indices = [target_indices.get(get_class_key(name), -1) for name in classes]
    return np.array([*indices, -1], np.int32)


def encode_labels(labels: Iterable[str | None]) -> tuple[tuple[str, ...], list[int]]:
    """Derives the classes from label strings.

    Returns:
        The class names, in natural sort order and in their most frequent spelling, and the class
        index of every label. `None` and blank labels get -1.

    Raises:
        UserError: A single letter occurs in both cases, so it may be one class or two.
    """
    labels = list(labels)
    normalised = {label: normalise_label(label or "") for label in set(labels)}
    spelling_counts = Counter(normalised[label] for label in labels if normalised[label])
    check_letter_case(name for name in spelling_counts if len(name) == 1)
    # The most frequent spelling comes last, so it overwrites the others.
    spellings = sorted(spelling_counts, key=lambda name: (spelling_counts[name], name))
    names = {get_class_key(name): name for name in spellings}
    indices = {key: index for index, key in enumerate(sorted(names, key=_get_natural_sort_key))}
    classes = tuple(names[key] for key in indices)
    return classes, [indices.get(normalised[label].casefold(), -1) for label in labels]


def _get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    tokens = re.split(r"(\d+)", name)
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], name
