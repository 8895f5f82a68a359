"""Writes a stream of source entries as a prepared directory, and opens prepared data."""

import dataclasses
import itertools
import logging
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from semisup.data import images, integrity, store
from semisup.data.assembly import ImageMetadata, assemble_dataset, inspect_image
from semisup.data.dataset import Dataset
from semisup.data.faces.face_alignment import FaceAligner
from semisup.data.names import TEST
from semisup.data.partitioning import DEFAULT_HOLDOUT, check_holdout
from semisup.data.sample_range import FULL_RANGE, SampleRange, select_range
from semisup.data.sources import dispatch, tfds_catalogue
from semisup.data.sources.entry import Entry, Problem
from semisup.errors import UserError
from semisup.fileio.atomic import PathLike, create_staging_directory, wait_for_lock
from semisup.fileio.tables import write_table

logger = logging.getLogger(__name__)

_PNG_AND_JPEG_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff")


class LoadedImage(NamedTuple):
    """The bytes to store for an image, its metadata, and its `DecodedImage.extremes`."""

    encoded: bytes
    metadata: ImageMetadata
    extremes: SampleRange | None


class _ExampleRecord(NamedTuple):
    """An `Entry` with metadata instead of its image, so that images do not stay in memory."""

    path: str
    label: str | None
    split: str
    subject: str
    metadata: ImageMetadata
    extremes: SampleRange | None


def open_dataset(data: PathLike | Dataset) -> Dataset:
    """Returns the data set that `data` names.

    Args:
        data: A prepared directory; `tfds:NAME`, which is prepared on first use; or a `Dataset`,
            which is returned unchanged.
    """
    if isinstance(data, Dataset):
        return data
    tfds_name = tfds_catalogue.parse_tfds_name(data)
    if tfds_name is None:
        return store.read_dataset(Path(data))
    directory = tfds_catalogue.get_prepared_directory(tfds_name)
    if not directory.exists():
        # Several hosts or sweep shards may start at once. One prepares, and the others wait.
        with wait_for_lock(directory.with_name(f".{directory.name}.first-use-lock")):
            if not directory.exists():
                entries = tfds_catalogue.read_tfds(tfds_name)
                prepare_entries(entries, directory, dispatch.get_source_name(data))
    return dataclasses.replace(store.read_dataset(directory), source=str(data))


def prepare_entries(
    entries: Iterable[Entry],
    output_directory: PathLike,
    name: str,
    problems: list[Problem] | None = None,
    holdout: float = DEFAULT_HOLDOUT,
    holdout_people: bool = False,
    aligner: FaceAligner | None = None,
) -> dict[str, Any]:
    """Calls `write_prepared_directory`, logs the problems, and returns the result of `prepare`."""
    output_directory = Path(output_directory)
    problems = [] if problems is None else problems
    dataset = write_prepared_directory(
        entries, output_directory, name, problems, holdout, holdout_people, aligner
    )
    integrity.log_problems(problems, output_directory / store.PROBLEMS_FILE)
    integrity.warn_about_insufficient_labels(dataset)
    return integrity.summarise_dataset(dataset, problems)


def write_prepared_directory(
    entries: Iterable[Entry],
    output_directory: Path,
    name: str,
    problems: list[Problem],
    holdout: float,
    holdout_people: bool = False,
    aligner: FaceAligner | None = None,
) -> Dataset:
    """Writes the readable `entries` to `output_directory` atomically, and returns the data set.

    Args:
        output_directory: A new or empty directory, or one that an identical call wrote, which is
            left unchanged.
        name: The data set's name in reports.
        problems: The list that the reader of `entries` appends to. This function appends too.
        holdout: The fraction of the labels that becomes the test split, if `entries` has none.
        holdout_people: Hold out whole classes.
        aligner: Applied to every image before it is stored.
    """
    not_empty_error = UserError(
        f"{output_directory} already exists and is not empty. Choose a new directory, or remove it."
    )
    is_prepared = (output_directory / store.MANIFEST_FILE).exists()
    if not is_prepared and not _is_missing_or_empty(output_directory):
        raise not_empty_error
    check_holdout(holdout)
    records: list[_ExampleRecord] = []
    encoded_images = _load_entries(entries, aligner, records, problems)
    # Start reading before TFDS does, so that it cannot wrap a `UserError` from the source.
    first_image = next(encoded_images, None)
    if first_image is None:
        reason = f" {problems[0].path}: {problems[0].detail}." if problems else ""
        raise UserError(f"The source has no readable image.{reason}")

    with create_staging_directory(output_directory) as staging_directory:
        store.write_images(staging_directory, itertools.chain([first_image], encoded_images))
        paths, labels, splits, subjects, metadata, extremes = zip(*records, strict=True)
        dataset = assemble_dataset(
            paths=paths,
            labels=labels,
            splits=splits,
            metadata=metadata,
            images=store.open_image_store(staging_directory),
            holdout=holdout,
            holdout_people=holdout_people,
            subjects=subjects,
            decoding=images.PER_IMAGE_DECODING if aligner else _select_decoding(extremes),
        )
        dataset = dataclasses.replace(dataset, aligned=aligner is not None)
        problems += integrity.find_problems(dataset)
        np.save(staging_directory / store.THUMBNAILS_FILE, np.asarray(dataset.thumbnails))
        np.savez(staging_directory / store.DUPLICATES_FILE, **dataset.duplicate_groups._asdict())
        store.write_labels(staging_directory, dataset, name)
        problems_path = staging_directory / store.PROBLEMS_FILE
        with problems_path.open("w", encoding="utf-8", newline="") as file:
            write_table(file, Problem._fields, problems)
        if not is_prepared:
            staging_directory.rename(output_directory.resolve())
        elif not _has_same_contents(dataset, store.read_dataset(output_directory)):
            raise not_empty_error

    if held_out_count := int((dataset.splits == TEST).sum()) - splits.count(TEST):
        logger.info(
            f"The source has no labelled test split, so {held_out_count} images are held out."
        )
    return dataclasses.replace(dataset, images=store.open_image_store(output_directory))


