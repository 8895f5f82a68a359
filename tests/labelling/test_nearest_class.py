import numpy as np

from semisup.labelling.nearest_class import NearestClassIndex
from tests.labelling.embeddings import l2_normalise


def test_find_nearest_searches_all_agents_tiles_and_sub_centres():
    rng = np.random.default_rng(0)
    class_vectors = l2_normalise(rng.normal(size=(3, 2, 8, 301)), axis=2)
    embeddings = l2_normalise(rng.normal(size=(700, 3, 8)))
    expected = np.einsum("nad,akdc->nakc", embeddings, class_vectors).max((1, 2))
    index = NearestClassIndex(list(class_vectors), classes_per_tile=128)
    cosines, classes = index.find_nearest(embeddings)
    np.testing.assert_allclose(cosines, expected.max(1), atol=1e-6)
    np.testing.assert_array_equal(classes, expected.argmax(1))
