"""Searches for near-duplicates: resized, recompressed or brightened images.

A *descriptor* is a thumbnail or, for images that share a template, a sketch of finer detail. The
distance of two descriptors is one minus the correlation of their edge features. Candidate pairs
come from random-hyperplane hashes (Charikar, 2002): each pass sorts the images by another subset of
the hash bits and compares only neighbours, so the search is subquadratic even if all are alike.
"""

import functools
import math
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

THUMBNAIL_SIDE = 16
DEFAULT_RADIUS = 0.1
"""The distance of thumbnails below which two images are near-duplicates."""

_SKETCHED_SIDE = 64
_FEATURE_SIZE = 2 * THUMBNAIL_SIDE * (THUMBNAIL_SIDE - 2)
_HASH_BYTES = 32
_WINDOW_SIZE = 8
# Two images at `DEFAULT_RADIUS` agree in this fraction of their hash bits, and differ in 37 ± 6.
_BIT_AGREEMENT = 1 - math.acos(1 - DEFAULT_RADIUS) / math.pi
_MAX_HAMMING_DISTANCE = 64
# The expected number of passes in which two such images are neighbours.
_EXPECTED_COLLISIONS = 7
_CHUNK_SIZE = 1024


def make_thumbnail(image: Image.Image) -> bytes:
    """Returns 16×16 greyscale pixels, or zeros for an image that is too small to compare."""
    if min(image.size) < THUMBNAIL_SIDE:
        return bytes(THUMBNAIL_SIDE**2)
    size = THUMBNAIL_SIDE, THUMBNAIL_SIDE
    return image.convert("L").resize(size, Image.Resampling.BILINEAR).tobytes()


def stack_thumbnails(thumbnails: Iterable[bytes]) -> np.ndarray:
    """Returns results of `make_thumbnail` as uint8 `[N, 16, 16]`."""
    pixels = np.frombuffer(b"".join(thumbnails), np.uint8)
    return pixels.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)


def _compute_second_differences(pixels: np.ndarray) -> np.ndarray:
    """Returns `[N, 2·S·(S − 2)]` for `pixels` `[N, S, S]`.

    Aligned faces have the same low-frequency shading, so only finer detail distinguishes them.
    """
    count, side, _ = pixels.shape
    differences = [np.diff(pixels, 2, axis).reshape(count, side * (side - 2)) for axis in (1, 2)]
    return np.concatenate(differences, 1)


@functools.cache
def _get_sketch_hash() -> tuple[np.ndarray, np.ndarray]:
    """Returns the bucket and the sign of each feature. Stored sketches depend on them."""
    # Unlike `default_rng`, `RandomState` gives the same values in every version of NumPy.
    rng, size = np.random.RandomState(0), 2 * _SKETCHED_SIDE * (_SKETCHED_SIDE - 2)
    return rng.randint(_FEATURE_SIZE, size=size), 2 * rng.randint(2, size=size) - 1


def make_sketches(images: Iterable[Image.Image]) -> np.ndarray:
    """Returns float16 `[N, D]`: count sketches of the edge features at 64×64 pixels."""
    buckets, signs = _get_sketch_hash()

    def make_sketch(image: Image.Image) -> np.ndarray:
        size = _SKETCHED_SIDE, _SKETCHED_SIDE
        pixels = np.asarray(image.convert("F").resize(size, Image.Resampling.BILINEAR))
        edges = _compute_second_differences(pixels[None])[0]
        return np.bincount(buckets, signs * edges, _FEATURE_SIZE)

    return np.fromiter(map(make_sketch, images), np.dtype((np.float16, _FEATURE_SIZE)))


def _compute_edge_features(descriptors: np.ndarray) -> np.ndarray:
    """Returns unit vectors `[N, D]`, or shorter ones for images that have almost no edges."""
    edges = descriptors.astype(np.float32)
    if edges.ndim == 3:
        edges = _compute_second_differences(edges)
    edges /= np.maximum(np.sqrt(np.vecdot(edges, edges)), THUMBNAIL_SIDE)[:, None]
    return edges


def _split_into_chunks(array: np.ndarray) -> list[np.ndarray]:
    return np.split(array, range(_CHUNK_SIZE, len(array), _CHUNK_SIZE))


