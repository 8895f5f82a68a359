"""Synthetic embeddings and their pairs, for the tests of verification metrics."""

import numpy as np

# Small enough to split a few hundred embeddings into many blocks.
PAIRS_PER_BLOCK = 5000


def make_embeddings(identities, seed=0, deviation=1.0):
    """Returns unit vectors `[N, 8]`: a centre per identity, plus Gaussian noise."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(identities.max() + 1, 8))
    vectors = centres[identities] + deviation * rng.normal(size=(len(identities), 8))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype("f")


def list_all_pairs(embeddings, identities):
    """Returns whether each unordered pair is genuine, and its cosine."""
    first, second = np.triu_indices(len(identities), 1)
    return identities[first] == identities[second], (embeddings @ embeddings.T)[first, second]
