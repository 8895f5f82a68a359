"""The `semisup` command. Results go to standard output, and progress to standard error.

Each command is a module with `add_arguments(parser)` and `call_workflow(arguments)`; its docstring
is its help text. No module here imports NumPy or JAX before a command runs.
"""

import argparse
import os
from collections.abc import Sequence

from semisup import __version__
from semisup.cli import (
    audit,
    demo,
    embed,
    evaluate,
    export,
    label,
    predict,
    prepare,
    relabel,
    report,
    suggest,
    sweep,
    train,
    verify,
)
from semisup.cli.execution import run_command

_COMPILATION_CACHE_BYTES = 2 << 30
_COMMAND_MODULES = (
    *(demo, prepare, relabel, train, evaluate, predict),
    *(embed, verify, audit, suggest, label, export, sweep, report),
)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    parser = _build_parser()
    arguments, unparsed = parser.parse_known_args(argv)
    if unparsed and not arguments.accepts_overrides:
        parser.error(f"unrecognized arguments: {' '.join(unparsed)}")
    arguments.unparsed = unparsed
    _enable_compilation_cache()
    return run_command(lambda: arguments.call_workflow(arguments), arguments.command_parser)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="semisup", description="Train image models from few labels or noisy labels."
    )
    parser.add_argument("--version", action="version", version=f"semisup {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMAND_MODULES:
        summary, name = module.__doc__, module.__name__.rpartition(".")[2]
        command_parser = subparsers.add_parser(
            name, help=summary, description=summary, allow_abbrev=False
        )
        command_parser.set_defaults(
            call_workflow=module.call_workflow,
            command_parser=command_parser,
            accepts_overrides=False,
        )
        module.add_arguments(command_parser)
    return parser


def _enable_compilation_cache() -> None:
    """Enables JAX's persistent cache unless the user configured it. JAX reads this on import."""
    from platformdirs import user_cache_path  # Slow to import, and `--help` does not need it.

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(user_cache_path("semisup") / "compiled")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_COMPILATION_CACHE_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
