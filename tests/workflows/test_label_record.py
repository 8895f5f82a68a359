import semisup
from semisup.presets import keys
from semisup.workflows import label_record


def test_later_config_key_is_hashed_only_if_changed(monkeypatch):
    config = semisup.load_config("faces").to_dict()
    expected = label_record._omit_new_default_keys(config)
    for name in ("head.later", "section.later"):
        monkeypatch.setitem(keys.CONFIG_KEYS, name, keys.ConfigKey(int, 0, ""))
    config["head"]["later"], config["section"] = 0, {"later": 0}
    assert label_record._omit_new_default_keys(config) == expected
    config["head"]["later"] = 1
    assert label_record._omit_new_default_keys(config)["head"]["later"] == 1
