"""Resolves a config's `method` to its factory, which may be in a user's file."""

import inspect
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from semisup.errors import UserError, make_unknown_name_error
from semisup.methods import METHODS
from semisup.methods.interface import Method


def load_function(file: str, name: str) -> Callable[..., Any]:
    """Executes a user's Python `file` and returns its function `name`."""
    if not Path(file).is_file():
        raise UserError(f"File {file} does not exist.")
    namespace = runpy.run_path(file)
    if not callable(namespace.get(name)):
        raise UserError(f"{file} defines no function `{name}`.")
    return namespace[name]


def get_method_factory(name: str) -> Callable[..., Method]:
    """Returns a shipped method's factory, or for `FILE.py` the function named like the file."""
    if name.endswith(".py"):
        return load_function(name, Path(name).stem)
    if name not in METHODS:
        raise make_unknown_name_error("method", name, METHODS)
    return METHODS[name]


def get_default_options(name: str) -> dict[str, Any]:
    """Returns the options of the method `name`: its factory's parameters, with their defaults."""
    parameters = inspect.signature(get_method_factory(name)).parameters
    return {option: parameter.default for option, parameter in parameters.items()}
