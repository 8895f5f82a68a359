"""Splits and classes that directory names imply."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from semisup.data.sources.layout import label_by_directories
from semisup.errors import UserError


def label_directories(directories):
    """Returns "split/label" for an image in each of `directories`."""
    result = label_by_directories([f"{directory}/1.png" for directory in directories], "root")
    return [f"{split}/{label or ''}" for label, split in result.values()]


@pytest.mark.parametrize(
    "expected",
    [
        {"train/a/images": "train/a", "val/images": "validation/", "test/unknown": "test/"},
        {"seg_train/a": "train/a", "seg_test/a": "test/a", "seg_pred": "train/"},
        {"x_train/x_train/a": "train/a", "x_test/x_test/a": "test/a", "x_pred/x_pred": "train/"},
        {"trainset/a": "train/a", "TestImages/a": "test/a"},
        {"train/a": "train/a", "test1": "test/"},
        {"export/train/a": "train/a", "export/valid/a": "validation/a"},
        {"root/a": "train/a", "root/b": "train/b"},
        {"train/images/a": "train/a", "train/images/b": "train/b", "val/a": "validation/a"},
        {
            "train/images": "train/images",
            "train/text": "train/text",
            "val/images": "validation/images",
        },
        {"train/ann": "train/ann", "test/bob": "test/bob", "test/cy": "test/cy"},
        {"bullet_train": "train/bullet_train", "test_tube": "train/test_tube"},
        {"test1": "train/test1", "test2": "train/test2"},
        {"ann/2020": "train/ann", "ann/2021": "train/ann"},
        {"root": "train/root"},
    ],
    ids=lambda expected: "+".join(expected),
)
def test_directories_give_splits_and_classes(expected):
    assert label_directories(expected) == list(expected.values())


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (["a", "A", "b"], "'A' and 'a' differ only in case"),
        (["train/Happy", "train/happy", "test/happy"], "'Happy' and 'happy' differ only in case"),
        (["train/a", "train/b", "val/photos"], "'photos', is not a class of the train split"),
        (["seg_train/a", "seg_test/a", "notes"], "look like splits.*notes"),
    ],
)
def test_ambiguous_directories_are_rejected(directories, message):
    with pytest.raises(UserError, match=message):
        label_directories(directories)


@given(
    st.sampled_from(["{}", "cars_{}", "{}_set", "{}2017", "my-data {}", "all/{}", "{0}/{0}"]),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.sets(st.sampled_from(["train", "test_tube", "images", "a", "7"]), min_size=2),
)
def test_split_directory_names_do_not_change_the_result(template, change_case, classes):
    pairs = [(split, name) for split in ("train", "validation", "test") for name in sorted(classes)]
    directories = [f"{template.format(change_case(split))}/{name}" for split, name in pairs]
    assert label_directories(directories) == [f"{split}/{name}" for split, name in pairs]
