"""Resolves `augment.flip=None` to a value, which the run's config then stores."""

import logging

from ml_collections import ConfigDict

from semisup.config.loading import load_config
from semisup.data.dataset import Dataset
from semisup.data.stage import Stage
from semisup.labelling.mirror_classes import find_mirror_classes
from semisup.training import hosts

logger = logging.getLogger(__name__)


def decide_flip(config: ConfigDict, dataset: Dataset, stage: Stage) -> ConfigDict:
    """Returns `config`, with an unset `augment.flip` decided from the stage's training labels."""
    if config.augment.flip is not None:
        return config
    pair = hosts.run_on_primary_host(lambda: find_mirror_classes(dataset, stage))
    if pair:
        logger.info(
            f"Classes '{pair[0]}' and '{pair[1]}' are mirror images of each other, so augment.flip "
            "is False."
        )
    else:
        logger.info("The labels show no mirror-image classes, so augment.flip is True.")
    return load_config(config, {"augment.flip": pair is None})


def inherit_flip(config: ConfigDict, stored_config: ConfigDict) -> ConfigDict:
    """Returns `config`, with an unset `augment.flip` taken from the run that it continues."""
    if config.augment.flip is not None:
        return config
    return load_config(config, {"augment.flip": stored_config.augment.flip})
