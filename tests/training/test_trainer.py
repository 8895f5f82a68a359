"""Runs with several stages and labelling rounds between them."""

from unittest import mock

import numpy as np
import pytest

import semisup
from semisup.labelling import rounds
from semisup.training.builder import build_components
from semisup.training.trainer import TrainerOptions
from semisup.workflows.train import run_training
from tests import generated


def test_open_set_run_adds_classes_and_resumes_during_a_round(tmp_path):
    dataset = semisup.from_arrays(*generated.make_faces(range(32), range(12)), holdout=0)
    overrides = {"labelled_fraction": 0.5, "known_fraction": 0.75, "options.open_set": True}
    config = generated.make_face_config("self_training", **overrides, **{"augment.on": "device"})
    uninterrupted, interrupted = tmp_path / "uninterrupted", tmp_path / "interrupted"
    first_components = {}

    def build_shared_components(config, dataset, stage):
        """Reuses each stage's compiled step, if the stage has the same labels."""
        components = build_components(config, dataset, stage)
        first = first_components.setdefault((stage.index, stage.labels.tobytes()), components)
        return components._replace(init_state=first.init_state, train_step=first.train_step)

    def train(directory):
        options = TrainerOptions(build_components=build_shared_components)
        return run_training(config, dataset, directory, options=options)

    first, second, last = train(uninterrupted)["stages"]
    assert first["labels"] == 144 < second["labels"] < last["labels"]
    assert last["precision"] > 0.9 and last["coverage"] > 0.9 and last["strangers_absorbed"] < 0.1
    assert last["purity"] > 0.9 and last["new_people"] >= 4
    assert len(semisup.load_model(uninterrupted).classes) == 24 + last["new_people"]

    run_labelling_round = rounds.run_labelling_round

    def interrupt_second_round(agents, dataset, stage, *arguments):
        if stage.index:
            raise KeyboardInterrupt
        return run_labelling_round(agents, dataset, stage, *arguments)

    with (
        mock.patch.object(rounds, "run_labelling_round", interrupt_second_round),
        pytest.raises(KeyboardInterrupt),
    ):
        train(interrupted)
    assert train(interrupted)["stages"] == [first, second, last]
    np.testing.assert_equal(*map(generated.read_checkpoint_arrays, (interrupted, uninterrupted)))
    assert "new people" in semisup.report(uninterrupted, tmp_path / "report")
    assert "Metrics by round" in (tmp_path / "report/report.html").read_text()


def test_rounds_require_a_pool_and_a_cosine_head(tmp_path):
    with pytest.raises(semisup.UserError, match="0 unlabelled training images for 2 rounds"):
        semisup.train("faces:nroll", generated.make_dataset(), tmp_path / "run")
    config = semisup.load_config("quick:nroll", {"labels_per_class": 3})
    with pytest.raises(semisup.UserError, match="requires a cosine head"):
        semisup.train(config, generated.make_dataset(), tmp_path / "run")
    assert not (tmp_path / "run").exists()
