"""MS-Celeb-1M (Guo et al., 2016), from aligned images. Its publisher has withdrawn it."""

from pathlib import Path
from typing import Any

from data_prep.command import run_recipe
from data_prep.identities import INPUT_HELP, read_without_overlap
from semisup.data.preparation import prepare_entries


def prepare_msceleb(source: Path, overlap: Path, out: Path) -> dict[str, Any]:
    """Prepares MS-Celeb-1M for training only, with its noisy labels and no test split."""
    return prepare_entries(read_without_overlap(source, overlap), out, "msceleb", holdout=0)


if __name__ == "__main__":
    run_recipe(prepare_msceleb, INPUT_HELP)
