"""Reads a face training set without the identities that overlap with test sets."""

import logging
from collections.abc import Iterator
from pathlib import Path

from semisup.data.names import get_class_key
from semisup.data.sources.directories import read_class_directories
from semisup.data.sources.entry import Entry
from semisup.data.sources.recordio import read_recordio
from semisup.errors import UserError
from semisup.evaluation.protocols.pair_lists import read_tokenised_lines

logger = logging.getLogger("semisup")

INPUT_HELP = {
    "source": "a directory with one subdirectory per identity, or insightface's train.rec",
    "overlap": "a text file in which every line starts with an identity to exclude",
}


def read_first_tokens(path: Path) -> set[str]:
    """Returns the first token of every line of `path` that is not a # comment."""
    return {tokens[0] for _, tokens in read_tokenised_lines(path) if not tokens[0].startswith("#")}


def read_without_overlap(source: Path, overlap: Path) -> Iterator[Entry]:
    """Yields the entries of `source`, except those of the identities listed in `overlap`."""
    listed_keys = {get_class_key(name) for name in read_first_tokens(overlap)}
    excluded_keys = set()
    for entry in read_class_directories(source) if source.is_dir() else read_recordio(source):
        if (key := get_class_key(entry.label or "")) in listed_keys:
            excluded_keys.add(key)
        else:
            yield entry
    if listed_keys and not excluded_keys:
        raise UserError(
            f"No identity in {overlap} is in {source}. For a RecordIO file, list the identities "
            "by their integer labels."
        )
    logger.info(f"Excluded {len(excluded_keys)} of the {len(listed_keys)} identities in {overlap}.")
