"""The command line that all recipes use."""

import argparse
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from semisup.cli.execution import run_command
from semisup.cli.output import print_json
from semisup.fileio.atomic import require_local_path


def run_recipe(
    recipe: Callable[..., Mapping[str, object]],
    inputs: Mapping[str, str],
    *,
    optional_inputs: Mapping[str, str] | None = None,
    flags: Mapping[str, str] | None = None,
    file_options: Mapping[str, str] | None = None,
) -> None:
    """Parses the command line, calls `recipe`, prints its result as JSON, and exits.

    Every mapping is from a parameter of `recipe` to its help text.

    Args:
        inputs: The positional paths.
        optional_inputs: The positional paths that may be omitted. The path `out` follows them.
        flags: The boolean options.
        file_options: The options that take a path.
    """
    parser = argparse.ArgumentParser(description=recipe.__doc__)
    for name, help_text in inputs.items():
        parser.add_argument(name, type=Path, help=help_text)
    for name, help_text in (optional_inputs or {}).items():
        parser.add_argument(name, type=Path, nargs="?", help=help_text)
    parser.add_argument("out", help="a new directory for the prepared data set")
    for name, help_text in (flags or {}).items():
        parser.add_argument(f"--{name}", action="store_true", help=help_text)
    for name, help_text in (file_options or {}).items():
        parser.add_argument(f"--{name}", type=Path, metavar="FILE", help=help_text)
    arguments = vars(parser.parse_args())

    def prepare_data() -> None:
        print_json(recipe(**arguments | {"out": require_local_path(arguments["out"])}))

    sys.exit(run_command(prepare_data, parser))
