import contextlib

import jax
import numpy as np
import pytest

from semisup.augment import ctaugment
from semisup.augment.policies import Policy
from semisup.config.builders import build_policy
from semisup.errors import TrainingInterrupted
from semisup.pipeline.builder import build_input_pipeline
from semisup.training.builder import build_components
from semisup.training.ctaugment_state import WINDOW
from semisup.training.trainer import TrainerOptions
from semisup.workflows.train import run_training
from tests import generated

POLICY = Policy(strong="ctaugment", layers=2)
BIN_COUNTS = {"identity": [], "posterize": [8], "rescale": [17, 6]}


def test_update_rates_matches_python_loop():
    rng = np.random.default_rng(0)
    uniforms = rng.random((400, POLICY.uniform_count), np.float32)
    match_scores = rng.random(400, np.float32)
    expected = ctaugment.init_rates(POLICY)
    assert len(expected) == 19
    for row, match_score in zip(uniforms, match_scores, strict=True):
        for operation_uniform, *magnitudes in row[7:].reshape(2, 4):
            operation_index = int(operation_uniform * 19)
            bin_counts = BIN_COUNTS.get(POLICY.operation_names[operation_index], [17])
            for position, bin_count in enumerate(bin_counts):
                index = operation_index, position, int(magnitudes[position] * bin_count)
                expected[index] = 0.99 * expected[index] + 0.01 * match_score
    update_rates = jax.jit(ctaugment.update_rates, static_argnums=0)
    actual = update_rates(POLICY, np.ones_like(expected), uniforms, match_scores)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_sample_magnitudes_is_proportional_to_rates_above_threshold():
    policy = Policy(strong="ctaugment", layers=1, operations=("posterize",))
    rates = ctaugment.init_rates(policy)
    rates[0, 0, :8] = [0.1, 0.49, 0.3, 0.40, 0.0, 0.44, 0.2, 0.38]
    uniforms = np.random.default_rng(0).random((40_000, policy.uniform_count), np.float32)
    sampled = ctaugment.sample_magnitudes(policy, rates, uniforms)
    frequencies = np.histogram(sampled[:, 8], 16, (0, 1))[0] / len(uniforms)
    expected = np.array([0, 0.5, 0, 0.41, 0, 0.45, 0, 0]).repeat(2) / 2.72
    np.testing.assert_allclose(frequencies, expected, atol=0.006)
    np.testing.assert_allclose(np.delete(sampled, 8, 1), np.delete(uniforms, 8, 1), atol=2e-6)


def test_learned_rates_reach_batches_after_two_windows_and_resume_is_bit_exact(tmp_path):
    overrides = {"steps": 4 * WINDOW, "log_every": 1, "augment.strong": "ctaugment"}
    config, dataset = generated.make_learning_config(**overrides), generated.make_dataset()
    builds, batches = [], []

    def build_recording_components(config, dataset, stage):
        """Records every batch, and reuses the first run's compiled functions."""
        components = build_components(config, dataset, stage)
        builds.append((stage, components))

        def record_batches(steps):
            with components.open_batches(steps) as stream:
                for batch in stream:
                    batches.append(batch)
                    yield batch

        return components._replace(
            init_state=builds[0][1].init_state,
            train_step=builds[0][1].train_step,
            open_batches=lambda steps: contextlib.closing(record_batches(steps)),
        )

    def train(run_name, stop_step=None):
        options = TrainerOptions(lambda step: step == stop_step, build_recording_components)
        run_training(config, dataset, tmp_path / run_name, options=options)

    train("uninterrupted")
    stage, components = builds[0]

    def sample_with_initial_rates(step, uniforms):
        return ctaugment.sample_magnitudes(policy, ctaugment.init_rates(policy), uniforms)

    policy = build_policy(config)
    reference_pipeline = build_input_pipeline(
        config, dataset, stage, components.method, sample_magnitudes=sample_with_initial_rates
    )
    with reference_pipeline.open_batches(range(4 * WINDOW)) as reference_batches:
        uses_learned_rates = [
            not np.array_equal(batch.unlabelled.views["strong"], other.unlabelled.views["strong"])
            for batch, other in zip(batches, reference_batches, strict=True)
        ]
    assert uses_learned_rates == [False] * 2 * WINDOW + [True] * 2 * WINDOW

    for stop_step in (WINDOW + 9, 3 * WINDOW):
        with pytest.raises(TrainingInterrupted, match=f"at step {stop_step} "):
            train("resumed", stop_step)
    train("resumed")
    expected = generated.read_checkpoint_arrays(tmp_path / "uninterrupted")
    np.testing.assert_equal(generated.read_checkpoint_arrays(tmp_path / "resumed"), expected)
    assert expected["['augment']['rates']"].min() < 0.9
