import pytest

from semisup.reporting import published
from semisup.reporting.groups import Setting

FER2013 = Setting("fer2013", 250, labelled_fraction=None, label_noise=0.0, known_fraction=1.0)


def make_face_config(method, label_noise=0.0, labelled_fraction=None, head="arc", **options):
    return {
        "method": method,
        "label_noise": label_noise,
        "labelled_fraction": labelled_fraction,
        "head": {"name": head},
        "options": options,
    }


def test_get_expression_accuracies_returns_column_of_both_tables():
    accuracies = published.get_expression_accuracies(FER2013)
    assert (len(accuracies), accuracies["fixmatch"], accuracies["supervised"]) == (9, 62.2, 53.58)
    fully_labelled = FER2013._replace(labels_per_class=None)
    assert published.get_expression_accuracies(fully_labelled) == {"supervised": 64.57}
    assert published.get_best_semi_supervised_accuracy(fully_labelled) is None
    assert (
        published.get_best_semi_supervised_accuracy(FER2013._replace(labels_per_class=25)) == 55.22
    )


@pytest.mark.parametrize(
    "change",
    [
        {"data_name": "digits"},
        {"labels_per_class": 7},
        {"label_noise": 0.1},
        {"known_fraction": 0.5},
    ],
)
def test_get_expression_accuracies_is_empty_for_unpublished_setting(change):
    assert published.get_expression_accuracies(FER2013._replace(**change)) == {}


@pytest.mark.parametrize(
    ("dataset_name", "config", "expected"),
    [
        ("casia", make_face_config("supervised", 0.3), 90.70),
        ("casia", make_face_config("groupnet", 0.5, agents=5, alpha=None, shuffle=False), 91.97),
        ("casia", make_face_config("groupnet", 0.5, agents=5, alpha=2, shuffle=False), 89.67),
        ("casia", make_face_config("supervised", 0.3, labelled_fraction=0.2), None),
        ("msceleb", make_face_config("vat", labelled_fraction=0.2, head="softmax"), 56.62),
        ("msceleb", make_face_config("self_training", open_set=True), 99.19),
        ("msceleb", make_face_config("self_training", labelled_fraction=0.2, rounds=2), None),
        ("lfw", make_face_config("supervised"), None),
    ],
)
def test_get_face_scores_selects_row_for_config(dataset_name, config, expected):
    assert published.get_face_scores(dataset_name, config).get("blufr vr@1e-03") == expected
