import numpy as np

from semisup.labelling.open_set import cluster_online
from tests.labelling.embeddings import l2_normalise, make_embeddings


def test_cluster_online_matches_a_sequential_loop():
    identities = np.random.default_rng(1).integers(90, size=600)
    embeddings = make_embeddings(identities, 0.8, agent_count=2)
    expected_prototypes, expected_assignments = [], []
    for embedding in embeddings:
        cosines = [(embedding * prototype).sum(1).mean() for prototype in expected_prototypes]
        if max(cosines, default=-1) > 0.5:
            expected_assignments.append(index := np.argmax(cosines))
            updated = 0.9 * expected_prototypes[index] + 0.1 * embedding
            expected_prototypes[index] = l2_normalise(updated)
        else:
            expected_assignments.append(len(expected_prototypes))
            expected_prototypes.append(embedding)
    assignments, prototypes = cluster_online(embeddings, 0.5)
    assert assignments.tolist() == expected_assignments and 90 < len(expected_prototypes) < 300
    np.testing.assert_allclose(prototypes, expected_prototypes, atol=1e-5)
