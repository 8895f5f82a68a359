"""`label`: runs one labelling round on new images with a completed run, and trains the next run."""

import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from semisup.data.dataset import Dataset
from semisup.data.faces.face_alignment import build_face_aligner
from semisup.data.names import TEST, VALIDATION
from semisup.errors import UserError
from semisup.evaluation.benchmark_files import load_configured_benchmarks
from semisup.evaluation.benchmarks import exclude_trained_images
from semisup.evaluation.main_metrics import select_main_metrics
from semisup.evaluation.split_metrics import evaluate_examples
from semisup.fileio.atomic import PathLike, require_local_path
from semisup.inference.completed_run import CompletedRun, open_completed_run
from semisup.labelling.ingestion import IngestedImages, ingest_images
from semisup.labelling.stage_transfer import build_successor_stage
from semisup.methods.rounds import Rounds, build_nearest_class_rounds
from semisup.runs.directory import LOCK_FILE, Run, lock_run_directory
from semisup.runs.lineage import mask_leaked_labels
from semisup.training import successor_run
from semisup.training.devices import clear_jax_caches_on_exit
from semisup.training.flip_decision import inherit_flip
from semisup.training.trainer import Trainer, TrainerOptions
from semisup.workflows import label_record
from semisup.workflows.label_config import build_successor_config, should_warm_start
from semisup.workflows.label_record import LabelAssignment
from semisup.workflows.train import run_training

logger = logging.getLogger(__name__)

# The files in the next run's directory that belong to this call, and not to the run.
_CONTROL_FILES = (label_record.RECORD_FILE, LOCK_FILE)


class LabelResult(NamedTuple):
    """The result of `label`.

    Attributes:
        images: The assignment of each image, in input order.
        before: The held-out metrics of the completed run.
        after: The held-out metrics of the next run.
    """

    images: list[LabelAssignment]
    before: dict[str, float]
    after: dict[str, float]


def label(
    run: PathLike,
    images: PathLike | np.ndarray,
    workdir: PathLike,
    *,
    labels: PathLike | None = None,
    open_set: bool = True,
    threshold: float | None = None,
    warm: bool | None = None,
    data: PathLike | Dataset | None = None,
    overrides: Mapping[str, Any] | None = None,
    align: bool | None = None,
    landmarks: PathLike | None = None,
) -> LabelResult:
    """Labels new images with a completed run, and trains the next run on the enlarged data.

    Repeating an interrupted call resumes it. If no image or label is new, `workdir` becomes a copy
    of `run`.

    Args:
        run: A completed run with a cosine head. It is not modified.
        images: A directory, whose layout is ignored, or a uint8 array of images.
        workdir: The directory of the next run, which also stores the new images.
        labels: A label table for some of the images in the directory.
        open_set: Cluster images of unknown identities into new classes. Otherwise they stay
            undecided.
        threshold: The minimum cosine for a label. By default, the run's `options.threshold`, or
            else a calibrated value.
        warm: Start from the weights of `run` instead of random weights. By default, true only if
            `run` did not start from random weights or `overrides` reduces `steps`.
        data: The run's data, if it has moved or came from arrays.
        overrides: Config values for the next run, such as `steps`.
        align: Detect and align the face in each image. By default, true if the run's data was
            aligned.
        landmarks: A table of five landmarks per image, which replaces detection.

    Returns:
        The assignment of each image, and the held-out metrics of both runs.
    """
    with clear_jax_caches_on_exit():
        return run_labelling(
            run,
            images,
            workdir,
            labels=labels,
            open_set=open_set,
            threshold=threshold,
            warm=warm,
            data=data,
            overrides=overrides,
            align=align,
            landmarks=landmarks,
        )


