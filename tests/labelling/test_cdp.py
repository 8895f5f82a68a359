import numpy as np

from semisup.labelling import cdp
from tests.labelling.embeddings import make_embeddings


def test_propagate_clusters_splits_a_large_component_at_its_weakest_edge():
    edges = np.array([[0, 1], [1, 2], [2, 3], [3, 4], [6, 7]])
    scores = np.array([0.9, 0.9, 0.5, 0.9, 0.5])
    clusters = cdp.propagate_clusters(edges, scores, node_count=8, max_cluster_size=3)
    members = [np.flatnonzero(clusters == index).tolist() for index in range(clusters.max() + 1)]
    assert sorted(members) == [[0, 1, 2], [3, 4], [6, 7]] and clusters[5] == -1


def test_cluster_pool_generalises_to_unlabelled_identities():
    identities = np.arange(400) % 50
    labelled, pool = (make_embeddings(identities, 0.7, 3, seed) for seed in (0, 1))
    _, clusters = cdp.cluster_pool(
        labelled, identities, pool, neighbour_count=15, threshold=0.9, max_cluster_size=600
    )
    assert (clusters >= 0).mean() > 0.9 and 45 <= clusters.max() < 60
    assert all(len(set(identities[clusters == index])) == 1 for index in range(clusters.max() + 1))
