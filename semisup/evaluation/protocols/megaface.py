"""MegaFace (Kemelmacher-Shlizerman et al., 2016), with the distractors streamed."""

import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from semisup.errors import UserError
from semisup.evaluation.protocols.pair_lists import read_tokenised_lines
from semisup.metrics.verification import get_threshold_at_far, merge_top_scores

logger = logging.getLogger(__name__)

DISTRACTOR_CHUNK_SIZE = 8192
PROBE_LIST_FILE = "facescrub_features_list.json"
_DISTRACTOR_LIST_FILE = "megaface_features_list.json_1000000_1"
_DISTRACTOR_LIST_PATTERN = "megaface_features_list.json*"
# The subdirectories that the development kit and insightface's test pack use.
_SUBDIRECTORIES = (
    "",
    "data",
    "data/megaface_testpack_v1.0",
    "templatelists",
    "devkit/templatelists",
)
_CMC_RANKS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
_FARS = (1e-6, 1e-5, 1e-4)


class MegafaceProtocol(NamedTuple):
    """The P probe images and the distractors.

    Attributes:
        probe_directory: The root of `probe_paths`.
        probe_identities: `[P]`.
        noisy_probe_mask: Booleans `[P]` that mark the probes in the noise list.
        distractor_directory: The root of `distractor_paths`.
        distractor_paths: Those that are not in the noise list.
        has_noise_lists: Whether a noise list with any entry was applied.
    """

    probe_directory: Path
    probe_paths: list[str]
    probe_identities: np.ndarray
    noisy_probe_mask: np.ndarray
    distractor_directory: Path
    distractor_paths: list[str]
    has_noise_lists: bool


def find_entries(roots: Sequence[Path], pattern: str) -> list[Path]:
    """Returns the matches of the glob `pattern` in `roots` and in their usual subdirectories."""
    directories = (root / name for root in roots for name in _SUBDIRECTORIES)
    return [path for directory in directories for path in directory.glob(pattern)]


def _require_entries(roots: Sequence[Path], name: str, pattern: str | None = None) -> list[Path]:
    if not (paths := find_entries(roots, pattern or name)):
        raise UserError(
            f"MegaFace's {name} is not in {' or '.join(map(str, roots))}, nor in the "
            f"subdirectories {', '.join(_SUBDIRECTORIES[1:])}. Pass the directory of the lists as "
            "`pairs`, and the parent of the two image directories as `images`."
        )
    return paths


def _read_optional_noise_list(roots: Sequence[Path], name: str) -> set[str]:
    if files := find_entries(roots, name):
        return read_noise_list(files[0])
    logger.warning(f"{name} was not found, so MegaFace is scored without that noise list.")
    return set()


def read_noise_list(file: Path) -> set[str]:
    """Returns the normalised paths in a noise list: the last tab-separated field of each line."""
    lines = read_tokenised_lines(file, "\t")
    return {_normalise_path(tokens[-1]) for _, tokens in lines if not tokens[0].startswith("#")}


def _normalise_path(path: str) -> str:
    return str(PurePosixPath(path.replace(" ", "_")).with_suffix(""))


def _read_json_list(file: Path, key: str) -> list[Any]:
    try:
        return json.loads(file.read_text("utf-8-sig"))[key]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{file} is not a MegaFace list with the key '{key}': {error}.") from error