def _select_decoding(image_extremes: Iterable[SampleRange | None]) -> images.Decoding:
    """Returns the decoding with one range for all images that have over 8 bits per sample."""
    values = [value for extremes in image_extremes for value in extremes or ()]
    return images.Decoding(select_range((min(values), max(values))) if values else FULL_RANGE)


def _is_missing_or_empty(path: Path) -> bool:
    return not path.exists() or not (path.is_file() or any(path.iterdir()))


def _has_same_contents(first: Dataset, second: Dataset) -> bool:
    """Compares values and not files, so that the two data sets may have different formats."""
    return (
        first.compute_fingerprint() == second.compute_fingerprint()
        and list(first.paths) == list(second.paths)
        and np.array_equal(first.get_subject_groups(), second.get_subject_groups())
        and first.aligned == second.aligned
    )


def _load_entries(
    entries: Iterable[Entry],
    aligner: FaceAligner | None,
    records: list[_ExampleRecord],
    problems: list[Problem],
) -> Iterator[bytes]:
    """Yields the encoded images, and appends one item per entry to `records` or to `problems`."""
    # With `None`, tqdm shows progress only on a terminal.
    disable_progress = None if logger.isEnabledFor(logging.INFO) else True
    results = images.parallel_map(lambda entry: (entry, load_entry(entry, aligner)), entries)
    progress = tqdm(results, "Reading", unit=" images", disable=disable_progress, delay=1)
    for entry, result in progress:
        if isinstance(result, Problem):
            problems.append(result)
            continue
        encoded_image, metadata, extremes = result
        records.append(
            _ExampleRecord(entry.path, entry.label, entry.split, entry.subject, metadata, extremes)
        )
        yield encoded_image


def load_entry(entry: Entry, aligner: FaceAligner | None) -> LoadedImage | Problem:
    """Returns the bytes to store and the metadata of an entry's image, or why it is unusable.

    PNG and JPEG files, and images with over 8 bits per sample, are stored unchanged. Other formats
    and arrays are encoded as PNG. The metadata does not depend on the data set's sample range.
    """
    try:
        source = entry.image if aligner is None else aligner(entry.image)
        # Decode first, so that a large file that is not an image is never read into memory.
        image, extremes = images.decode_and_measure(source, None, images.PER_IMAGE_DECODING)
        source = source.read_bytes() if isinstance(source, Path) else source
    except (images.UnreadableImageError, OSError) as error:
        kind = "no_single_face" if isinstance(error, images.FaceDetectionError) else "unreadable"
        return Problem(kind, entry.path, str(error))
    metadata = inspect_image(image)
    if extremes and (sample_range := select_range(extremes)) != FULL_RANGE:
        # Equal 8-bit pixels from different ranges are different images.
        range_digest = zlib.crc32(str(sample_range).encode())
        metadata = metadata._replace(digest=metadata.digest ^ range_digest)
    if isinstance(source, bytes) and (extremes or source.startswith(_PNG_AND_JPEG_SIGNATURES)):
        return LoadedImage(source, metadata, extremes)
    return LoadedImage(images.encode_png(image), metadata, extremes)
