"""`demo`: trains on scikit-learn's handwritten digits, with few labels and with noisy labels."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

from semisup.config.loading import load_config
from semisup.data.arrays import from_arrays
from semisup.data.names import TRAIN
from semisup.fileio.atomic import PathLike
from semisup.training.results import RunResult
from semisup.workflows.audit import audit
from semisup.workflows.train import train

_COMMON_OVERRIDES = {
    "image_size": 16,
    "model.width": 16,
    "optimiser.learning_rate": 0.015,
    "augment.flip": False,  # Digits are not invariant to horizontal flips.
}
_FEW_LABELS = _COMMON_OVERRIDES | {"labels_per_class": 3, "steps": 800}
_NOISY_LABELS = _COMMON_OVERRIDES | {
    "labels_per_class": 40,
    "label_noise": 0.4,
    "steps": 400,
    "gather_sizes": 1,
    "augment.labelled_strong": 0.0,
    "model.blocks": 2,
}
_OVERRIDES_BY_RUN: dict[str, dict[str, Any]] = {
    "supervised": _FEW_LABELS | {"method": "supervised"},
    # The classes are balanced, so full distribution alignment is appropriate.
    "fixmatch": _FEW_LABELS | {"method": "fixmatch", "options.alignment": 1.0},
    "trusting": _NOISY_LABELS | {"method": "supervised"},
    "groupnet": _NOISY_LABELS | {"method": "groupnet", "options.agents": 2},
}


def demo(seed: int = 0, workdir: PathLike | None = None) -> dict[str, RunResult]:
    """Trains two pairs of runs. Both runs of a pair use the same labels.

    Args:
        seed: Selects the labels and the initial weights.
        workdir: The directory that keeps the runs. By default they are deleted.

    Returns:
        The result of `train` for "supervised" and "fixmatch", which have few labels, and for
        "trusting" (the supervised method) and "groupnet", which have injected label noise. The
        last result also has "audit": "planted" is the number K of corrupted labels, and "found" is
        how many of them are in the first K rows of the audit.
    """
    digits = load_digits()
    images = np.round(digits.images * 255 / 16).astype(np.uint8)
    dataset = from_arrays(images, digits.target, holdout=0.3)
    results = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(workdir or temporary_directory)
        for name, overrides in _OVERRIDES_BY_RUN.items():
            config = load_config("quick", overrides | {"seed": seed, "split_seed": seed})
            results[name] = train(config, dataset, directory / name)
        issues = [issue for issue in audit(directory / "groupnet", dataset) if issue.split == TRAIN]
    is_corrupted = [issue.label != str(digits.target[int(issue.path)]) for issue in issues]
    corrupted_count = sum(is_corrupted)
    results["groupnet"]["audit"] = {
        "planted": corrupted_count,
        "found": sum(is_corrupted[:corrupted_count]),
    }
    return results
