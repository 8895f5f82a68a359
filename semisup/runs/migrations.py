"""Upgrades what earlier versions stored in a run directory to the current format.

Upgrades apply in memory when a file is read. tests/formats has a run of every format.
Format 2 added rounds, face alignment and the `head` config section. Runs from before 0.4.0 may
also lack `learnt.npz`, which `lineage` then reconstructs from the first stage. Format 3 added the
manifest keys `decoding` and `directory`.
"""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from semisup.data.migrations import LEGACY_DECODING
from semisup.presets import base

FORMAT_VERSION = 3


def migrate_manifest(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the contents of `run.json` with every current key."""
    return {"aligned": False, "decoding": LEGACY_DECODING, "directory": None, **stored}


def migrate_config(stored: Mapping[str, Any]) -> ConfigDict:
    """Returns the contents of `config.json` as a locked config.

    Keys that are newer than the run take their defaults. The method is not loaded, so that a run
    predicts without its method's file: `load_config` adds newer options and validates the result.
    """
    config = base.get_config()
    with config.ignore_type():
        _update_section(config, stored)
    return config.lock()


def _update_section(section: ConfigDict, stored: Mapping[str, Any]) -> None:
    for name, value in stored.items():
        if isinstance(value, Mapping) and name in section:
            _update_section(section[name], value)
        else:
            section[name] = tuple(value) if isinstance(value, list) else value


def migrate_stage_metadata(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the contents of a stage's JSON file with every current key."""
    return {"found": 0, "warm": False, **stored}


def migrate_stage_row(stored: Mapping[str, str]) -> dict[str, str]:
    """Returns a row of a stage's CSV file with every current column."""
    return {"round": "", "score": "", **stored}
