"""The exceptions that the command line reports as one message, without a traceback."""

import difflib
from collections.abc import Iterable

_DISK_FULL_MESSAGES = ("No space left", "Not enough disk space")


class UserError(ValueError):
    """An invalid argument, config or input file. The message names the cause and the fix.

    Write a Python parameter in backticks. The command line replaces it with its flag.
    """


class TrainingDiverged(RuntimeError):
    """The loss or the weights became non-finite. The last finite checkpoint is kept."""


class TrainingInterrupted(KeyboardInterrupt):
    """A signal stopped the run after it saved a checkpoint. Calling `train` again resumes it."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def make_unknown_name_error(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """Returns the error for a `name` that is not in `choices`, suggesting the closest match.

    Args:
        kind: What `name` identifies, such as "method" or "class".
    """
    choices = sorted(choices)
    matches = difflib.get_close_matches(name, choices, n=1)
    hint = f"Did you mean '{matches[0]}'?" if matches else f"Choose from: {', '.join(choices)}."
    return UserError(f"Unknown {kind} '{name}'. {hint}")


def is_disk_full_error(error: BaseException) -> bool:
    """Returns whether a full disk caused `error`.

    It matches the message, because Orbax, TFDS and ArrayRecord do not set `errno`.
    """
    return any(message in str(error) for message in _DISK_FULL_MESSAGES)
