"""Extracts the code blocks of the manual, so that tests run them as they are written."""

import re
import shlex
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def read_page(page):
    return (DOCS_DIRECTORY / page).read_text("utf-8")


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", read_page(page), re.S)


def read_python_example(page):
    """Returns the first Python block of `page`."""
    return read_code_blocks(page, "python")[0]


def read_commands(page, train_overrides):
    """Yields the arguments of each `semisup` command, and the file it redirects to or "".

    Args:
        train_overrides: Config values, appended to every `train` command.
    """
    flags = [f"--config.{key}={value}" for key, value in train_overrides.items()]
    for line in "".join(read_code_blocks(page, "sh")).splitlines():
        command, _, output_file = line.partition(" > ")
        program, *arguments = shlex.split(command)
        assert program == "semisup"
        yield arguments + flags * (arguments[0] == "train"), output_file
