"""Train every combination of some config values, skipping completed runs."""

import re
from argparse import ArgumentParser, Namespace

import semisup
from semisup.cli.output import print_csv
from semisup.cli.overrides import accept_overrides, parse_overrides
from semisup.errors import TrainingDiverged, UserError
from semisup.training.allocator import keep_freed_memory

_SPLITS = ("validation", "test")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        default="quick",
        metavar="PRESET[:METHOD]",
        help="as for train (default: quick)",
    )
    parser.add_argument("--data", required=True, help="a prepared directory or tfds:NAME")
    parser.add_argument(
        "--workdir", required=True, metavar="DIR", help="gets a subdirectory per run"
    )
    parser.add_argument(
        "--grid",
        required=True,
        nargs="+",
        action="extend",
        metavar="KEY=A,B",
        help="the values to combine; keys joined by + take the same value, as in "
        "seed+split_seed=0,1,2",
    )
    parser.add_argument(
        "--shard",
        default="1/1",
        metavar="I/N",
        help="train every Nth run, starting with the Ith, counted from 1 (default: 1/1)",
    )
    accept_overrides(parser)


def call_workflow(arguments: Namespace) -> None:
    overrides = parse_overrides(arguments.unparsed)
    grid, shard = _parse_grid(arguments.grid), _parse_shard(arguments.shard)
    keep_freed_memory()
    results = semisup.sweep(
        arguments.config, arguments.data, arguments.workdir, grid, overrides=overrides, shard=shard
    )
    rows = (
        [name, "diverged" if result is None else "finished"]
        + [(result or {}).get(split, {}).get("accuracy", "") for split in _SPLITS]
        for name, result in results.items()
    )
    print_csv(["run", "status", *(f"{split}_accuracy" for split in _SPLITS)], rows)
    if diverged_count := sum(result is None for result in results.values()):
        raise TrainingDiverged(f"{diverged_count} of {len(results)} runs diverged.")


def _parse_grid(axes: list[str]) -> dict[str, list[str]]:
    grid = {}
    for axis in axes:
        key, _, values = axis.removeprefix("config.").partition("=")
        if not values or key in grid:
            raise UserError(f"Cannot parse --grid {axis}. Give each key once, as KEY=A,B.")
        grid[key] = [value.strip() for value in values.split(",")]
    return grid


def _parse_shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise UserError(f"Cannot parse --shard {text}. Write it as I/N, such as 2/8.")
    return int(match[1]), int(match[2])
