"""Synthetic embeddings with an agent axis, for the tests of the labelling algorithms."""

import numpy as np


def l2_normalise(vectors, axis=-1):
    return (vectors / np.linalg.norm(vectors, axis=axis, keepdims=True)).astype("f")


def make_embeddings(identities, deviation, agent_count=1, seed=0):
    """Returns unit vectors `[N, agent_count, 64]`: a centre per identity, plus noise.

    The noise scale is log-normal over the images, which gives the genuine pairs a low tail.
    """
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(identities.max() + 1, agent_count, 64))
    scales = deviation * rng.lognormal(0, 0.3, (len(identities), 1, 1))
    noise = scales * rng.normal(size=(len(identities), agent_count, 64))
    return l2_normalise(centres[identities] + noise)
