import inspect
import re
from pathlib import Path

from semisup import load_config
from semisup.config.validation import describe_config_changes
from semisup.data.stage import build_initial_stage
from semisup.presets.keys import CONFIG_KEYS, STAGE_KEYS

TYPE_NAMES = {bool: "bool", int: "int", float: "float", str: "string", tuple: "list"}


def format_default(default):
    if default in ("", ()):
        return "empty"
    return f"`{default:.6g}`" if isinstance(default, float) else f"`{default}`"


def test_docs_list_every_key_with_type_default_and_range():
    text = (Path(__file__).parents[2] / "docs/config.md").read_text("utf-8")
    key_tables = text.partition("\n## Keys\n")[2]
    rows = re.findall(r"^\| `([\w.]+)` \| (.*?) \| (.*?) \| (.*?) \|", key_tables, re.MULTILINE)
    documented = {name: cells for name, *cells in rows}
    assert documented.keys() == CONFIG_KEYS.keys()
    for name, key in CONFIG_KEYS.items():
        type_name, default, valid_range = documented[name]
        assert (type_name, default) == (TYPE_NAMES[key.value_type], format_default(key.default))
        if key.valid_range is not None:
            assert valid_range.replace("`", "") == str(key.valid_range).removeprefix("in "), name


def test_stage_keys_are_the_initial_stage_parameters():
    parameters = inspect.signature(build_initial_stage).parameters
    assert set(STAGE_KEYS) == parameters.keys() & CONFIG_KEYS.keys()


def test_describe_config_changes_ignores_only_resumable_keys():
    before = load_config("quick")
    resumable = {"log_every": 3, "validate_every": 3, "checkpoint_every": 3, "memory_gb": 0}
    resumable |= {"augment.on": "device", "benchmarks": "a.bin"}
    resumable |= {"steps_per_dispatch": 2, "profile_steps": 1}
    assert describe_config_changes(before, load_config(before, resumable)) == ""
    after = load_config(before, resumable | {"seed": 1, "options.weight": 2})
    expected = "options.weight was 1.0 and is now 2.0; seed was 0 and is now 1"
    assert describe_config_changes(before, after) == expected
    after = load_config("quick:supervised")
    assert describe_config_changes(before, after) == "method was fixmatch and is now supervised"
