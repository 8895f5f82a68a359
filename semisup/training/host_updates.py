"""Runs a method's host updates: changes to its state that need a pass over the data."""

import dataclasses
from collections.abc import Iterable

import jax
import numpy as np

from semisup.data.stage import Stage
from semisup.inference.dataset_outputs import embed_examples, predict_examples
from semisup.inference.model import build_agent_models
from semisup.labelling import noise
from semisup.methods.host_updates import collect_host_updates
from semisup.methods.interface import HostUpdate, Task
from semisup.runs.directory import Run
from semisup.training import devices, hosts
from semisup.training.builder import TrainingComponents
from semisup.training.held_out import build_evaluated_model
from semisup.training.state import TrainState

_MAX_NOISE_RATE = 0.8


class HostUpdateRunner:
    """Applies the `HostUpdate`s of one stage's method. Every host must make the same calls.

    Attributes:
        intervals: The number of steps between the calls of each update.
    """

    def __init__(self, run: Run, stage: Stage, components: TrainingComponents) -> None:
        self._run, self._stage, self._components = run, stage, components
        self._updates = collect_host_updates(components.method)
        self.intervals = [update.interval(run.config.steps) for update in self._updates]

    def run_start_updates(self, state: TrainState) -> TrainState:
        """Returns `state` after the updates for a stage that starts from trained weights."""
        return self._run_updates(state, (u for u in self._updates if u.run_at_start))

    def run_due_updates(self, state: TrainState, step: int) -> TrainState:
        """Returns `state` after the updates whose interval divides `step`."""
        scheduled = zip(self._updates, self.intervals, strict=True)
        return self._run_updates(state, (u for u, interval in scheduled if step % interval == 0))

    def _run_updates(self, state: TrainState, updates: Iterable[HostUpdate]) -> TrainState:
        for update in updates:
            context = _HostContext(self._run, self._stage, self._components, state)
            method_state = update.update_fn(jax.device_get(state.method), context)
            state = state._replace(method=devices.replicate_tree(method_state))
        return state


@dataclasses.dataclass(frozen=True)
class _HostContext:
    """Implements `methods.interface.HostContext`. The primary host computes and broadcasts."""

    run: Run
    stage: Stage
    components: TrainingComponents
    state: TrainState

    @property
    def task(self) -> Task:
        return self.components.task

    def estimate_noise_rate(self) -> float:
        return hosts.run_on_primary_host(self._compute_noise_rate)

    def predict_pool(self) -> tuple[np.ndarray, np.ndarray]:
        return self.stage.pool_ids, hosts.run_on_primary_host(self._compute_pool_probabilities)

    def _compute_noise_rate(self) -> float:
        stage, state = self.stage, self.state
        agents = build_agent_models(self.run, stage.classes, state.agents.live, int(state.step))
        agents = [dataclasses.replace(agent, flip=False) for agent in agents]
        indices = noise.sample_indices(stage.labels)
        ids = stage.labelled_ids[indices]
        embeddings = embed_examples(agents, self.components.read_images, ids)
        estimate = noise.estimate_noise(embeddings.reshape(len(ids), -1), stage.labels[indices])
        return 0 if estimate is None else round(min(estimate.noise_rate, _MAX_NOISE_RATE), 3)

    def _compute_pool_probabilities(self) -> np.ndarray:
        model = build_evaluated_model(self.run, self.stage, self.state)
        return predict_examples(model, self.components.read_images, self.stage.pool_ids)
