"""The base config: every declared key at its default. Presets and config files start from it."""

from ml_collections import ConfigDict, FieldReference

from semisup.presets.keys import CONFIG_KEYS


def get_config(method: str = "fixmatch") -> ConfigDict:
    """Returns the expression study's FixMatch setting: WRN-28-2, 2^20 steps of Nesterov SGD."""
    config = ConfigDict({"options": {}})
    for dotted_name, key in CONFIG_KEYS.items():
        section, _, name = dotted_name.rpartition(".")
        if section and section not in config:
            config[section] = {}
        parent = config[section] if section else config
        # A reference keeps the key's type while its value is `None`.
        accepts_none = key.nullable or key.default is None
        parent[name] = FieldReference(key.default, key.value_type) if accepts_none else key.default
    config.method = method
    return config
