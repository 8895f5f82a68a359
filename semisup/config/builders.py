"""Builds the components that a config describes. Nothing here compiles or reads an image."""

import jax
import numpy as np
from ml_collections import ConfigDict

from semisup.augment.policies import Policy
from semisup.config.class_prior import parse_class_prior
from semisup.config.method_loading import get_method_factory
from semisup.data.dataset import Dataset
from semisup.data.images import ImageShape
from semisup.data.stage import Stage, build_initial_stage
from semisup.errors import UserError
from semisup.methods.interface import Method, Task
from semisup.models.classifier import Classifier, build_classifier
from semisup.models.heads import HeadConfig
from semisup.presets.keys import MIN_IMAGE_SIZE, STAGE_KEYS
from semisup.pretrained.converters import CONVERTERS


def build_method(config: ConfigDict) -> Method:
    """Returns the method of a loaded config."""
    return get_method_factory(config.method)(**config.options)


def build_stage_method(config: ConfigDict, stage: Stage, method: Method | None = None) -> Method:
    """Returns the method that trains `stage`, with that stage's agent count.

    Args:
        method: Replaces the config's method.

    Raises:
        UserError: The head or the stage does not meet the method's requirements.
    """
    method = method or build_method(config)
    if method.requirements.cosine_head and not _build_head_config(config).is_cosine:
        raise UserError(
            f"{config.method} requires a cosine head; head.name is {config.head.name!r}. "
            "Use the faces preset, or set head.name=arc."
        )
    if method.unlabelled_views and not len(stage.pool_ids):
        raise UserError(
            "The pool is empty: every image is labelled, and pool_includes_labelled is False."
        )
    if method.rounds and stage.index:
        return method._replace(agents=method.rounds.later_agent_count or method.agents)
    return method


def build_first_stage(
    config: ConfigDict, dataset: Dataset, inherited_digests: np.ndarray | tuple[()] = ()
) -> Stage:
    """Returns the first stage of a run. A cosine head gets no rows for held-out identities.

    Args:
        inherited_digests: The images whose labels the initial weights were trained on.
    """
    return build_initial_stage(
        dataset,
        **{key: config[key] for key in STAGE_KEYS},
        include_empty_classes=not _build_head_config(config).is_cosine,
        inherited_digests=inherited_digests,
    )


def build_task(config: ConfigDict, stage: Stage, example_count: int) -> Task:
    """Returns the constants that a method reads during `stage`, on `example_count` images."""
    label_counts = stage.label_counts
    sampling_weights = label_counts > 0 if config.balanced_sampling else label_counts
    return Task(
        label_fractions=(sampling_weights / sampling_weights.sum()).astype(np.float32),
        prior=parse_class_prior(config.class_prior, stage.classes, label_counts),
        example_count=example_count,
        pool_size=len(stage.pool_ids),
        total_steps=config.steps,
        decay=1 - 1 / max(config.ema_span * config.steps, 1),
        discovered_class_count=stage.discovered_class_count,
        sub_centre_count=config.head.sub_centres,
        warm_started=stage.is_warm_start,
    )


def resolve_image_shape(config: ConfigDict, dataset: Dataset) -> ImageShape:
    """Returns the network's input shape: by default the data's, up to `max_image_size`."""
    side = config.image_size or max(min(dataset.side, config.max_image_size), MIN_IMAGE_SIZE)
    return ImageShape(side, side, config.channels or dataset.channels)


def build_policy(config: ConfigDict) -> Policy:
    """Returns the policy of the config's `augment` section. An undecided `flip` is on."""
    settings = {name: value for name, value in config.augment.items() if name != "on"}
    settings["operations"] = tuple(settings["operations"])
    settings["flip"] = settings["flip"] is not False
    return Policy(**settings)


def uses_flip_average(config: ConfigDict) -> bool:
    """Returns whether inference averages over each image and its mirror image."""
    return config.augment.flip is not False and config.flip_average


def should_vectorise_augmentation() -> bool:
    """Returns whether augmentation inside the step uses `vmap`, which is slow on a CPU."""
    return jax.default_backend() != "cpu"


def build_model(config: ConfigDict, class_count: int, method: Method | None = None) -> Classifier:
    """Returns the config's classifier, with the kernels and dtype that suit the default backend.

    Args:
        method: Adds its extra heads and its precision requirement, for training. Inference omits
            it, so that a run loads without its method's file.
    """
    settings = config.model.to_dict()
    pretrained = settings.pop("pretrained")
    if method and method.requirements.full_precision:
        settings["dtype"] = "float32"
    return build_classifier(
        class_count,
        **settings,
        platform=jax.default_backend(),
        extra_heads=tuple(method.heads.items()) if method else (),
        head_config=_build_head_config(config),
        input_scaling=CONVERTERS[config.model.name].input_scaling if pretrained else None,
    )


def get_sampled_class_count(config: ConfigDict, method: Method, class_count: int) -> int:
    """Returns how many classes a step samples: at least one for each label of a batch."""
    sample_rate = config.head.sample_rate
    if sample_rate < 1 and not method.requirements.allows_class_sampling:
        raise UserError(
            f"{config.method} needs the whole head; head.sample_rate is {sample_rate}. "
            "Set head.sample_rate=1."
        )
    return min(max(round(sample_rate * class_count), config.batch_size), class_count)


def _build_head_config(config: ConfigDict) -> HeadConfig:
    return HeadConfig(**config.head)
