"""CASIA-WebFace (Yi et al., 2014), from aligned images."""

from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from data_prep.command import run_recipe
from data_prep.identities import INPUT_HELP, read_first_tokens, read_without_overlap
from semisup.data.preparation import prepare_entries
from semisup.data.sources.entry import Entry
from semisup.errors import UserError


def _get_image_key(path: str) -> tuple[str, ...]:
    """Returns the identity and the file stem of a path with either kind of slash."""
    return PureWindowsPath(path).with_suffix("").parts[-2:]


def _select_listed_entries(entries: Iterable[Entry], list_path: Path) -> Iterator[Entry]:
    listed_keys, has_match = set(map(_get_image_key, read_first_tokens(list_path))), False
    for entry in entries:
        if _get_image_key(entry.path) in listed_keys:
            has_match = True
            yield entry
    if not has_match:
        raise UserError(
            f"No image in {list_path} is in the source. Start each line with IDENTITY/FILE."
        )


def prepare_casia(
    source: Path, overlap: Path, out: Path, clean: Path | None = None
) -> dict[str, Any]:
    """Prepares CASIA-WebFace for training only, with no test split."""
    entries = read_without_overlap(source, overlap)
    if clean is not None:
        if source.is_file():
            raise UserError(
                f"`clean` selects images by file name, and the RecordIO file {source} stores no "
                "names. Pass a directory with one subdirectory per identity as the source."
            )
        entries = _select_listed_entries(entries, clean)
    return prepare_entries(entries, out, "casia", holdout=0)


if __name__ == "__main__":
    run_recipe(
        prepare_casia,
        INPUT_HELP,
        file_options={"clean": "keep only the images listed in this file, for CASIA-Clean"},
    )
