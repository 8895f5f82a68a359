import json

import pytest

from semisup import UserError, load_config
from semisup.config.validation import flatten_config
from semisup.methods import METHODS
from semisup.presets import PRESETS
from semisup.runs.migrations import migrate_config


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("method", METHODS)
def test_preset_is_locked_and_survives_json_round_trip(preset, method):
    config = load_config(f"{preset}:{method}")
    assert config.method == method
    assert load_config(preset, {"method": method}).to_dict() == config.to_dict()
    stored = migrate_config(json.loads(json.dumps(config.to_dict())))
    assert load_config(stored).to_dict() == config.to_dict()
    # label.json hashes this text, so key order and number types matter.
    assert json.dumps(stored.to_dict()) == json.dumps(config.to_dict())
    for locked in (config, stored):
        with pytest.raises(AttributeError):
            locked.stepz = 3


def test_load_config_parses_strings_as_the_key_type():
    overrides = {
        "steps": "1e4",
        "labels_per_class": "25",
        "image_size": "None",
        "augment.flip": "false",
        "augment.operations": "('rotate', contrast)",
        "options.threshold": "1",
        "model.name": "resnet18",
    }
    values = flatten_config(load_config("quick", overrides))
    expected = [10000, 25, None, False, ("rotate", "contrast"), 1.0, "resnet18"]
    assert [repr(values[key]) for key in overrides] == [repr(value) for value in expected]


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("quick", {"step": "5"}, "Unknown config key 'step'. Did you mean 'steps'"),
        ("quick", {"optimizer.name": "sgd"}, "Did you mean 'optimiser.name'"),
        ("quick:supervised", {"options.threshold": "0.9"}, "config key 'options.threshold'"),
        ("quick", {"steps": "many"}, "steps must be an integer; got 'many'"),
        ("quick", {"steps": "2.5"}, "must be an integer"),
        ("quick", {"steps": "None"}, "no value for steps"),
        ("quick", {"options.threshold": "None"}, "no value for options.threshold"),
        ("quick", {"options.weight": "-1"}, "options.weight must be at least 0; got -1"),
        ("quick", {"label_noise": "0,3"}, "must be a number"),
        ("quick", {"batch_size": "0"}, "batch_size must be at least 1; got 0"),
        ("quick", {"validation_fraction": 1}, r"must be in \[0, 1\); got 1.0"),
        ("quick", {"known_fraction": 0}, r"must be in \(0, 1\]; got 0.0"),
        ("quick", {"memory_gb": float("inf")}, "memory_gb must be at least 0; got inf"),
        ("quick", {"label_noise": float("nan")}, r"must be in \[0, 1\]; got nan"),
        ("quick", {"channels": 2}, "channels must be 1 or 3; got 2"),
        ("quick", {"head.name": "ark"}, "must be softmax, arc, cos or mv; got 'ark'"),
        ("quick", {"labels_per_class": 3, "labelled_fraction": 0.1}, "Choose one"),
        ("quick", {"model.pretrained": "timm/resnet18"}, "takes no pretrained weights"),
        ("quick", {"augment.operations": "color"}, "Did you mean 'colour'"),
        ("quik", {}, "Did you mean 'quick'"),
        ("quick:fixmach", {}, "Did you mean 'fixmatch'"),
        ("missing.py:3", {}, "File missing.py does not exist"),
    ],
)
def test_load_config_rejects_invalid_input(name, overrides, message):
    with pytest.raises(UserError, match=message):
        load_config(name, overrides)


def test_load_config_accepts_option_declared_as_signed():
    assert load_config("quick:freematch", {"options.fairness": -0.1}).options.fairness == -0.1


def test_load_config_passes_arguments_to_file_and_validates_result(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "from semisup.presets import base\n"
        "def get_config(key):\n"
        "    config = base.get_config()\n"
        "    config[key] = 12\n"
        "    return config\n"
    )
    assert load_config(f"{path}:steps").steps == 12
    assert load_config(f"{path}:steps", {"steps": "3"}).steps == 3
    with pytest.raises(UserError, match="Did you mean 'steps'"):
        load_config(f"{path}:stepz")
    with pytest.raises(UserError, match="does not match the signature"):
        load_config(str(path))
