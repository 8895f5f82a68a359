"""Runs the grids behind the expression study's tables and its Figure 6, then reports them."""

from pathlib import Path

from experiments.commands import run_script
from experiments.grids import Grid, GridFactory, run_grids

_CONFIG_FILE = Path(__file__).with_name("expression_study.py")
_STUDY_METHODS = [
    "pi_model",
    "mean_teacher",
    "vat",
    "uda",
    "pseudo_label",
    "mixmatch",
    "remixmatch",
    "fixmatch",
]


def build_decay_grid(step_count: int) -> Grid:
    """Returns Mean Teacher with the decays 0.9 to 0.9999, as spans of `step_count`."""
    spans = {min(horizon / step_count, 1.0) for horizon in (10, 100, 1000, 10_000)}
    return {"method": ["mean_teacher"], "ema_span": sorted(spans)}


GRIDS: dict[str, Grid | GridFactory] = {
    "table1": {"method": _STUDY_METHODS, "labels_per_class": [10, 25, 100, 250]},
    "table2": {"method": ["supervised"], "labels_per_class": [250, None]},
    # The released configs give the values of Figure 6(b). The others bracket the defaults.
    "figure6a": {"method": ["pseudo_label"], "options.weight": [0.5, 1.0, 2.0, 4.0]},
    "figure6b": {"method": ["mixmatch"], "options.weight": [0.01, 0.1, 1.0, 10.0, 100.0]},
    "figure6c": build_decay_grid,
    "figure6d": {"method": ["fixmatch"], "options.threshold": [0.8, 0.9, 0.95, 0.99]},
}


def main(argv: list[str]) -> None:
    # The tables share a report. Each sweep has its own, so that it adds no rows to them.
    grids = {name: [grid] for name, grid in GRIDS.items()}
    run_grids(
        argv, __doc__, _CONFIG_FILE, grids, lambda name: "tables" if "table" in name else name
    )


if __name__ == "__main__":
    run_script(main)
