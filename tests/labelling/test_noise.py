"""The noise estimate, on synthetic embeddings and within runs."""

import json

import numpy as np
import pytest

import semisup
from semisup.data.partitioning import inject_label_noise
from semisup.labelling.noise import estimate_noise, sample_indices
from tests import generated
from tests.labelling.embeddings import make_embeddings


@pytest.mark.parametrize("class_count", [7, 400])
@pytest.mark.parametrize("noise_rate", [0, 0.2, 0.5])
def test_estimate_noise_recovers_the_injected_rate(noise_rate, class_count):
    identities = np.arange(12_000) % class_count
    labels = inject_label_noise(identities, class_count, noise_rate, np.random.default_rng(0))
    indices = sample_indices(labels)
    estimate = estimate_noise(make_embeddings(identities, 0.7)[indices, 0], labels[indices])
    assert len(indices) == 4096
    assert estimate.noise_rate == pytest.approx(noise_rate, abs=0.04)
    assert estimate.noisy_pair_fraction >= estimate.noise_rate


def test_estimate_noise_returns_none_without_same_label_pairs():
    assert estimate_noise(np.eye(5), np.arange(5)) is None


def test_estimate_noise_is_finite_for_identical_embeddings():
    assert 0 <= estimate_noise(np.ones((6, 3)), np.arange(6) % 2).noise_rate <= 1


@pytest.mark.xdist_group("faces")
def test_groupnet_run_estimates_the_noise_rate(face_workspace):
    run = face_workspace / "run"
    result = json.loads((run / "result.json").read_text())
    assert result["stages"][0]["estimated_noise"] == pytest.approx(0.25, abs=0.05)
    assert 0.65 < generated.read_metric_rows(run)[-1]["kept"] < 0.8
    assert result["test"]["auc"] > 0.95 and not result["warnings"]
    assert len(semisup.load_model(run).classes) == 24


@pytest.mark.xdist_group("faces")
def test_warm_start_estimates_the_noise_rate_before_its_first_step(face_workspace, tmp_path):
    config = generated.make_face_config(steps=20, log_every=1)
    semisup.train(config, face_workspace / "data", tmp_path, init=face_workspace / "run")
    first_row = generated.read_metric_rows(tmp_path)[0]
    assert first_row["noise_rate"] == pytest.approx(0.25, abs=0.05) and first_row["kept"] < 0.8
