"""Opening a completed run together with its data set, final stage and models."""

import dataclasses
from typing import NamedTuple

from semisup.data.dataset import Dataset
from semisup.data.preparation import open_dataset
from semisup.data.stage import Stage
from semisup.errors import UserError
from semisup.fileio.atomic import PathLike
from semisup.inference.model import Model, load_agent_models
from semisup.runs.directory import Run


class CompletedRun(NamedTuple):
    """A run whose training has ended.

    Attributes:
        dataset: The images that the run was trained on, with their current labels.
        stage: The final stage.
        agents: One uncalibrated model per agent.
    """

    run: Run
    dataset: Dataset
    stage: Stage
    agents: list[Model]


def open_run_data(run: Run, data: PathLike | Dataset | None) -> Dataset:
    """Returns the data set `data` or, if it is `None`, the run's, decoded as in training."""
    dataset = open_dataset(run.require_data_source() if data is None else data)
    return dataclasses.replace(dataset, decoding=run.decoding)


def open_completed_run(run_directory: PathLike, data: PathLike | Dataset | None) -> CompletedRun:
    """Returns the run; raises `UserError` if it is incomplete, or `data` has other images."""
    run = Run.open(run_directory)
    stage = run.read_final_stage()
    dataset = run.resolve_dataset(open_run_data(run, data))
    agents = load_agent_models(run_directory)
    if agents[0].classes != stage.classes:
        raise UserError(
            f"The last checkpoint of {run.directory} is damaged, and the one before it has other "
            f"classes. Repair the run with `semisup train --workdir={run.directory}`."
        )
    return CompletedRun(run, dataset, stage, agents)
