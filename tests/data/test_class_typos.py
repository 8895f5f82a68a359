from collections import Counter

import pytest

from semisup.data.class_typos import find_probable_typos

CLASSES = ("frog", "cat", "aeroplane", "Zoë Smith", "person_011", "a", "7", "P1", "猫")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *[(name, "frog") for name in ("frgo", "frogs", "fog", "frog.", "frog1")],
        *[(name, "person_011") for name in ("person_11", "person 011", "persno_012", "person_0l1")],
        ("ct", "cat"),
        ("airoplain", None),
        ("airoplane", "aeroplane"),
        ("zoe_smith", "Zoë Smith"),
        *[(name, None) for name in ("person_012", "person_1011", "b", "8", "-7", "P12", "Q1")],
        *[(name, None) for name in ("dog", "Sam Smith", "犬")],
    ],
)
def test_new_name_is_matched_to_the_class_that_it_misspells(name, expected):
    assert find_probable_typos(Counter([name]), CLASSES).get(name) == expected


def test_rare_new_name_is_matched_to_a_frequent_new_name():
    counts = Counter(["hrose", "horse", "horse", "item1", "item2"])
    assert find_probable_typos(counts, ()) == {"hrose": "horse"}