def run_labelling(
    run: PathLike,
    images: PathLike | np.ndarray,
    workdir: PathLike,
    *,
    labels: PathLike | None = None,
    open_set: bool = True,
    threshold: float | None = None,
    warm: bool | None = None,
    data: PathLike | Dataset | None = None,
    overrides: Mapping[str, Any] | None = None,
    align: bool | None = None,
    landmarks: PathLike | None = None,
    options: TrainerOptions | None = None,
) -> LabelResult:
    """Implements `label`, with replaceable dependencies and without clearing JAX's caches."""
    directory, parent = require_local_path(workdir), open_completed_run(run, data)
    options, overrides = options or TrainerOptions(), overrides or {}
    if not parent.agents[0].has_cosine_head:
        raise UserError(
            f"label requires a cosine head; head.name of {run} is "
            f"{parent.run.config.head.name!r}. Use `semisup predict`."
        )
    if directory.resolve().is_relative_to(parent.run.directory.resolve()):
        raise UserError(f"`workdir` must be outside the run {run}; got {directory}.")
    warm = should_warm_start(parent, overrides) if warm is None else warm
    config = inherit_flip(build_successor_config(parent, overrides, warm), parent.run.config)
    rounds = _build_single_round(config, threshold, open_set)
    aligner = build_face_aligner(align, landmarks, parent.run.aligned, parent.dataset.decoding)
    ingested = ingest_images(images, labels, parent.dataset, aligner)
    request_hash = label_record.hash_request(parent, rounds, config, ingested)

    with lock_run_directory(directory):
        assignments = label_record.read_assignments(directory, request_hash)
        if assignments is None:
            assignments = _create_and_train_run(
                directory,
                request_hash,
                parent=parent,
                config=config,
                ingested=ingested,
                rounds=rounds,
                warm=warm,
                options=options,
            )
    if Run.open(directory).read_result() is None:
        # A previous call was interrupted during training, so this is an ordinary resume.
        run_training(None, data, directory, options=options)

    before = _evaluate_held_out(parent)
    after = _evaluate_held_out(open_completed_run(directory, data))
    _log_comparison(before, after)
    return LabelResult(assignments, before, after)


def _build_single_round(config: ConfigDict, threshold: float | None, open_set: bool) -> Rounds:
    """Returns one nearest-class round. A method with such rounds supplies `threshold` and `far`."""
    defaults = config.options if "open_set" in config.options else {}
    threshold = defaults.get("threshold") if threshold is None else threshold
    return build_nearest_class_rounds(1, threshold, defaults.get("far"), open_set, revisit=False)


def _create_and_train_run(
    directory: Path,
    request_hash: str,
    *,
    parent: CompletedRun,
    config: ConfigDict,
    ingested: IngestedImages,
    rounds: Rounds,
    warm: bool,
    options: TrainerOptions,
) -> list[LabelAssignment]:
    """Creates the next run in `directory`, trains it, and returns the assignments.

    The assignments are recorded once the run can be resumed. After an interruption before that
    point, the next call deletes the partial files and starts again.
    """
    label_record.write_record(directory, request_hash)
    for path in list(directory.iterdir()):
        if path.name not in _CONTROL_FILES:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    dataset = successor_run.add_images(parent, directory, ingested.new_entries)
    new_ids = successor_run.select_trainable_ids(dataset, len(parent.dataset))
    stage = build_successor_stage(parent.stage, dataset, new_ids, ingested.provided_labels)

    get_names = label_record.get_label_names
    if not ingested.new_entries and get_names(stage) == get_names(parent.stage):
        logger.info("No image or label is new, so the next run is a copy of the completed run.")
        successor_run.copy_parent_run(parent, directory, _CONTROL_FILES)
        assignments = label_record.build_assignments(ingested, dataset, stage)
        label_record.write_record(directory, request_hash, assignments)
        return assignments

    run = Run.plan(directory, config, dataset)
    benchmarks = load_configured_benchmarks(config.benchmarks)
    active = successor_run.create_successor_run(
        run,
        dataset,
        stage,
        new_ids,
        parent=parent,
        rounds=rounds,
        warm=warm,
        build_components=options.build_components,
    )
    assignments = label_record.build_assignments(ingested, dataset, active.stage)
    label_record.write_record(directory, request_hash, assignments)
    benchmarks = exclude_trained_images(benchmarks, run)
    Trainer(run, mask_leaked_labels(run, dataset), benchmarks, options).run_stages(active)
    return assignments


def _evaluate_held_out(completed: CompletedRun) -> dict[str, float]:
    """Returns the main validation and test metrics of a run, on the data's current labels."""
    model, validation_ids = completed.agents[0], completed.stage.validation_ids
    dataset = mask_leaked_labels(completed.run, completed.dataset, (VALIDATION, TEST))
    metrics: dict[str, float] = {}
    for split, ids in (
        (VALIDATION, validation_ids[dataset.labels[validation_ids] >= 0]),
        (TEST, dataset.get_labelled_ids(TEST)),
    ):
        if len(ids):
            metrics |= select_main_metrics(evaluate_examples(model, dataset, ids), split)
    return metrics


def _log_comparison(before: Mapping[str, float], after: Mapping[str, float]) -> None:
    if not before:
        logger.warning("The data has no held-out images, so the two runs cannot be compared.")
    for name, value in before.items():
        if name in after:
            logger.info(f"{name.replace('_', ' ')}: {value:.4f} before, {after[name]:.4f} after.")
