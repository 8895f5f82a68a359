"""Measures the time and memory of the streaming algorithms on generated embeddings.

Each case runs in its own process, and prints a JSON line. `extra_gb` is the peak memory beyond the
embeddings; it includes the libraries and the class vectors.
"""

import json
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from experiments.measurement import call_in_subprocess, get_peak_memory_gb, measure_seconds
from semisup.evaluation.protocols import megaface
from semisup.labelling import noise
from semisup.labelling.nearest_class import NearestClassIndex

EMBEDDING_SIZE, IDENTITY_COUNT = 512, 85_000
# The size of MegaFace's probe set.
PROBE_COUNT, PROBE_IDENTITY_COUNT = 3530, 80
_MATRIX_SIDE = 4096


def _generate_embeddings(count: int, seed: int) -> np.ndarray:
    embeddings = np.random.default_rng(seed).standard_normal((count, EMBEDDING_SIZE), np.float32)
    embeddings /= np.sqrt(np.vecdot(embeddings, embeddings))[:, None]
    return embeddings


def _get_extra_memory_gb(embeddings: np.ndarray) -> float:
    return get_peak_memory_gb() - embeddings.nbytes / 1e9


def measure_matmul_rate() -> dict[str, float]:
    """Returns the best rate of a large matrix product, in NumPy or in JAX."""
    matrix = np.random.default_rng(0).random((_MATRIX_SIDE, _MATRIX_SIDE), np.float32)
    jax_matrix = jnp.asarray(matrix)
    products = (lambda: matrix @ matrix, lambda: jax.block_until_ready(jax_matrix @ jax_matrix))
    return {"gflops": 2 * _MATRIX_SIDE**3 / min(map(measure_seconds, products * 3)) / 1e9}


def measure_labelling(image_count: int) -> dict[str, float]:
    """Times the search for each image's nearest identity, and a noise estimate of random labels."""
    embeddings = _generate_embeddings(image_count, 0)
    class_vectors = _generate_embeddings(IDENTITY_COUNT, 1).T[None]
    labels = np.random.default_rng(2).integers(IDENTITY_COUNT, size=image_count)
    search_seconds = measure_seconds(
        lambda: NearestClassIndex([class_vectors]).find_nearest(embeddings[:, None])
    )

    def estimate_noise() -> None:
        indices = noise.sample_indices(labels)
        noise.estimate_noise(embeddings[indices], labels[indices])

    return {
        "scoring_seconds": search_seconds,
        "gflops": 2 * image_count * IDENTITY_COUNT * EMBEDDING_SIZE / search_seconds / 1e9,
        "noise_seconds": measure_seconds(estimate_noise),
        "extra_gb": _get_extra_memory_gb(embeddings),
    }


def measure_megaface(distractor_count: int) -> dict[str, float]:
    """Times MegaFace's metrics for its probes against `distractor_count` distractors."""
    distractors = _generate_embeddings(distractor_count, 0)
    probes = _generate_embeddings(PROBE_COUNT, 1)
    chunk_size = megaface.DISTRACTOR_CHUNK_SIZE
    chunks = np.split(distractors, range(chunk_size, distractor_count, chunk_size))
    identities = np.arange(PROBE_COUNT) % PROBE_IDENTITY_COUNT
    seconds = measure_seconds(
        lambda: megaface.compute_metrics(probes, identities, chunks, distractor_count)
    )
    return {"seconds": seconds, "extra_gb": _get_extra_memory_gb(distractors)}


def main() -> None:
    cases: dict[str, tuple[Callable[..., dict[str, float]], tuple[int, ...]]] = {
        "product_rate": (measure_matmul_rate, ()),
        "labelling 20000": (measure_labelling, (20_000,)),
        "labelling 200000": (measure_labelling, (200_000,)),
        "distractors 1000000": (measure_megaface, (1_000_000,)),
    }
    for name, (function, arguments) in cases.items():
        metrics = call_in_subprocess(function, *arguments)
        print(json.dumps({"case": name} | {key: round(value, 2) for key, value in metrics.items()}))


if __name__ == "__main__":
    main()
