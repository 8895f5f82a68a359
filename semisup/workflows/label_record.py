"""`label.json`: identifies the `label` request that created a run, and stores its assignments."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from semisup.data.dataset import Dataset
from semisup.data.names import TRAIN
from semisup.data.stage import Stage
from semisup.errors import UserError
from semisup.fileio.atomic import write_json
from semisup.inference.completed_run import CompletedRun
from semisup.labelling.ingestion import IngestedImages
from semisup.methods.rounds import NearestClassRule, Rounds
from semisup.presets.keys import CONFIG_KEYS
from semisup.runs.directory import Run

RECORD_FILE = "label.json"
# The config keys of version 0.4.0. Never extend this: a later key is hashed only if it is changed.
_ALWAYS_HASHED_KEYS = re.compile(
    r"method|steps|seed|batch_size|unlabelled_ratio|ema_span|split_seed|labels_per_class"
    r"|labelled_fraction|known_fraction|label_noise|validation_fraction|keep_held_out_copies"
    r"|pool_includes_labelled|balanced_sampling|class_prior|image_size|max_image_size|channels"
    r"|augment\.(on|flip|shift|strong|operations|layers|warp|cutout|labelled_strong)|flip_average"
    r"|model\.(name|pretrained|width|blocks|embedding|dtype)"
    r"|head\.(name|scale|margin|ramp|easy|emphasis|centred|sub_centres|sample_rate)"
    r"|optimiser\.(name|learning_rate|warmup|decay|momentum|weight_decay|layer_decay|frozen)"
    r"|gather_sizes|steps_per_dispatch|profile_steps|benchmarks|memory_gb"
    r"|(log|validate|checkpoint)_every"
)


class LabelAssignment(NamedTuple):
    """The outcome of `label` for one image. `label.json` stores the fields in this order.

    Attributes:
        path: The image's path, or its index in an array.
        label: Its class name, or `None` if it has no label.
        status: "known", "new" (a class that a round discovered), "undecided" or "unreadable".
        score: Its highest cosine to a class, or `None` if no round scored it.
        round: The number of the round that scored it, from 1, or `None`.
    """

    path: str
    label: str | None
    status: str
    score: float | None = None
    round: int | None = None


def hash_request(
    parent: CompletedRun, rounds: Rounds, config: ConfigDict, ingested: IngestedImages
) -> str:
    """Returns the SHA-256 digest that identifies a request.

    The hashed JSON is a stored format. If its layout or key order changed, a `label` that an
    earlier version left interrupted could not be resumed.
    """
    rule = rounds.rule
    assert isinstance(rule, NearestClassRule)
    serialised_rounds = [
        rounds.round_count,
        "open" if rule.open_set else "closed",
        {"threshold": rule.threshold, "far": rule.far},
        rounds.revisit,
        rounds.later_agent_count,
    ]
    request = [
        _omit_new_default_keys(parent.run.config.to_dict()),
        parent.run.read_result(),
        parent.dataset.compute_fingerprint(),
        serialised_rounds,
        _omit_new_default_keys(config.to_dict()),
        ingested.paths,
        ingested.ids,
        ingested.provided_labels,
        ingested.digests,
    ]
    return hashlib.sha256(json.dumps(request).encode()).hexdigest()


def _omit_new_default_keys(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns a config without the newer keys that have their default, so its hash is stable."""
    result: dict[str, Any] = {}
    for name, value in section.items():
        key = prefix + name
        if isinstance(value, Mapping):
            if (subsection := _omit_new_default_keys(value, f"{key}.")) or not value:
                result[name] = subsection
        elif (
            key not in CONFIG_KEYS
            or _ALWAYS_HASHED_KEYS.fullmatch(key)
            or value != CONFIG_KEYS[key].default
        ):
            result[name] = value
    return result


def read_assignments(directory: Path, request_hash: str) -> list[LabelAssignment] | None:
    """Returns the recorded assignments, or `None` if the next run has not been fully created.

    Raises:
        UserError: `directory` holds a run that this request did not create.
    """
    path = directory / RECORD_FILE
    record = json.loads(path.read_text("utf-8")) if path.exists() else {}
    is_occupied = "images" in record or (Run.exists(directory) and not path.exists())
    if is_occupied and record.get("request") != request_hash:
        raise UserError(f"{directory} holds another run or round. Use a new `workdir`.")
    return [LabelAssignment(*row) for row in record["images"]] if "images" in record else None


def write_record(
    directory: Path, request_hash: str, assignments: list[LabelAssignment] | None = None
) -> None:
    """Writes `label.json`. A record without `assignments` marks the directory as incomplete."""
    record: dict[str, Any] = {"request": request_hash}
    if assignments is not None:
        record["images"] = assignments
    write_json(directory / RECORD_FILE, record)


def get_label_names(stage: Stage) -> dict[int, str]:
    """Returns the class name of each labelled example of `stage`, by id."""
    pairs = zip(stage.labelled_ids.tolist(), stage.labels, strict=True)
    return {example_id: stage.classes[label] for example_id, label in pairs}


def build_assignments(
    ingested: IngestedImages, dataset: Dataset, stage: Stage
) -> list[LabelAssignment]:
    """Returns the assignment of each ingested image, according to the next run's first stage."""
    label_names = get_label_names(stage)
    held_out_ids = np.union1d(stage.validation_ids, np.flatnonzero(dataset.splits != TRAIN))
    for example_id in held_out_ids[dataset.labels[held_out_ids] >= 0].tolist():
        label_names[example_id] = dataset.classes[dataset.labels[example_id]]
    discovered_classes = set(stage.classes[len(stage.classes) - stage.discovered_class_count :])
    scores_and_rounds = {
        int(example_id): (float(score), int(round_number))
        for example_id, round_number, score in zip(*stage.pseudo_label_records, strict=True)
    }

    def build_assignment(path: str, example_id: int) -> LabelAssignment:
        if example_id < 0:
            return LabelAssignment(path, None, "unreadable")
        name = label_names.get(example_id)
        status = "undecided" if name is None else "new" if name in discovered_classes else "known"
        return LabelAssignment(path, name, status, *scores_and_rounds.get(example_id, (None, None)))

    return list(map(build_assignment, ingested.paths, ingested.ids))
