"""Class name normalisation."""

from semisup.data.names import encode_labels, map_class_indices


def test_encode_labels_uses_natural_order_and_most_frequent_spelling():
    labels = ["10", "2.0", "2", "Happy", "happy ", "Happy", " ", None]
    assert encode_labels(labels) == (("2", "10", "Happy"), [1, 0, 0, 2, 2, 2, -1, -1])


def test_map_class_indices_matches_by_name_and_preserves_unlabelled():
    lookup = map_class_indices(["Sad", "angry", "happy"], ["happy", "sad"])
    assert lookup[[0, 1, 2, -1]].tolist() == [1, -1, 0, -1]
