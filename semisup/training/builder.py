"""Builds the functions that the training loop calls, from a config and a stage."""

import contextlib
import functools
from collections.abc import Callable, Generator
from typing import NamedTuple

import jax
from ml_collections import ConfigDict

from semisup.config import builders
from semisup.data.dataset import Dataset, ImageReader
from semisup.data.stage import Stage
from semisup.methods.interface import Method, Task
from semisup.pipeline.builder import build_input_pipeline
from semisup.training import devices, hosts
from semisup.training.ctaugment_state import CTAugmentController
from semisup.training.optimisers import build_optimiser
from semisup.training.sampled_head import train_step_with_sampled_head
from semisup.training.state import TrainState, init_train_state
from semisup.training.step import InputBatch, StepFn, train_step


class TrainingComponents(NamedTuple):
    """The functions and constants that train one stage.

    Attributes:
        init_state: Returns the state at step 0, with random weights.
        train_step: `(state, *batches) -> (state, metrics)`, mapped over the devices.
        pure_step: `(state, batch) -> (state, metrics)` for one device, before `pmap`.
        open_batches: Opens the stream of batches for a range of steps.
        observe_state: Must be called with the number of completed steps and the state, before the
            stream is opened and after every dispatch.
        read_images: Reads the stage's training images by id.
        method: The method, with the agent count of this stage.
        task: The constants that the method receives.
    """

    init_state: Callable[[], TrainState]
    train_step: devices.DispatchFn
    pure_step: StepFn
    open_batches: Callable[[range], contextlib.closing[Generator[InputBatch]]]
    observe_state: Callable[[int, TrainState], None]
    read_images: ImageReader
    method: Method
    task: Task


type BuildComponentsFn = Callable[[ConfigDict, Dataset, Stage], TrainingComponents]


def build_components(
    config: ConfigDict, dataset: Dataset, stage: Stage, method: Method | None = None
) -> TrainingComponents:
    """Returns the components of `stage`. It compiles nothing and decodes no image.

    Args:
        method: Replaces the method that `config` names.

    Raises:
        UserError: A config value is invalid, or does not suit the method, data or devices.
    """
    devices.check_batch_size(config.batch_size)
    method = builders.build_stage_method(config, stage, method)
    task = builders.build_task(config, stage, len(dataset))
    class_count = len(stage.classes)
    sampled_class_count = builders.get_sampled_class_count(config, method, class_count)
    model = builders.build_model(config, class_count, method)
    optimiser = build_optimiser(
        method.get_schedule_length(config.steps),
        **config.optimiser,
        backbone_name=config.model.name,
    )
    policy = builders.build_policy(config)
    controller = CTAugmentController(policy) if policy.strong == "ctaugment" else None
    pipeline = build_input_pipeline(
        config,
        dataset,
        stage,
        method,
        sample_magnitudes=controller.sample_magnitudes if controller else None,
        host_shard=hosts.get_host_shard(),
    )

    init_state = functools.partial(
        init_train_state,
        model=model,
        optimiser=optimiser,
        method=method,
        task=task,
        image_shape=builders.resolve_image_shape(config, dataset),
        seed=config.seed,
        init_augment_state=controller.init_state if controller else dict,
    )
    pure_step: StepFn = functools.partial(
        train_step,
        method=method,
        model=builders.build_model(config, sampled_class_count, method),
        optimiser=optimiser,
        task=task,
        seed=config.seed,
        gather_size_count=config.gather_sizes,
        finish_batch=pipeline.finish_batch,
        update_augment_state=controller.update_state if controller else None,
    )
    if config.head.sample_rate < 1:
        pure_step = functools.partial(
            train_step_with_sampled_head,
            step_fn=pure_step,
            class_count=class_count,
            sample_size=sampled_class_count,
            seed=config.seed,
        )
    return TrainingComponents(
        init_state=jax.jit(init_state),
        train_step=devices.pmap_step(pure_step),
        pure_step=pure_step,
        open_batches=pipeline.open_batches,
        observe_state=controller.observe_state if controller else lambda step, state: None,
        read_images=pipeline.read_images,
        method=method,
        task=task,
    )
