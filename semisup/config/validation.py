"""Validates a config against the key declarations, and compares configs on resume."""

import json
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from semisup.augment.operation_sets import OPERATION_SETS
from semisup.config.method_loading import get_default_options
from semisup.errors import UserError, make_unknown_name_error
from semisup.methods import METHODS
from semisup.methods.options import check_option_ranges
from semisup.presets.keys import CONFIG_KEYS, RESUMABLE_KEYS
from semisup.pretrained.converters import CONVERTERS

_TYPE_DESCRIPTIONS = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}
_COMPATIBLE_TYPES: dict[type, tuple[type, ...]] = {float: (int, float), tuple: (tuple, list)}


def flatten_config(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns the values of `config` by dotted key, each key starting with `prefix`."""
    values: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            values |= flatten_config(value, f"{prefix}{name}.")
        else:
            values[prefix + name] = value
    return values


def make_type_error(name: str, value_type: type, value: object) -> UserError:
    """Returns the error for a `value` that the key `name`, of `value_type`, cannot take."""
    expected = _TYPE_DESCRIPTIONS.get(value_type, f"a {value_type.__name__}")
    return UserError(f"{name} must be {expected}; got {value!r}.")


def validate_config(config: ConfigDict) -> None:
    """Raises `UserError` for an unknown key, or a missing, invalid or conflicting value."""
    values = flatten_config(config)
    _validate_names(values, get_default_options(config.method))
    for name, key in CONFIG_KEYS.items():
        if (value := values[name]) is None:
            continue
        if not isinstance(value, _COMPATIBLE_TYPES.get(key.value_type, key.value_type)):
            raise make_type_error(name, key.value_type, value)
        if key.valid_range is not None and value not in key.valid_range:
            raise UserError(f"{name} must be {key.valid_range}; got {value!r}.")
    _validate_combinations(config)
    if config.method in METHODS:
        check_option_ranges(METHODS[config.method], config.options.to_dict())


def _validate_names(values: Mapping[str, Any], default_options: Mapping[str, Any]) -> None:
    defaults = {name: key.default for name, key in CONFIG_KEYS.items()}
    defaults |= flatten_config(default_options, "options.")
    for name in values:
        if name not in defaults:
            raise make_unknown_name_error("config key", name, defaults)
    for name, default in defaults.items():
        accepts_none = default is None or (name in CONFIG_KEYS and CONFIG_KEYS[name].nullable)
        if name not in values or (values[name] is None and not accepts_none):
            raise UserError(f"The config has no value for {name}. Set one, such as {default!r}.")


def _validate_combinations(config: ConfigDict) -> None:
    if config.labels_per_class is not None and config.labelled_fraction is not None:
        raise UserError("labels_per_class and labelled_fraction are both set. Choose one.")
    if config.model.pretrained and config.model.name not in CONVERTERS:
        raise UserError(
            f"model.name is {config.model.name!r}, which takes no pretrained weights. Set it to "
            f"the backbone of {config.model.pretrained}: {', '.join(CONVERTERS)}."
        )
    strong = config.augment.strong
    operation_names = OPERATION_SETS[strong].names
    for operation in config.augment.operations:
        if operation not in operation_names:
            raise make_unknown_name_error(f"{strong} operation", operation, operation_names)


def describe_config_changes(before: ConfigDict, after: ConfigDict) -> str:
    """Returns the differences that forbid resuming `before` as `after`; empty if there are none."""
    # The JSON round trip makes tuples equal to the lists that a stored config has.
    old, new = (json.loads(json.dumps(flatten_config(config))) for config in (before, after))
    names = ["method"] if old["method"] != new["method"] else sorted(old.keys() - RESUMABLE_KEYS)
    changed = [name for name in names if old[name] != new.get(name)]
    return "; ".join(f"{name} was {old[name]} and is now {new.get(name)}" for name in changed)
