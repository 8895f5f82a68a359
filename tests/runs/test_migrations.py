import pytest

from semisup import UserError, load_config
from semisup.runs.migrations import migrate_config


def test_migrate_config_fills_missing_keys_and_keeps_their_types():
    config = migrate_config({"method": "uda", "image_size": None, "augment": {"layers": 1}})
    assert (config.augment.layers, config.augment.flip, config.head.name) == (1, True, "softmax")
    assert config.options.to_dict() == {}
    loaded = load_config(config, {"image_size": "32.0"})
    assert repr(loaded.image_size) == "32" and "tsa" in loaded.options


def test_migrate_config_does_not_load_the_method_file():
    config = migrate_config({"method": "missing.py", "options": {"sizes": [1, 2]}})
    assert config.options.sizes == (1, 2)
    with pytest.raises(UserError, match=r"File missing\.py does not exist"):
        load_config(config)


@pytest.mark.parametrize(
    ("stored", "message"),
    [({"stepz": 1}, "Unknown config key 'stepz'"), ({"steps": "x"}, "steps must be an integer")],
)
def test_load_config_rejects_invalid_stored_config(stored, message):
    config = migrate_config(stored)
    with pytest.raises(UserError, match=message):
        load_config(config)
