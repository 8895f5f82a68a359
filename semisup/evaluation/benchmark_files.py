"""Loading benchmarks from disk: detects the protocol, and knows each one's directory layout."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from semisup.data.images import UnreadableImageError, decode_image, parallel_map
from semisup.data.sources.directories import list_images
from semisup.errors import UserError, make_unknown_name_error
from semisup.evaluation.benchmarks import (
    Benchmark,
    EmbedFn,
    build_all_pairs_benchmark,
    build_pair_benchmark,
)
from semisup.evaluation.image_lookup import infer_identity_names, locate_images
from semisup.evaluation.protocols import blufr, megaface, pair_lists
from semisup.evaluation.protocols.packed_pairs import read_packed_pairs
from semisup.evaluation.protocols.pair_lists import Pair, PairReader

logger = logging.getLogger(__name__)

# Fewer distractors make MegaFace easier, so only this fraction, rounded up, may be skipped.
_MAX_UNREADABLE_FRACTION = 1e-3
_PAIR_READERS: dict[str, PairReader] = {
    "lfw": pair_lists.read_lfw_pairs,
    "calfw": pair_lists.read_calfw_pairs,
    "cplfw": pair_lists.read_calfw_pairs,
    "agedb": pair_lists.read_agedb_pairs,
    "table": pair_lists.read_pair_table,
    "bin": read_packed_pairs,
}
PROTOCOLS = (*_PAIR_READERS, "cfp", "cfp-ff", "cfp-fp", "rfw", "blufr", "megaface")
# The entries that identify a benchmark's directory, in order of precedence.
_PROTOCOLS_BY_DIRECTORY_ENTRY = {
    "Protocol": "cfp",
    "txts": "rfw",
    "Pair_list_F.txt": "cfp",
}
# Reports look up the results of the standard files under these names.
_BENCHMARK_NAMES_BY_FILE_STEM = {
    "pairs": "lfw",
    "pairs_calfw": "calfw",
    "pairs_cplfw": "cplfw",
    "04_final_protocol_30_years": "agedb",
    "agedb_30": "agedb",
    "cfp_ff": "cfp-ff",
    "cfp_fp": "cfp-fp",
}


def load_benchmarks(
    path: Path, image_directory: Path | None, protocol: str | None = None, far: float | None = None
) -> list[Benchmark]:
    """Returns the benchmarks that `path` defines: two for CFP, one per group for RFW, else one.

    Args:
        path: A benchmark's file or directory.
        image_directory: Its images, unless `path` contains them.
        protocol: One of `PROTOCOLS`. By default it is detected.
        far: The false-accept rate to report the threshold for.
    """
    if not path.exists():
        raise UserError(f"File or directory {path} does not exist.")
    if protocol is not None and protocol not in PROTOCOLS:
        raise make_unknown_name_error("protocol", str(protocol), PROTOCOLS)
    match protocol := protocol or _detect_protocol(path):
        case "blufr" | "megaface" if far is not None:
            raise UserError(f"The {protocol} protocol has fixed false-accept rates. Omit `far`.")
        case "blufr":
            return [_load_blufr(path, image_directory)]
        case "megaface":
            return [_load_megaface(path, image_directory)]
        case "cfp":
            return _load_cfp(path, image_directory, ("FF", "FP"), far)
        case "cfp-ff" | "cfp-fp":
            return _load_cfp(path, image_directory, (protocol.removeprefix("cfp-").upper(),), far)
        case "rfw":
            return _load_rfw(path, image_directory or path / "data", far)
    read_pairs = _PAIR_READERS[protocol] if protocol else pair_lists.detect_pair_reader(path)
    name = path.stem.lower()
    if read_pairs is not pair_lists.read_pair_table:
        name = _BENCHMARK_NAMES_BY_FILE_STEM.get(name, name)
    return [_load_pair_list(name, read_pairs(path), path, image_directory, far)]


def load_configured_benchmarks(setting: str) -> list[Benchmark]:
    """Returns the benchmarks of the config key `benchmarks`: PAIRS or PAIRS=IMAGES, with commas."""
    benchmarks = []
    for entry in filter(None, map(str.strip, setting.split(","))):
        pairs, _, images = entry.partition("=")
        benchmarks += load_benchmarks(Path(pairs), Path(images) if images else None)
    return benchmarks


def load_directory_benchmark(directory: Path, far: float | None) -> Benchmark:
    """Returns the benchmark of every pair in `directory`, which has a subdirectory per identity."""
    files = list_images(directory)
    if top_level_files := [name for name in files if "/" not in name]:
        raise UserError(
            f"{directory / top_level_files[0]} is not in an identity's subdirectory. Use one "
            "subdirectory per identity, or pass `pairs`."
        )
    names = [name.partition("/")[0] for name in files]
    return build_all_pairs_benchmark(directory.resolve().name, list(files.values()), names, far)


def _detect_protocol(path: Path) -> str | None:
    """Returns the protocol of `path`, or `None` for a text file, whose content decides."""
    if path.is_dir():
        for entry, protocol in _PROTOCOLS_BY_DIRECTORY_ENTRY.items():
            if (path / entry).exists():
                return protocol
        if megaface.find_entries([path], megaface.PROBE_LIST_FILE):
            return "megaface"
        raise UserError(
            f"{path} is not the directory of a benchmark: it lacks CFP's Protocol/, RFW's txts/ "
            f"and MegaFace's {megaface.PROBE_LIST_FILE}."
        )
    if path.suffix.lower() == ".mat":
        return "blufr" if "imageList" in pair_lists.read_matlab_file(path) else "agedb"
    return "bin" if path.suffix.lower() == ".bin" else None


def _load_pair_list(
    name: str, pairs: list[Pair], list_path: Path, image_directory: Path | None, far: float | None
) -> Benchmark:
    is_genuine = np.array([pair.same for pair in pairs], bool)
    genuine_count, impostor_count = is_genuine.sum(), (~is_genuine).sum()
    if min(genuine_count, impostor_count) < 2:
        raise UserError(
            f"{list_path} must have at least two genuine and two impostor pairs; got "
            f"{genuine_count} and {impostor_count}."
        )
    images: list[Any] = [image for pair in pairs for image in (pair.first, pair.second)]
    if isinstance(images[0], bytes):
        # Packed pairs are folded in their stored order, as insightface does.
        fold_indices = pair_lists.assign_consecutive_folds(len(pairs))
        return build_pair_benchmark(name, images, is_genuine, fold_indices, (), far)
    files = locate_images(images, image_directory, list_path)
    fold_indices = pair_lists.assign_stratified_folds(is_genuine)
    identity_names = infer_identity_names(files)
    return build_pair_benchmark(name, files, is_genuine, fold_indices, identity_names, far)


def _load_cfp(
    path: Path, image_directory: Path | None, subsets: Sequence[str], far: float | None
) -> list[Benchmark]:
    list_directory = path / "Protocol" if (path / "Protocol").is_dir() else path
    image_directory = image_directory or list_directory.resolve().parent
    if (image_directory / "Data/Images").is_dir():
        image_directory /= "Data/Images"
    pairs = {subset: pair_lists.read_cfp_pairs(list_directory, subset) for subset in subsets}
    return [
        _load_pair_list(
            f"cfp-{subset.lower()}", pairs[subset], list_directory, image_directory, far
        )
        for subset in subsets
    ]


def _load_rfw(directory: Path, image_directory: Path, far: float | None) -> list[Benchmark]:
    files = {file.parent.name: file for file in sorted(directory.glob("txts/*/*_pairs.txt"))}
    if not files:
        raise UserError(
            f"{directory} has no txts/GROUP/GROUP_pairs.txt. Pass RFW's 'test' directory."
        )
    benchmarks = []
    for group, file in files.items():
        name, pairs = f"rfw-{group.lower()}", pair_lists.read_lfw_pairs(file)
        benchmarks.append(_load_pair_list(name, pairs, file, image_directory / group, far))
    return benchmarks


def _load_blufr(file: Path, image_directory: Path | None) -> Benchmark:
    protocol = blufr.read_protocol(file)
    files = locate_images(protocol.image_names, image_directory, file)

    def compute_metrics(embed_images: EmbedFn) -> dict[str, Any]:
        return blufr.compute_metrics(protocol, embed_images(files))

    return Benchmark("blufr", infer_identity_names(files), compute_metrics, images=files)


def _load_megaface(directory: Path, image_directory: Path | None) -> Benchmark:
    protocol = megaface.read_protocol(directory, image_directory)
    identities, listed_count = protocol.probe_identities, len(protocol.distractor_paths)
    probe_files = [protocol.probe_directory / path for path in protocol.probe_paths]

    def compute_metrics(embed_images: EmbedFn) -> dict[str, Any]:
        probes = embed_images(probe_files)
        probes = megaface.replace_noisy_probes(probes, identities, protocol.noisy_probe_mask)
        distractor_chunks = _embed_distractors(protocol, embed_images)
        metrics = megaface.compute_metrics(probes, identities, distractor_chunks, listed_count)
        return metrics | {
            "cleaned": protocol.has_noise_lists,
            "unreadable_distractors": listed_count - metrics["distractors"],
        }

    return Benchmark("megaface", set(identities.astype(str)), compute_metrics, images=probe_files)


def _embed_distractors(
    protocol: megaface.MegafaceProtocol, embed_images: EmbedFn
) -> Iterator[np.ndarray]:
    """Yields the embeddings of the readable distractors, in chunks."""
    listed_count = len(protocol.distractor_paths)
    errors: dict[Path, str] = {}
    max_error_count = min(math.ceil(_MAX_UNREADABLE_FRACTION * listed_count), listed_count - 1)
    for paths in batched(protocol.distractor_paths, megaface.DISTRACTOR_CHUNK_SIZE):
        files = [protocol.distractor_directory / path for path in paths]
        try:
            yield embed_images(files)
        except UserError:
            results = zip(files, parallel_map(_find_decoding_error, files), strict=True)
            errors |= {file: error for file, error in results if error}
            if len(errors) > max_error_count:
                raise UserError(
                    f"At least {len(errors)} of MegaFace's {listed_count} distractors are "
                    f"unreadable, and at most {max_error_count} may be. Restore the files, such as "
                    f"{next(iter(errors.values()))}."
                ) from None
            if readable_files := [file for file in files if file not in errors]:
                yield embed_images(readable_files)
    if errors:
        logger.warning(
            f"Skipped {len(errors)} of MegaFace's distractors as unreadable, such as "
            f"{next(iter(errors.values()))}."
        )


def _find_decoding_error(file: Path) -> str | None:
    """Returns `file` with the reason that it cannot be decoded, or `None` if it can."""
    try:
        decode_image(file)
    except UnreadableImageError as error:
        return f"{file}: {error}"
    return None
