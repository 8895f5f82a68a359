"""Creates the successor of a completed run: its data plus new images, after one labelling round."""

import logging
import shutil
from collections.abc import Collection
from pathlib import Path

import jax
import numpy as np

from semisup.data import store
from semisup.data.dataset import Dataset, concatenate_datasets
from semisup.data.names import TRAIN, map_class_indices
from semisup.data.preparation import write_prepared_directory
from semisup.data.sources.entry import Entry
from semisup.data.stage import Stage
from semisup.inference.completed_run import CompletedRun
from semisup.inference.dataset_outputs import embed_examples
from semisup.inference.model import build_agent_models
from semisup.labelling.rounds import run_labelling_round
from semisup.methods.rounds import Rounds
from semisup.metrics.centroids import compute_centroids
from semisup.runs import lineage
from semisup.runs.checkpoints import save_checkpoint
from semisup.runs.directory import Run
from semisup.training import warm_start
from semisup.training.builder import BuildComponentsFn, TrainingComponents
from semisup.training.run_creation import WeightSource, create_run
from semisup.training.state import TrainState
from semisup.training.trainer import ActiveStage

logger = logging.getLogger(__name__)

_ADDED_DIRECTORY = "added"


def add_images(parent: CompletedRun, directory: Path, new_entries: list[Entry]) -> Dataset:
    """Stores the parent's added images and `new_entries` in `directory`, and returns all data."""
    parent_directories = parent.run.list_added_directories()
    for source in parent_directories:
        destination = directory / _ADDED_DIRECTORY / source.name
        shutil.copytree(source, destination, copy_function=store.link_or_copy_file)
    if not new_entries:
        return parent.dataset
    destination = directory / _ADDED_DIRECTORY / f"{len(parent_directories) + 1:03d}"
    write_prepared_directory(new_entries, destination, "added", [], holdout=0)
    return concatenate_datasets(parent.dataset, store.read_dataset(destination))


def select_trainable_ids(dataset: Dataset, first_new_id: int) -> np.ndarray:
    """Returns the ids from `first_new_id` on, except duplicates of held-out or removed images."""
    new_ids = np.arange(first_new_id, len(dataset))
    return new_ids[~dataset.find_duplicates(new_ids, np.flatnonzero(dataset.splits != TRAIN))]


def copy_parent_run(parent: CompletedRun, directory: Path, skipped_names: Collection[str]) -> None:
    """Copies the parent into `directory`, except `skipped_names` and what `add_images` stores."""
    ignore = shutil.ignore_patterns(_ADDED_DIRECTORY, *skipped_names)
    shutil.copytree(parent.run.directory, directory, ignore=ignore, dirs_exist_ok=True)


def create_successor_run(
    run: Run,
    dataset: Dataset,
    stage: Stage,
    new_ids: np.ndarray,
    *,
    parent: CompletedRun,
    rounds: Rounds,
    warm: bool,
    build_components: BuildComponentsFn,
) -> ActiveStage:
    """Labels `new_ids` with the parent's weights, creates `run`, and returns its stage at step 0.

    Step 0 is saved, so that `train` can resume the run without the parent.

    Args:
        stage: The labels before the round. Its labelled images keep their labels.
        warm: Start from the weights that labelled the images, instead of random weights.
    """
    state = _init_labelling_state(
        run, dataset, stage, build_components(run.config, dataset, stage), parent, warm
    )
    agents = build_agent_models(run, stage.classes, state.agents.ema, 0)
    unlabelled_ids = np.setdiff1d(new_ids, stage.labelled_ids)
    first_stage, new_class_vectors = run_labelling_round(
        agents, dataset, stage, unlabelled_ids, rounds
    )

    def init_from_labelling_state(next_stage: Stage, components: TrainingComponents) -> TrainState:
        return warm_start.transfer_to_stage(
            state, stage.classes, next_stage, components.method.agents, new_class_vectors
        )

    if warm:
        source = WeightSource(
            init_from_labelling_state,
            from_scratch=False,
            inherited_digests=lineage.get_inherited_digests(parent.run, parent.dataset),
            continues_training=True,
            parent=parent.run,
        )
    else:
        logger.info("The next run starts from random weights.")
        source = WeightSource()
    components = build_components(run.config, dataset, first_stage)
    active = create_run(run, dataset, first_stage, components, source)
    save_checkpoint(run.checkpoint_directory, 0, jax.tree.map(np.array, active.state))
    return active


def _init_labelling_state(
    run: Run,
    dataset: Dataset,
    stage: Stage,
    components: TrainingComponents,
    parent: CompletedRun,
    log_transfer: bool,
) -> TrainState:
    """Returns a state with the parent's weights, and a head for the classes of `stage`.

    A class that the parent lacks starts at the centroid of its labelled images.
    """
    state = warm_start.init_from_models(
        components, stage.classes, parent.agents, log_transfer=log_transfer
    )
    new_classes = np.flatnonzero(map_class_indices(stage.classes, parent.stage.classes)[:-1] < 0)
    in_new_class = np.isin(stage.labels, new_classes)
    agents = build_agent_models(run, stage.classes, state.agents.ema, 0)
    read_images = dataset.make_image_reader(run.image_shape)
    embeddings = embed_examples(agents, read_images, stage.labelled_ids[in_new_class])
    groups = np.searchsorted(new_classes, stage.labels[in_new_class])
    return warm_start.set_class_vectors(state, new_classes, compute_centroids(embeddings, groups))
