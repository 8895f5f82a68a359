"""Infers each image's split and class from the directories in its relative path."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from semisup.data.names import (
    TRAIN,
    UNLABELLED_NAMES,
    check_letter_case,
    get_class_key,
    parse_split_name,
)
from semisup.errors import UserError

# Words that say nothing about a directory's images, as in "train_set" and "val/images".
_GENERIC_WORDS = ("all", "data", "dataset", "image", "images", "img", "imgs", "set", "unknown")
_POOL_WORDS = (*UNLABELLED_NAMES, "inference", "pred", "predict", "prediction", "predictions")


class ImageLocation(NamedTuple):
    """What an image's directories say about it. `None` means that they say nothing."""

    split: str | None
    label: str | None


def locate_images(paths: Collection[str], root_name: str = "") -> dict[str, ImageLocation]:
    """Returns the split directory and the class directory of each of the relative `paths`.

    Args:
        root_name: The name of the directory that `paths` are relative to.

    Raises:
        UserError: The top level has both split directories and other directories.
    """
    directories = {path.rpartition("/")[0] for path in paths}
    components = _strip_wrappers(
        {name: name.split("/") if name else [] for name in directories}, root_name
    )
    splits = _find_split_directories(components.values())
    groups: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for directory, names in components.items():
        top_name = names[0] if names and names[0] in splits else ""
        groups[top_name][directory] = names[bool(top_name) :]
    locations = {}
    class_keys: set[str] = set()
    # Training directories come first, because a held-out split's only directory may be a class.
    for top_name in sorted(groups, key=lambda name: splits.get(name) != TRAIN):
        split, group = splits.get(top_name), groups[top_name]
        for directory, names in _strip_wrappers(group, top_name, class_keys).items():
            is_pool = top_name in splits and split is None
            is_labelled = names and not is_pool and names[0].casefold() not in UNLABELLED_NAMES
            locations[directory] = ImageLocation(split, names[0] if is_labelled else None)
            if is_labelled and split == TRAIN:
                class_keys.add(get_class_key(names[0]))
    return {path: locations[path.rpartition("/")[0]] for path in paths}


def label_by_directories(
    paths: Collection[str], root_name: str = ""
) -> dict[str, tuple[str | None, str]]:
    """Returns the label and the split of each of `paths`, whose directories are the classes.

    Raises:
        UserError: The directories are ambiguous.
    """
    locations = locate_images(paths, root_name)
    check_sibling_directories(locations)
    _check_held_out_classes(locations)
    return {path: (label, split or TRAIN) for path, (split, label) in locations.items()}


def check_sibling_directories(locations: Mapping[str, ImageLocation]) -> None:
    """Raises `UserError` if two class directories of one split differ only in case."""
    for labels in _group_labels_by_split(locations).values():
        check_letter_case(labels, "The directories")


def infer_split(name: str) -> str | None:
    """Returns the split in a name such as "seg_train" or "TestLabels", if it has exactly one."""
    splits = set(filter(None, map(parse_split_name, _split_words(name))))
    return parse_split_name(name) or (splits.pop() if len(splits) == 1 else None)


def _split_words(name: str) -> list[str]:
    name = re.sub(r"(?<=[a-z])(?=[A-Z]|set\b)", " ", name)
    return re.findall(r"[^\W\d_]+", name.casefold())


def _get_affix(name: str) -> tuple[str, ...]:
    """Returns the words of `name` that do not describe its role: ("seg",) for "seg_train_set"."""
    if parse_split_name(name):
        return ()
    role_words = (*_GENERIC_WORDS, *_POOL_WORDS)
    return tuple(
        word for word in _split_words(name) if word not in role_words and not parse_split_name(word)
    )


def _strip_wrappers(
    components: dict[str, list[str]], parent_name: str, class_keys: Collection[str] = ()
) -> dict[str, list[str]]:
    """Returns `components` without the leading directories that hold every image and are no class.

    Such a directory repeats `parent_name`, has a generic name, or contains the split directories.
    """
    while all(components.values()) and len({names[0] for names in components.values()}) == 1:
        name = next(iter(components.values()))[0]
        stripped = {directory: names[1:] for directory, names in components.items()}
        child_splits = {infer_split(names[0]) for names in stripped.values() if names}
        is_wrapper = (
            name.casefold() in _GENERIC_WORDS
            or (name == parent_name and (child_splits or infer_split(name)))
            or (TRAIN in child_splits and len(child_splits) > 1 and None not in child_splits)
        )
        if not is_wrapper or get_class_key(name) in class_keys:
            break
        components, parent_name = stripped, name
    return components


def _find_split_directories(components: Collection[list[str]]) -> dict[str, str | None]:
    """Returns the split of each top-level directory, or `None` for a pool of unlabelled images.

    The result is empty if those directories are classes.
    """
    top_names = {names[0] for names in components if names}
    parent_names = {names[0] for names in components if len(names) > 1}
    splits: dict[str, str | None] = {
        name: split for name in top_names if (split := parse_split_name(name))
    }
    # "bullet_train" and "test_tube" are classes. The affix of split directories is the same.
    candidates: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in top_names:
        if split := infer_split(name):
            candidates[_get_affix(name)][name] = split
    affixes: set[tuple[str, ...]] = {()} if splits else set()
    for affix, matching in candidates.items():
        train_names = {name for name, split in matching.items() if split == TRAIN}
        has_other_splits = len(train_names) < len(matching)
        if train_names and (has_other_splits or (not affix and train_names & parent_names)):
            splits |= matching
            affixes.add(affix)
    pool_names = {
        name
        for name in top_names - set(splits)
        if name.casefold() in UNLABELLED_NAMES
        or (_get_affix(name) in affixes and not set(_POOL_WORDS).isdisjoint(_split_words(name)))
    }
    other_names = sorted(top_names - set(splits) - pool_names)
    if not other_names:
        return splits | dict.fromkeys(pool_names)
    # Beside "car" and "ship", a single "train" directory without subdirectories is a class.
    if len(splits) > 1 or parent_names & set(splits):
        raise UserError(
            f"The directories {sorted(splits)} look like splits, but their siblings "
            f"{other_names[:3]} do not. Move those into a split or out of the source, or rename "
            "one to 'unlabelled'."
        )
    return {}


def _group_labels_by_split(locations: Mapping[str, ImageLocation]) -> dict[str, set[str]]:
    labels = defaultdict(set)
    for split, label in set(locations.values()):
        if label is not None:
            labels[split or TRAIN].add(label)
    return labels


def _check_held_out_classes(locations: Mapping[str, ImageLocation]) -> None:
    """Raises `UserError` if a held-out split's only directory is not a training class."""
    labels_by_split = _group_labels_by_split(locations)
    class_keys = set(map(get_class_key, labels_by_split.pop(TRAIN, ())))
    for split, (label, *other_labels) in labels_by_split.items():
        if class_keys and not other_labels and get_class_key(label) not in class_keys:
            raise UserError(
                f"The only directory of the {split} split, '{label}', is not a class of the train "
                "split. Rename it to its class or to 'unlabelled', or pass `labels`."
            )
