"""Detects new class names that look like misspellings of other class names."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

# Names of one or two characters, such as letters and codes, are all one edit apart.
_MIN_LENGTH_FOR_ONE_EDIT = 3
_MIN_LENGTH_FOR_TWO_EDITS = 8
_NUMBER_PATTERN = re.compile(r"\d+")


def find_probable_typos(new_name_counts: Counter[str], classes: Iterable[str]) -> dict[str, str]:
    """Returns a map from each new name that looks like a typo to the name that it resembles.

    A name is compared with `classes` and with the new names that are at least as frequent. Names
    that differ only in the values of their numbers, such as person_011 and person_012, pass.

    Args:
        new_name_counts: The number of rows with each name that is not in `classes`.
    """
    if not new_name_counts:
        return {}
    names_by_stem: dict[str, dict[tuple[str, ...], str]] = defaultdict(dict)
    for name in classes:
        stem, numbers = _split_numbers(name)
        names_by_stem[stem].setdefault(numbers, name)
    typos = {}
    for name, _ in new_name_counts.most_common():
        stem, numbers = _split_numbers(name)
        if stem in names_by_stem:
            match = names_by_stem[stem].get(numbers)
        elif (similar_stem := _find_similar_stem(stem, names_by_stem.keys())) is not None:
            names = names_by_stem[similar_stem]
            match = names.get(numbers) or next(iter(names.values()))
        else:
            match = None
        if match is None:
            names_by_stem[stem][numbers] = name
        else:
            typos[name] = match
    return typos


def _split_numbers(name: str) -> tuple[str, tuple[str, ...]]:
    """Returns `name` with "#" for each number, and the numbers without leading zeros.

    Case, accents, spaces and punctuation are dropped, unless the name has nothing else.
    """
    text = unicodedata.normalize("NFKD", name).casefold()
    numbers = tuple(number.lstrip("0") for number in re.findall(r"^-?\d+$|\d+", text))
    letters = re.sub(r"[\W_]", "", _NUMBER_PATTERN.sub("0", text))
    return unicodedata.normalize("NFC", letters).replace("0", "#") or name, numbers


def _find_similar_stem(stem: str, stems: Iterable[str]) -> str | None:
    """Returns the nearest of `stems`, if it is within the edit distance that `stem` allows."""
    from rapidfuzz import distance, process

    max_distance = 2 if len(stem) >= _MIN_LENGTH_FOR_TWO_EDITS else 1
    # In the optimal string alignment distance, swapping adjacent characters is one edit.
    match = process.extractOne(stem, stems, scorer=distance.OSA.distance, score_cutoff=max_distance)
    if match is None or max(len(stem), len(match[0])) < _MIN_LENGTH_FOR_ONE_EDIT:
        return None
    return match[0]
