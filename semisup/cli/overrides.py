"""The `--config.KEY=VALUE` options."""

from argparse import ArgumentParser
from collections.abc import Sequence

from semisup.errors import UserError

HELP = "Override any config key with --config.KEY=VALUE, such as --config.labels_per_class=25."
_PREFIX = "--config."


def accept_overrides(parser: ArgumentParser) -> None:
    """Makes `main` pass the arguments that `parser` does not know on as `arguments.unparsed`."""
    parser.epilog = HELP
    parser.set_defaults(accepts_overrides=True)


def parse_overrides(arguments: Sequence[str]) -> dict[str, str]:
    """Returns the values by key of `--config.KEY=VALUE` and `--config.KEY VALUE` arguments."""
    overrides, remaining = {}, iter(arguments)
    for argument in remaining:
        key, separator, value = argument.removeprefix(_PREFIX).partition("=")
        if not argument.startswith(_PREFIX) or not (separator or (value := next(remaining, ""))):
            raise UserError(f"Cannot parse '{argument}'. Set a config key with --config.KEY=VALUE.")
        overrides[key] = value
    return overrides
