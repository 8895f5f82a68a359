"""Paired comparisons of each method with the supervised baseline on the same labels."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from semisup.reporting.groups import Group, group_by


class AccuracyGain(NamedTuple):
    """A difference in test accuracy. `margin` is the half-width of its 95% interval."""

    mean: float
    margin: float
    label_set_count: int


def compute_accuracy_gain(group: Group, baseline: Group) -> AccuracyGain | None:
    """Returns the gain over runs paired by label set, or `None` if no runs can be paired.

    The interval is the wider of two: over the test images, and over the label sets.
    """
    correct, baseline_correct = _compute_correct_rates(group), _compute_correct_rates(baseline)
    label_sets = [digest for digest in correct if digest in baseline_correct]
    if not label_sets:
        return None
    differences = np.array([correct[digest] - baseline_correct[digest] for digest in label_sets])
    margin = max(
        stats.t.ppf(0.975, len(sample) - 1) * stats.sem(sample) if len(sample) > 1 else 0.0
        for sample in (differences.mean(0), differences.mean(1))
    )
    return AccuracyGain(float(differences.mean()), float(margin), len(label_sets))


def describe_comparisons(groups: list[Group]) -> dict[str, list[str]]:
    """Returns a sentence per group other than the baselines, by section heading."""
    sections = group_by(
        (group for group in groups if not group.is_baseline),
        lambda group: f"Did {_describe_treatment(group)} help? {group.setting}",
    )
    return {
        heading: [_describe_gain(group, groups) for group in section_groups]
        for heading, section_groups in sections.items()
    }


def _compute_correct_rates(group: Group) -> dict[str, np.ndarray]:
    """Returns, by label set, the fraction of runs that classify each test image correctly `[N]`."""
    return {
        digest: np.mean([run.test_labels == run.test_predictions for run in runs], 0)
        for digest, runs in group_by(group.runs, lambda run: run.label_set_digest).items()
    }


def _describe_treatment(group: Group) -> str:
    return "filtering noisy labels" if group.filters_labels else "the unlabelled images"


def _describe_gain(group: Group, groups: list[Group]) -> str:
    """Returns one sentence on `group` against the best supervised config in its setting."""
    baselines = [other for other in groups if other.is_baseline and other.setting == group.setting]
    gains = [gain for baseline in baselines if (gain := compute_accuracy_gain(group, baseline))]
    if not gains:
        return f"{group.name}: train `supervised` on the same labels to measure its gain."
    mean, margin, label_set_count = min(gains)
    outcome = "made no clear difference"
    if abs(mean) > margin:
        outcome = "helped" if mean > 0 else "hurt"
    basis = "one label set" if label_set_count == 1 else f"{label_set_count} label sets"
    return (
        f"{group.name}: {_describe_treatment(group)} {outcome}: {mean * 100:+.1f} points against "
        f"supervised (95% interval {(mean - margin) * 100:+.1f} to {(mean + margin) * 100:+.1f}, "
        f"{basis}, {len(group.first_run.test_labels):,} test images)."
    )