def read_protocol(directory: Path, image_directory: Path | None = None) -> MegafaceProtocol:
    """Finds the development kit's two lists, the images and any noise lists.

    The lists may be below either directory. The images are below `image_directory`, which is
    `directory` by default.
    """
    roots = [directory] if image_directory is None else [directory, image_directory]
    probe_list = _require_entries(roots, PROBE_LIST_FILE)[0]
    probe_paths = _read_json_list(probe_list, "path")
    probe_identities = np.array(_read_json_list(probe_list, "id"))
    distractor_list = max(
        _require_entries(roots, _DISTRACTOR_LIST_FILE, _DISTRACTOR_LIST_PATTERN),
        key=lambda file: file.stat().st_size,
    )
    probe_directory = _require_entries(roots[-1:], "facescrub_images")[0]
    distractor_directory = _require_entries(roots[-1:], "megaface_images")[0]
    noisy_probes = _read_optional_noise_list(roots, "facescrub_noises.txt")
    noisy_distractors = _read_optional_noise_list(roots, "megaface_noises.txt")
    return MegafaceProtocol(
        probe_directory=probe_directory,
        distractor_directory=distractor_directory,
        probe_paths=probe_paths,
        probe_identities=probe_identities,
        noisy_probe_mask=np.array(
            [_normalise_path(path).rpartition("/")[2] in noisy_probes for path in probe_paths]
        ),
        distractor_paths=[
            path
            for path in _read_json_list(distractor_list, "path")
            if _normalise_path(path) not in noisy_distractors
        ],
        has_noise_lists=bool(noisy_probes or noisy_distractors),
    )


def replace_noisy_probes(
    embeddings: np.ndarray, identities: np.ndarray, noisy_mask: np.ndarray
) -> np.ndarray:
    """Returns `embeddings` `[P, D]` with each noisy row set to its identity's clean centroid."""
    cleaned = embeddings.copy()
    for row in np.flatnonzero(noisy_mask):
        if (clean_mask := (identities == identities[row]) & ~noisy_mask).any():
            total = embeddings[clean_mask].sum(0)
            cleaned[row] = total / np.linalg.norm(total)
    return cleaned


def compute_metrics(
    probes: np.ndarray,
    identities: np.ndarray,
    distractor_chunks: Iterable[np.ndarray],
    max_distractor_count: int,
) -> dict[str, Any]:
    """Evaluates identification and verification among the distractors.

    Args:
        probes: Unit embeddings `[P, D]`.
        identities: The probes' identities `[P]`.
        distractor_chunks: Unit embeddings `[n, D]`, with at most `max_distractor_count` rows in
            total.

    Returns:
        "rank1", "tar@1e-06", the curves "cmc" and "roc", and the counts "genuine_pairs" and
        "distractors".
    """
    top_count = max(round(max(_FARS) * (len(probes) * max_distractor_count)), 1)
    max_rank, distractor_count = _CMC_RANKS[-1], 0
    top_per_probe = np.full((len(probes), max_rank), -np.inf, np.float32)
    top_overall = np.zeros(0, np.float32)
    for distractors in distractor_chunks:
        distractor_count += len(distractors)
        cosines = probes @ distractors.T
        top_overall = merge_top_scores(top_overall, cosines, top_count)
        merged = np.concatenate([top_per_probe, cosines], 1)
        merged.partition(-max_rank, 1)
        top_per_probe = merged[:, -max_rank:]
    top_per_probe = np.sort(top_per_probe)[:, ::-1]

    genuine_mask = (identities[:, None] == identities) & ~np.eye(len(identities), dtype=bool)
    probe_rows, enrolled_rows = np.nonzero(genuine_mask)
    genuine_cosines = (probes @ probes.T)[probe_rows, enrolled_rows]
    cmc = {
        str(rank): float((genuine_cosines >= top_per_probe[probe_rows, rank - 1]).mean())
        for rank in _CMC_RANKS
    }
    impostor_count = len(probes) * distractor_count
    thresholds = (get_threshold_at_far(top_overall, impostor_count, far) for far in _FARS)
    tars = [float((genuine_cosines >= threshold).mean()) for threshold in thresholds]
    return {
        "rank1": cmc["1"],
        f"tar@{_FARS[0]:.0e}": tars[0],
        "cmc": cmc,
        "genuine_pairs": len(genuine_cosines),
        "distractors": distractor_count,
        "roc": {"far": list(_FARS), "tar": tars},
    }
