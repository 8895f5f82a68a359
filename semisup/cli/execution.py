"""Runs a command: sets up logging, and converts expected errors to messages and exit statuses."""

import contextlib
import io
import logging
import os
import re
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterator

from semisup.errors import TrainingDiverged, TrainingInterrupted, UserError, is_disk_full_error

_EXIT_DIVERGED = 1
_EXIT_USER_ERROR = 2
_EXIT_SIGNAL_BASE = 128
_DISK_FULL_MESSAGE = "The disk is full. Free some space and run the same command again."
# The flags that are not named after their Python parameter.
_RENAMED_FLAGS = {"open_set=False": "--closed", "index": "--host"}


def run_command(command: Callable[[], object], parser: ArgumentParser | None = None) -> int:
    """Calls `command` with progress logging enabled, and returns the exit status.

    Args:
        command: Prints its results to standard output.
        parser: The command's parser, whose flags replace parameter names in error messages.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        with _log_progress_to_stderr():
            command()
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_SIGNAL_BASE + signal.SIGPIPE
    except TrainingDiverged as error:
        _print_error(error)
        return _EXIT_DIVERGED
    except TrainingInterrupted as interruption:
        print(interruption, file=sys.stderr)
        return _EXIT_SIGNAL_BASE + interruption.signal_number
    except KeyboardInterrupt:
        return _EXIT_SIGNAL_BASE + signal.SIGINT
    except Exception as error:
        if (message := describe_user_error(error, parser)) is None:
            raise
        _print_error(message)
        return _EXIT_USER_ERROR
    return 0


def describe_user_error(error: BaseException, parser: ArgumentParser | None) -> str | None:
    """Returns the message of an error that the user can fix, or `None` for any other error."""
    if isinstance(error, UserError):
        return replace_parameters_with_flags(str(error), parser) if parser else str(error)
    if isinstance(error, OSError | RuntimeError) and is_disk_full_error(error):
        return _DISK_FULL_MESSAGE
    return str(error) if isinstance(error, OSError) else None


def replace_parameters_with_flags(message: str, parser: ArgumentParser) -> str:
    """Returns `message` with each backticked parameter that `parser` has a flag for as that flag.

    `path_column` becomes --path-column, `init=RUN` --init=RUN, and `align=False` --no-align.
    """
    flags = {flag for action in parser._actions for flag in action.option_strings}

    def format_flag(match: re.Match[str]) -> str:
        name, _, value = match[1].partition("=")
        prefix = "--no-" if value == "False" else "--"
        flag = _RENAMED_FLAGS.get(match[1], prefix + name.replace("_", "-"))
        if flag not in flags:
            return match[0]
        return flag if value in ("", "True", "False") else f"{flag}={value}"

    return re.sub(r"`([^`]+)`", format_flag, message)


def _print_error(message: object) -> None:
    print(f"semisup: {message}", file=sys.stderr)


@contextlib.contextmanager
def _log_progress_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("semisup"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # After a failed save, each of Orbax's abandoned writes logs a traceback through the last two.
    for name in ("absl", "asyncio", "concurrent.futures"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
        logger.propagate = True
