"""Readers of the benchmarks' lists of image pairs, and their cross-validation folds."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io

from semisup.errors import UserError
from semisup.fileio.tables import parse_number, read_records
from semisup.fileio.text import read_lines

_FOLD_COUNT = 10
_TABLE_COLUMNS = ("first", "second", "same")
_TRUE_VALUES = ("1", "true", "yes", "same")
_FALSE_VALUES = ("0", "-1", "false", "no", "different")


class Pair(NamedTuple):
    """Two images, as names or encoded bytes, and whether they show the same identity."""

    first: str | bytes
    second: str | bytes
    same: bool


PairReader = Callable[[Path], list[Pair]]


def assign_consecutive_folds(pair_count: int) -> np.ndarray:
    """Returns fold indices `[pair_count]` that split the pairs into ten consecutive ranges."""
    return np.arange(pair_count) * _FOLD_COUNT // max(pair_count, 1)


def assign_stratified_folds(is_genuine: np.ndarray) -> np.ndarray:
    """Returns fold indices `[P]`, consecutive among the genuine and among the impostor pairs.

    This reproduces every protocol's official folds, whether its file alternates the two kinds fold
    by fold or lists all genuine pairs first.
    """
    fold_indices = np.zeros(len(is_genuine), int)
    for mask in (is_genuine, ~is_genuine):
        fold_indices[mask] = assign_consecutive_folds(mask.sum())
    return fold_indices


def read_tokenised_lines(
    file: Path, fallback_separator: str | None = None
) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and the non-empty tokens of each line that has any.

    Args:
        fallback_separator: Splits the lines that have no tab. By default, any whitespace.
    """
    for line_number, line in enumerate(map(str.strip, read_lines(file)), 1):
        fields = line.split("\t" if "\t" in line else fallback_separator)
        if tokens := [token for token in map(str.strip, fields) if token]:
            yield line_number, tokens


def read_lfw_pairs(file: Path) -> list[Pair]:
    """Returns the pairs of LFW or RFW. A line is `name i j` or `name i other j`."""
    pairs: list[Pair] = []
    for line_number, tokens in read_tokenised_lines(file):
        if not pairs and len(tokens) < 3 and all(map(str.isdecimal, tokens)):
            continue  # The header has the fold and pair counts.
        is_genuine = len(tokens) == 3
        tokens = [*tokens[:2], tokens[0], tokens[2]] if is_genuine else tokens
        if len(tokens) != 4 or not (tokens[1] + tokens[3]).isdecimal():
            raise UserError(f"{file}, line {line_number}: expected 'name 1 2' or 'name 1 other 2'.")
        first, second = (
            f"{name}/{name}_{int(index):04d}" for name, index in (tokens[:2], tokens[2:])
        )
        pairs.append(Pair(first, second, is_genuine))
    return pairs


def read_calfw_pairs(file: Path) -> list[Pair]:
    """Returns the pairs of CALFW or CPLFW: two lines `file flag` each, non-zero if genuine."""
    names: list[str] = []
    flags: list[bool] = []
    for index, (line_number, tokens) in enumerate(read_tokenised_lines(file)):
        if len(tokens) == 2 and tokens[1].isdecimal():
            names.append(tokens[0])
            flags.append(int(tokens[1]) > 0)
            if len(flags) % 2 == 0 and flags[-1] != flags[-2]:
                raise UserError(
                    f"{file}, line {line_number}: its flag differs from that of the pair's first "
                    "image."
                )
        elif index:
            raise UserError(f"{file}, line {line_number}: expected a file name and an integer.")
    if len(names) % 2:
        raise UserError(f"{file} lists an odd number of images, {len(names)}; a pair needs two.")
    return [Pair(*row) for row in zip(names[::2], names[1::2], flags[::2], strict=True)]


def read_pair_table(file: Path) -> list[Pair]:
    """Returns the pairs of a table with the columns `first`, `second` and `same`."""
    pairs = []
    for row_number, (first, second, same) in read_records(file, _TABLE_COLUMNS):
        number = parse_number(same)
        value = same.casefold() if number is None else f"{number:g}"
        if value not in _TRUE_VALUES + _FALSE_VALUES:
            raise UserError(f"{file}, row {row_number}: 'same' must be 1 or 0; got {same!r}.")
        pairs.append(Pair(first, second, value in _TRUE_VALUES))
    return pairs


def read_matlab_file(file: Path) -> dict[str, Any]:
    """Returns the variables of a MATLAB file, by name."""
    try:
        return scipy.io.loadmat(str(file), squeeze_me=True)
    except (ValueError, IndexError, NotImplementedError, scipy.io.matlab.MatReadError) as error:
        raise UserError(f"{file} is not a readable MATLAB file: {error}.") from error


def read_matlab_variables(file: Path, names: Sequence[str], description: str) -> dict[str, Any]:
    """Returns the variables `names`; if one is missing, reports that `file` is no `description`."""
    variables = read_matlab_file(file)
    if missing_names := [name for name in names if name not in variables]:
        raise UserError(
            f"{file} has no variable '{missing_names[0]}', so it is not {description}. Check "
            "`protocol`."
        )
    return {name: variables[name] for name in names}


def read_agedb_pairs(file: Path) -> list[Pair]:
    """Returns the pairs of AgeDB's `splits`: per fold, two rows of images and labels of ±1."""
    pairs = []
    for fold in read_matlab_variables(file, ["splits"], "an AgeDB protocol")["splits"]:
        images, labels, *_ = fold.item()
        for first, second, label in zip(*images, labels, strict=True):
            pairs.append(Pair(str(first.item()[0]), str(second.item()[0]), bool(label > 0)))
    return pairs


def _read_cfp_image_list(file: Path) -> dict[str, str]:
    """Returns the image paths, relative to `Data/Images`, by their indices in the pair files."""
    lines = read_tokenised_lines(file)
    return {tokens[0]: tokens[-1].rpartition("Images/")[2] for _, tokens in lines}


def read_cfp_pairs(directory: Path, subset: str) -> list[Pair]:
    """Returns the pairs of `subset`, "FF" or "FP", from CFP's `Protocol` directory."""
    first_paths, second_paths = (
        _read_cfp_image_list(directory / f"Pair_list_{pose}.txt") for pose in subset
    )
    pairs = []
    for fold in range(1, _FOLD_COUNT + 1):
        for kind in ("same", "diff"):
            file = directory / f"Split/{subset}/{fold:02d}/{kind}.txt"
            for line_number, tokens in read_tokenised_lines(file):
                first, _, second = "".join(tokens).partition(",")
                if first not in first_paths or second not in second_paths:
                    raise UserError(f"{file}, line {line_number}: expected two image indices.")
                pairs.append(Pair(first_paths[first], second_paths[second], kind == "same"))
    return pairs


def detect_pair_reader(file: Path) -> PairReader:
    """Returns the reader for a table or text file. The second line identifies a .txt format."""
    if file.suffix.lower() == ".txt":
        _, tokens = next(islice(read_tokenised_lines(file), 1, None), (0, []))
        second_line = " ".join(tokens)
        if re.fullmatch(r"\S+\.\w+ \d+", second_line):
            return read_calfw_pairs
        if re.fullmatch(r".+ \d+( .+)? \d+", second_line):
            return read_lfw_pairs
    return read_pair_table
