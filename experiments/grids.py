"""The command line that sweeps a study's named grids and reports them."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import semisup
from semisup.cli import overrides
from semisup.fileio.atomic import require_local_path

Grid = Mapping[str, Sequence[object]]
# Returns a grid whose values depend on the step count of its runs.
GridFactory = Callable[[int], Grid]


def run_grids(
    argv: list[str],
    description: str | None,
    config: str | Path,
    grids: Mapping[str, Sequence[Grid | GridFactory]],
    get_subdirectory: Callable[[str], str] = str,
) -> None:
    """Sweeps the grids that `argv` selects, and prints their reports.

    Args:
        config: A preset, or a config file, whose arguments then come first on the command line.
        grids: The grids that `--only` selects from, by name.
        get_subdirectory: Maps a name to the subdirectory for its runs. Each subdirectory gets one
            report.
    """
    parser = argparse.ArgumentParser(description=description, epilog=overrides.HELP)
    if isinstance(config, Path):
        parser.add_argument("arguments", help=f"the arguments of {config.name}")
    parser.add_argument("data", help="the prepared data set")
    parser.add_argument("workdir", help="the directory for runs and reports")
    parser.add_argument(
        "--only", nargs="+", choices=grids, default=list(grids), help="these grids (default: all)"
    )
    parser.add_argument("--seeds", type=int, default=1, help="seeds per config (default: 1)")
    parser.add_argument(
        "--shard",
        type=int,
        nargs=2,
        default=(1, 1),
        metavar=("I", "N"),
        help="train every Nth run from the Ith, and write no report if N > 1 (default: 1 1)",
    )
    parser.add_argument(
        "--verify", nargs="+", default=[], metavar="PAIRS[=IMAGES]", help="benchmarks for each run"
    )
    arguments, unparsed = parser.parse_known_args(argv)
    config_name = f"{config}:{arguments.arguments}" if isinstance(config, Path) else config
    config_overrides = overrides.parse_overrides(unparsed)
    # A run keeps no weights of its earlier stages, so they are scored during training.
    config_overrides.setdefault("benchmarks", ",".join(arguments.verify))
    step_override = {key: value for key, value in config_overrides.items() if key == "steps"}
    step_count = semisup.load_config(config_name, step_override).steps

    for grid_name in arguments.only:
        directory = require_local_path(arguments.workdir) / get_subdirectory(grid_name)
        for grid in grids[grid_name]:
            if callable(grid):
                grid = grid(step_count)
            results = semisup.sweep(
                config_name,
                arguments.data,
                directory,
                {**grid, "seed+split_seed": range(arguments.seeds)},
                overrides=config_overrides,
                shard=arguments.shard,
            )
            for run_name in (name for name, result in results.items() if result):
                for pairs, _, images in (entry.partition("=") for entry in arguments.verify):
                    semisup.verify(directory / run_name, pairs, images or None)
        if arguments.shard[1] == 1:
            print(semisup.report(directory, directory / "report"))
