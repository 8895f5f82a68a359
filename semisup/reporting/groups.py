"""Groups the runs that differ only in their seeds."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from semisup.config.validation import flatten_config
from semisup.methods import METHODS, get_traits
from semisup.presets.keys import RESUMABLE_KEYS
from semisup.reporting.run_summary import RunSummary

BASELINE_METHOD = "supervised"
_SEED_KEYS = {"seed", "split_seed"}


class Setting(NamedTuple):
    """The data and labels that runs must have in common to be compared.

    The fields after `data_name` are config keys. The string form is a value in the CSV files.
    """

    data_name: str
    labels_per_class: int | None
    labelled_fraction: float | None
    label_noise: float
    known_fraction: float

    def __str__(self) -> str:
        text = "all labels"
        if self.labels_per_class:
            text = f"{self.labels_per_class} labels per class"
        elif self.labelled_fraction:
            text = f"{self.labelled_fraction * 100:g}% of the labels"
        if self.known_fraction < 1:
            text += f" of {self.known_fraction * 100:g}% of the classes"
        if self.label_noise:
            text += f", {self.label_noise * 100:g}% wrong"
        return f"{self.data_name}, {text}"


@dataclasses.dataclass(frozen=True)
class Group:
    """The runs of one config, with different seeds.

    Attributes:
        variant: The config values that distinguish it from the method's other groups in `setting`.
    """

    setting: Setting
    method: str
    variant: dict[str, Any]
    runs: list[RunSummary]

    @property
    def name(self) -> str:
        values = ", ".join(f"{key}={value}" for key, value in self.variant.items())
        return f"{self.method} ({values})" if values else self.method

    @property
    def first_run(self) -> RunSummary:
        """The run that represents the group where results are not averaged."""
        return self.runs[0]

    @property
    def is_baseline(self) -> bool:
        return self.method == BASELINE_METHOD

    @property
    def filters_labels(self) -> bool:
        """Whether the method is for noisy labels rather than for unlabelled images."""
        return get_traits(self.method).filters_labels

    @property
    def has_test_accuracy(self) -> bool:
        return self.first_run.has_test_accuracy

    @property
    def mean_accuracy(self) -> float:
        return float(np.mean([run.test_accuracy for run in self.runs]))

    @property
    def accuracy_std(self) -> float | None:
        """The sample standard deviation over the seeds; `None` for one run."""
        accuracies = [run.test_accuracy for run in self.runs]
        return float(np.std(accuracies, ddof=1)) if len(accuracies) > 1 else None


def group_by[Item, Key: Hashable](
    items: Iterable[Item], get_key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    """Returns `items` by key, with keys and items in their original order."""
    items_by_key = defaultdict(list)
    for item in items:
        items_by_key[get_key(item)].append(item)
    return dict(items_by_key)


def get_most_accurate(groups: Iterable[Group]) -> Group:
    """Returns the group with the highest mean test accuracy."""
    return max(groups, key=lambda group: group.mean_accuracy)


def group_runs(summaries: list[RunSummary]) -> list[Group]:
    """Returns a group per setting and config: fewest labels first, then in `METHODS` order."""
    data_names = _get_data_names(summaries)

    def get_setting_and_method(summary: RunSummary) -> tuple[Setting, str]:
        run = summary.run
        values = (run.config[key] for key in Setting._fields[1:])
        return Setting(data_names[str(run.fingerprint)], *values), run.config.method

    groups = []
    for (setting, method), method_runs in group_by(summaries, get_setting_and_method).items():
        varying_keys = _find_varying_keys([_get_compared_values(run) for run in method_runs])
        for runs in group_by(method_runs, lambda run: str(_get_compared_values(run))).values():
            values = _get_compared_values(runs[0])
            variant = {key: values.get(key) for key in varying_keys}
            groups.append(Group(setting, method, variant, runs))
    return sorted(groups, key=_get_sort_key)


def _get_data_names(summaries: list[RunSummary]) -> dict[str, str]:
    """Returns names by fingerprint. Different data sets with one name get the suffixes #2, #3..."""
    names: dict[str, str] = {}
    all_runs = [summary.run for summary in summaries]
    for name, runs in group_by(all_runs, lambda run: run.data_name).items():
        for index, fingerprint in enumerate(dict.fromkeys(str(run.fingerprint) for run in runs)):
            names.setdefault(fingerprint, f"{name} #{index + 1}" if index else name)
    return names


def _get_compared_values(summary: RunSummary) -> dict[str, Any]:
    """Returns the config values that affect the result, except the seeds, by dotted key."""
    values = flatten_config(summary.run.config)
    return {key: values[key] for key in sorted(values.keys() - _SEED_KEYS - RESUMABLE_KEYS)}


def _find_varying_keys(configs: list[dict[str, Any]]) -> list[str]:
    keys = sorted({key for config in configs for key in config})
    return [key for key in keys if any(other.get(key) != configs[0].get(key) for other in configs)]


def _get_sort_key(group: Group) -> tuple[str, float, float, float, float, int]:
    setting, method_names = group.setting, list(METHODS)
    return (
        setting.data_name,
        setting.labels_per_class or np.inf,
        setting.labelled_fraction or np.inf,
        setting.known_fraction,
        setting.label_noise,
        method_names.index(group.method) if group.method in METHODS else len(METHODS),
    )