def compute_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the distances `[N]` of corresponding descriptors in two arrays."""
    correlations = [
        np.vecdot(*map(_compute_edge_features, chunks))
        for chunks in zip(_split_into_chunks(first), _split_into_chunks(second), strict=True)
    ]
    return np.maximum(1 - np.concatenate(correlations), 0)


@functools.cache
def _get_hyperplanes() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((_FEATURE_SIZE, 8 * _HASH_BYTES), np.float32)


def _compute_origin(descriptors: np.ndarray) -> np.ndarray | float:
    """Returns the point that the hyperplanes pass through: for sketches, their template."""
    if descriptors.ndim == 3:
        return 0.0
    return _compute_edge_features(descriptors[:: len(descriptors) // _CHUNK_SIZE + 1]).mean(0)


def _compute_hashes(descriptors: np.ndarray, origin: np.ndarray | float) -> np.ndarray:
    """Returns uint8 `[N, _HASH_BYTES]`: the side of each hyperplane that an image is on."""
    hashes = [
        np.packbits((_compute_edge_features(chunk) - origin) @ _get_hyperplanes() > 0, axis=1)
        for chunk in _split_into_chunks(descriptors)
    ]
    return np.concatenate(hashes)


def _iterate_sort_orders(hashes: np.ndarray) -> Iterator[np.ndarray]:
    """Yields one order `[N]` of the images per pass, in which similar hashes tend to be close."""
    prefix_length = max(math.log2(max(len(hashes), 1) / _WINDOW_SIZE), 0)
    rng = np.random.default_rng(0)
    for _ in range(math.ceil(_EXPECTED_COLLISIONS / _BIT_AGREEMENT**prefix_length)):
        keys = hashes.take(rng.permutation(_HASH_BYTES)[:8], 1).view("<u8")[:, 0]
        yield np.argsort(keys, kind="stable")


def _get_words(hashes: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Returns the hashes of `indices` as contiguous uint64 `[4, len(indices)]`."""
    return np.ascontiguousarray(hashes.take(indices, 0).view(np.uint64).T)


def _count_differing_bits(first_words: np.ndarray, second_words: np.ndarray) -> np.ndarray:
    return np.bitwise_count(first_words ^ second_words).sum(0, np.int16)


def find_components(descriptors: np.ndarray, radius: float) -> np.ndarray:
    """Returns component indices `[N]`, which are equal for images that near-duplicates connect."""
    components = np.arange(len(descriptors))
    hashes = _compute_hashes(descriptors, _compute_origin(descriptors))
    for order in _iterate_sort_orders(hashes):
        words, sorted_components = _get_words(hashes, order), components[order]
        # Each image's one candidate is its closest successor in another component.
        best_counts = np.full(len(order), _MAX_HAMMING_DISTANCE, np.int16)
        best_offsets = np.zeros(len(order), int)
        for offset in range(1, _WINDOW_SIZE + 1):
            counts = _count_differing_bits(words[:, :-offset], words[:, offset:])
            rows = np.flatnonzero(counts < best_counts[:-offset])
            rows = rows[sorted_components[rows] != sorted_components[rows + offset]]
            best_counts[rows], best_offsets[rows] = counts[rows], offset
        rows = np.flatnonzero(best_offsets)
        pairs = order[np.stack([rows, rows + best_offsets[rows]])]
        pairs = pairs[:, compute_distances(*descriptors[pairs]) < radius]
        components = _merge_components(components, pairs)
    return components


def _merge_components(components: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Returns `components` `[N]` with those of each of `pairs` `[2, P]` merged."""
    if not pairs.size:
        return components
    from scipy.sparse import coo_array, csgraph  # Importing SciPy takes 0.3 s.

    edges = np.ones(pairs.shape[1], bool), tuple(components[pairs])
    graph = coo_array(edges, shape=(len(components),) * 2)
    return csgraph.connected_components(graph, directed=False)[1][components]


def find_matches(queries: np.ndarray, references: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Returns a mask over the descriptors `queries` of those within the radius of any reference.

    Args:
        references: R descriptors of the same kind.
        radii: The radius of each reference, `[R]`.
    """
    is_match = np.zeros(len(queries), bool)
    for radius in np.unique(radii) if len(queries) else ():
        is_match |= _match_within_radius(queries, references[radii == radius], radius)
    return is_match


def _match_within_radius(queries: np.ndarray, references: np.ndarray, radius: float) -> np.ndarray:
    is_match = np.zeros(len(queries), bool)
    origin = _compute_origin(references)
    hashes = np.concatenate([_compute_hashes(array, origin) for array in (references, queries)])
    offsets = np.arange(-_WINDOW_SIZE // 2, _WINDOW_SIZE // 2)
    for order in _iterate_sort_orders(hashes):
        is_reference = order < len(references)
        positions = np.flatnonzero(~is_reference & ~np.pad(is_match, (len(references), 0))[order])
        # Each query's one candidate is the closest of the references around it.
        neighbour_ranks = is_reference.cumsum()[positions] + offsets[:, None]
        neighbours = order[is_reference].take(neighbour_ranks, mode="clip")
        words = _get_words(hashes, order[positions])
        counts = np.stack([_count_differing_bits(words, _get_words(hashes, n)) for n in neighbours])
        columns = np.flatnonzero(counts.min(0) < _MAX_HAMMING_DISTANCE)
        rows = order[positions[columns]] - len(references)
        candidates = neighbours[counts[:, columns].argmin(0), columns]
        is_match[rows] = compute_distances(queries[rows], references[candidates]) < radius
    return is_match
