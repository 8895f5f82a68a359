"""The scores, in percent, that the two reproduced papers published.

`published_scores/roy_etemad_2022.csv`: "Analysis of Semi-Supervised Methods for Facial Expression
Recognition", ACII 2022, Tables I and II.

`published_scores/liu_2022.csv`: "Boosting Semi-Supervised Face Recognition with Noise Robustness",
Tables II to VIII except V. Its variant `M5A3` means 5 agents and alpha 3.

`published_scores/liu_2022_labels.csv`: that paper's Table V, by stage summary key.
"""

import csv
import functools
from collections.abc import Mapping
from importlib import resources
from typing import Any

from ml_collections import ConfigDict

from semisup.reporting.groups import BASELINE_METHOD, Setting

_EXPRESSION_FILE = "roy_etemad_2022.csv"
_FACE_FILE = "liu_2022.csv"
_LABEL_FILE = "liu_2022_labels.csv"
_FACE_KEY_COLUMNS = ("dataset", "setting", "method", "head", "variant")
_CAVEATS = {
    _EXPRESSION_FILE: (
        "Scores in brackets are Roy and Etemad's (2022): one seed, 2^20 steps of a larger network, "
        "probably at the best checkpoint and, for FER2013, on both test splits together."
    ),
    _FACE_FILE: ("Scores in brackets are Liu et al.'s (2022): one seed, without flip averaging."),
}


@functools.cache
def _read_rows(file_name: str) -> list[dict[str, str]]:
    file = resources.files("semisup.reporting") / "published_scores" / file_name
    return list(csv.DictReader(file.read_text("utf-8").splitlines()))


def get_caveats(data_names: set[str]) -> list[str]:
    """Returns how each paper's protocol differs, for the papers that use one of `data_names`."""
    return [
        caveat
        for file_name, caveat in _CAVEATS.items()
        if any(row["dataset"] in data_names for row in _read_rows(file_name))
    ]


def get_expression_accuracies(setting: Setting) -> dict[str, float]:
    """Returns Roy and Etemad's accuracies by method; empty if the study did not run `setting`."""
    if setting.labelled_fraction or setting.label_noise or setting.known_fraction < 1:
        return {}
    key = setting.data_name, str(setting.labels_per_class or "all")
    return {
        row["method"]: float(row["accuracy"])
        for row in _read_rows(_EXPRESSION_FILE)
        if (row["dataset"], row["labels_per_class"]) == key
    }


def get_best_semi_supervised_accuracy(setting: Setting) -> float | None:
    """Returns the highest accuracy in the column of Table I for `setting`, if there is one."""
    accuracies = get_expression_accuracies(setting)
    accuracies.pop(BASELINE_METHOD, None)
    return max(accuracies.values(), default=None)


def get_face_metric_names() -> list[str]:
    """Returns the names of Liu et al.'s metrics, in the order of their Table IV."""
    return [name for name in _read_rows(_FACE_FILE)[0] if name not in ("table", *_FACE_KEY_COLUMNS)]


def get_face_scores(dataset_name: str, config: ConfigDict | Mapping[str, Any]) -> dict[str, float]:
    """Returns Liu et al.'s scores by metric name; empty if the paper has no row for `config`."""
    key = (
        dataset_name,
        _format_face_setting(dataset_name, config),
        config["method"],
        config["head"]["name"],
        _format_face_variant(config["options"]),
    )
    for row in _read_rows(_FACE_FILE):
        if tuple(row[column] for column in _FACE_KEY_COLUMNS) == key:
            return {name: float(row[name]) for name in get_face_metric_names() if row[name]}
    return {}


def get_label_statistics(
    dataset_name: str, config: ConfigDict | Mapping[str, Any]
) -> dict[str, str]:
    """Returns Table V's formatted values by stage summary key; empty if it lacks `config`."""
    options = config["options"]
    # Table V names no variant. Its first row is the run of Figure 6, which has M3A2's scores.
    if (
        (dataset_name, config["method"], config["labelled_fraction"]) != ("msceleb", "nroll", 0.2)
        or _format_face_variant(options) != "M3A2"
        or config["label_noise"]
        or options["open_set"]
    ):
        return {}
    rows = (row for row in _read_rows(_LABEL_FILE) if int(row["rounds"]) == options["rounds"])
    return {key: row[key] for row in rows for key in ("labels", "estimated_noise_paper")}


def _format_face_setting(dataset_name: str, config: ConfigDict | Mapping[str, Any]) -> str | None:
    """Returns the value of the `setting` column, or `None` if the paper has no such experiment."""
    options, chunk_count = config["options"], round(1 / (config["labelled_fraction"] or 1))
    if dataset_name == "casia":
        return f"{config['label_noise'] * 100:g}% noise" if chunk_count == 1 else None
    if options.get("open_set"):
        return "open set"
    # The paper labels one chunk, and runs a round on each of the others.
    if not config["label_noise"] and options.get("rounds", chunk_count - 1) == chunk_count - 1:
        return f"1/{chunk_count} labelled"
    return None


def _format_face_variant(options: ConfigDict | Mapping[str, Any]) -> str:
    if "alpha" not in options or "agents" not in options:
        return ""
    peer_count = options["agents"] - 1
    alpha = options["alpha"] or peer_count
    # The ring order has no effect when every agent sends to all of its peers.
    suffix = " unshuffled" if not options["shuffle"] and alpha < peer_count else ""
    return f"M{options['agents']}A{alpha}{suffix}"
