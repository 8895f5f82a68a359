"""Every method solves a task that it fails when its distinguishing mechanism is disabled.

The runs use the real trainer, step, host updates and labelling rounds, with a linear backbone.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import pytest

import semisup
from semisup.methods import METHODS
from semisup.presets import base
from semisup.training.trainer import TrainerOptions
from semisup.workflows.train import run_training
from tests.contract import synthetic_tasks
from tests.contract.components import build_with_eager_init

pytestmark = pytest.mark.usefixtures("registered_backbones")
MIN_ACCURACY, MAX_ABLATED_ACCURACY = 0.8, 0.75
STEPS = 200
OVERRIDES = {
    "model.name": "linear",
    "steps": STEPS,
    "log_every": STEPS,
    "validate_every": STEPS,
    "batch_size": 24,
    "unlabelled_ratio": 2,
    "gather_sizes": 1,
    "ema_span": 0.05,
    "optimiser.weight_decay": 0.0,
}
ARC_HEAD = {"head.name": "arc", "head.scale": 8.0, "head.margin": 0.2}
# Weight decay keeps the logits small, so that confident predictions still have a gradient.
WEIGHT_DECAY = {"optimiser.learning_rate": 0.1, "optimiser.weight_decay": 0.01}


class LearningCase(NamedTuple):
    """A method on a task.

    Attributes:
        ablation: The options that disable the mechanism under test.
        overrides: Config values other than the method's options.
    """

    method: str
    make_task: Callable[[], synthetic_tasks.SyntheticTask]
    options: dict
    ablation: dict
    overrides: dict


def _make_consistency_case(method, overrides=WEIGHT_DECAY, **options):
    task = synthetic_tasks.make_spurious_feature_task
    return LearningCase(method, task, options, {"weight": 0.0}, overrides)


def _make_single_view_case(method, **options):
    task = synthetic_tasks.make_domain_shift_task
    return LearningCase(method, task, options, {"weight": 0.0}, WEIGHT_DECAY)


def _make_selection_case(method, ablation, overrides=None, **options):
    task = synthetic_tasks.make_label_noise_task
    return LearningCase(method, task, options, ablation, overrides or {})


def _make_rounds_case(method, make_task, **options):
    return LearningCase(method, make_task, options, {"threshold": 1.0}, ARC_HEAD | WEIGHT_DECAY)


_KEEP_ALL = {"noise_rate": 0.0}
_NROLL = {"agents": 2, "rounds": 1}
CASES = {
    "pi_model": _make_consistency_case("pi_model"),
    "mean_teacher": _make_consistency_case("mean_teacher", weight=10.0),
    "vat": _make_single_view_case("vat", epsilon=0.3, weight=3.0, entropy=0.0),
    "uda": _make_consistency_case("uda"),
    "pseudo_label": _make_single_view_case("pseudo_label"),
    "mixmatch": _make_consistency_case("mixmatch", overrides={}),
    "remixmatch": _make_consistency_case("remixmatch", unmixed=0.0, rotation=0.0, alpha=0.1),
    "fixmatch": _make_consistency_case("fixmatch"),
    "flexmatch": _make_consistency_case("flexmatch"),
    "freematch": _make_consistency_case("freematch"),
    "softmatch": _make_consistency_case("softmatch"),
    "adamatch": _make_consistency_case("adamatch"),
    "ada_cm": _make_consistency_case("ada_cm", contrastive=0.0),
    "noisy_student": _make_consistency_case("noisy_student"),
    "groupnet": _make_selection_case("groupnet", _KEEP_ALL, ARC_HEAD, noise_rate=0.4),
    "decoupling": _make_selection_case("decoupling", {"warmup": 1.0}),
    "co_teaching": _make_selection_case("co_teaching", _KEEP_ALL, noise_rate=0.4),
    "co_teaching_plus": _make_selection_case(
        "co_teaching_plus", _KEEP_ALL | {"warmup": 1.0}, noise_rate=0.4, ramp=0.02
    ),
    "mentornet": _make_selection_case("mentornet", _KEEP_ALL, noise_rate=0.4),
    "co_mining": _make_selection_case("co_mining", _KEEP_ALL, ARC_HEAD, noise_rate=0.4),
    "sub_centre": _make_selection_case(
        "sub_centre", {"angle": 180.0}, ARC_HEAD | {"head.sub_centres": 3}, after=0.05, angle=60.0
    ),
    "nroll-selection": _make_selection_case(
        "nroll", _KEEP_ALL, ARC_HEAD, **_NROLL, noise_rate=0.4, threshold=1.0
    ),
    "nroll-rounds": _make_rounds_case(
        "nroll", synthetic_tasks.make_domain_shift_task, **_NROLL, noise_rate=0.0, threshold=0.5
    ),
    "self_training": _make_rounds_case(
        "self_training", synthetic_tasks.make_domain_shift_task, rounds=1, threshold=0.5
    ),
    "cdp": _make_rounds_case(
        "cdp",
        synthetic_tasks.make_new_identity_task,
        committee=1,
        neighbours=8,
        threshold=0.1,
        largest=6,
    ),
}


def build_synthetic_components(config, dataset, stage):
    components = build_with_eager_init(config, dataset, stage)
    open_batches = functools.partial(
        synthetic_tasks.open_batches, config, stage, components.method, components.read_images
    )
    return components._replace(open_batches=open_batches)


def train_and_score(method, task, options, overrides, run):
    """Returns the accuracy on the queries of `task` after training `method` in `run`."""
    overrides = OVERRIDES | overrides | {f"options.{name}": x for name, x in options.items()}
    config = semisup.load_config(base.get_config(method), overrides)
    trainer_options = TrainerOptions(build_components=build_synthetic_components)
    run_training(config, task.dataset, run, options=trainer_options)
    return task.compute_accuracy(run)


def test_every_method_has_a_learning_case():
    assert set(METHODS) == {"supervised"} | {case.method for case in CASES.values()}


def test_supervised_learns_only_with_its_loss(tmp_path):
    task = synthetic_tasks.make_label_noise_task()
    dataset = semisup.from_arrays(task.query_images, task.query_labels, holdout=0)
    task, no_updates = task._replace(dataset=dataset), {"optimiser.learning_rate": 1e-12}
    assert train_and_score("supervised", task, {}, {}, tmp_path / "full") > MIN_ACCURACY
    assert train_and_score("supervised", task, {}, no_updates, tmp_path / "ablated") < 0.5


@pytest.mark.parametrize("name", CASES)
def test_method_learns_only_with_its_mechanism(name, tmp_path):
    method, make_task, options, ablation, overrides = CASES[name]
    task = make_task()
    accuracy = train_and_score(method, task, options, overrides, tmp_path / "full")
    ablated = train_and_score(method, task, options | ablation, overrides, tmp_path / "ablated")
    print(f"Accuracy of {name}: {accuracy:.3f}, and {ablated:.3f} with {ablation}.")
    assert accuracy > MIN_ACCURACY
    assert ablated < MAX_ABLATED_ACCURACY
