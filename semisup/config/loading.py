"""Resolves a preset or a config file, with overrides, to a validated and locked config."""

import ast
import copy
import inspect
import re
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from semisup.config.method_loading import get_default_options, load_function
from semisup.config.validation import flatten_config, make_type_error, validate_config
from semisup.errors import UserError, make_unknown_name_error
from semisup.presets import PRESETS
from semisup.pretrained.converters import CONVERTERS

_LITERALS = {"true": True, "false": False, "none": None, "null": None}


def load_config(
    config: str | ConfigDict = "quick", overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """Returns a validated and locked config, with every option of its method filled in.

    Args:
        config: `PRESET[:METHOD]`, `FILE.py[:ARGS]` for a file that defines `get_config`, or a
            config, which is copied.
        overrides: Values by dotted key, such as `{"optimiser.learning_rate": 0.01}`. A string is
            parsed as the key's type.

    Raises:
        UserError: A name is unknown, or a value is invalid.
    """
    overrides = dict(overrides or {})
    method = overrides.pop("method", None)
    result = _load_by_name(config, method) if isinstance(config, str) else copy.deepcopy(config)
    with result.unlocked(), result.ignore_type():
        if method not in (None, result.method):
            result.method, result.options = method, {}
        explicit_options, result.options = result.options, get_default_options(result.method)
    result.lock()
    for key, value in overrides.items():
        _set_value(result, key, value)
    # These are read last, since a config file may derive one from a key that was overridden.
    for key, value in flatten_config(explicit_options, "options.").items():
        if key not in overrides:
            _set_value(result, key, value)
    if result.model.name == "auto":
        result.model.name = _infer_backbone_name(result.model.pretrained)
    validate_config(result)
    return result


def _load_by_name(name: str, method: str | None) -> ConfigDict:
    if match := re.fullmatch(r"([^:]+\.py)(?::(.*))?", name):
        get_config = load_function(match[1], "get_config")
        signature = inspect.signature(get_config)
        arguments = [] if match[2] is None else [match[2]]
        try:
            signature.bind(*arguments)
        except TypeError as error:
            raise UserError(
                f"{name} does not match the signature of its get_config: {error}. Use FILE.py:ARGS."
            ) from error
        keywords = {"method": method} if method and "method" in signature.parameters else {}
        return get_config(*arguments, **keywords)
    preset, _, preset_method = name.partition(":")
    if preset not in PRESETS:
        raise make_unknown_name_error("preset", preset, PRESETS)
    method = method or preset_method
    return PRESETS[preset](method) if method else PRESETS[preset]()


def _infer_backbone_name(pretrained: str) -> str:
    """Returns the backbone named in the last component of `pretrained`, or else "auto"."""
    basename = pretrained.rstrip("/").split("/")[-1]
    return next((name for name in CONVERTERS if name in basename), "auto")


def _set_value(config: ConfigDict, key: str, value: Any) -> None:
    if key not in (valid_keys := flatten_config(config)):
        raise make_unknown_name_error("config key", key, valid_keys)
    *sections, name = key.split(".")
    for section in sections:
        config = config[section]
    value_type = config.get_type(name)
    try:
        config[name] = _convert_value(value, value_type)
    except (TypeError, ValueError, SyntaxError) as error:
        raise make_type_error(key, value_type, value) from error


def _convert_value(value: Any, value_type: type) -> Any:
    """Parses strings and applies lossless conversions. `ConfigDict` rejects other mismatches."""
    if value_type is tuple:
        return tuple(re.findall(r"[^\s,()\[\]'\"]+", value) if isinstance(value, str) else value)
    if isinstance(value, str) and value_type is not str:
        value = _LITERALS[value.lower()] if value.lower() in _LITERALS else ast.literal_eval(value)
    if hasattr(value, "item"):  # A NumPy scalar.
        value = value.item()
    if value_type in (int, float) and isinstance(value, bool):
        raise TypeError("a bool is not a number")
    if value_type is int and isinstance(value, float) and value.is_integer():
        return int(value)
    if value_type is bool and value in (0, 1):
        return bool(value)
    return value
