"""Passes the rates that CTAugment learns in the step to the input pipeline, with a fixed lag.

The batches of one window of steps use the rates from the start of the previous window. That lag
exceeds the pipeline's prefetch depth, so a batch never depends on timing. The training state holds
the two snapshots that a resumed run needs.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from semisup.augment import ctaugment
from semisup.augment.policies import Policy
from semisup.collectives import all_rows
from semisup.methods.interface import Network
from semisup.models.classifier import normalise_images
from semisup.pipeline.batches import PROBE_VIEW, AugmentedBatch
from semisup.pipeline.tf_data import MAX_STEPS_AHEAD
from semisup.training.state import AugmentState, TrainState

WINDOW = 32
"""The number of consecutive steps whose batches use one snapshot of the rates."""
assert WINDOW > MAX_STEPS_AHEAD


class CTAugmentController:
    """Initialises and updates CTAugment's state, and holds the snapshots for the pipeline."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._rates_by_window: dict[int, Array] = {}

    def init_state(self) -> AugmentState:
        """Returns the latest `rates`, and snapshots for the `current` and the `next` window."""
        rates = jnp.asarray(ctaugment.init_rates(self._policy))
        return {"rates": rates, "current": rates, "next": rates}

    def update_state(
        self, state: AugmentState, step: Array, teacher: Network, batch: AugmentedBatch
    ) -> AugmentState:
        """Returns the next state, from `teacher`'s predictions for the probe view. It is pure."""
        labelled = batch.labelled
        assert labelled.probe_uniforms is not None
        logits = teacher(normalise_images(labelled.views[PROBE_VIEW]), training=False).logits
        match_scores = jax.nn.softmax(logits)[jnp.arange(len(logits)), labelled.labels]
        uniforms = all_rows(jnp.asarray(labelled.probe_uniforms))
        rates = ctaugment.update_rates(
            self._policy, state["rates"], uniforms, all_rows(match_scores)
        )
        is_window_end = (step + 1) % WINDOW == 0
        return {
            "rates": rates,
            "current": jnp.where(is_window_end, state["next"], state["current"]),
            "next": jnp.where(is_window_end, rates, state["next"]),
        }

    def observe_state(self, step: int, state: TrainState) -> None:
        """Copies the snapshots of the state after `step` steps, without blocking on the devices."""
        window = step // WINDOW
        if window + 1 not in self._rates_by_window:
            snapshots = {window: state.augment["current"], window + 1: state.augment["next"]}
            self._rates_by_window = jax.tree.map(jnp.copy, snapshots)

    def sample_magnitudes(self, step: int, uniforms: np.ndarray) -> np.ndarray:
        """Returns a strong view's `uniforms` `[N, U]`, with magnitudes that follow the rates."""
        rates = np.asarray(self._rates_by_window[step // WINDOW])
        return ctaugment.sample_magnitudes(self._policy, rates, uniforms)
