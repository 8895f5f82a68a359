"""Builders of `TrainingComponents` that avoid repeated tracing and compilation."""

import numpy as np

from semisup.training.builder import build_components


def build_with_eager_init(config, dataset, stage, method=None):
    """Returns components whose `init_state` runs op by op.

    The initialiser takes about as long to compile as the step, and differs for each method. Its
    individual operations are the same for all methods, and are compiled once. This is slower for
    a deep backbone, which has many distinct shapes.
    """
    components = build_components(config, dataset, stage, method)
    return components._replace(init_state=components.init_state.__wrapped__)


class SharedStepBuilder:
    """Builds the components of one case's runs, which reuse one compiled step per stage.

    The step depends on the data only through `task`, which is therefore in the cache key: a hidden
    label that leaks into `task` still changes the weights.
    """

    def __init__(self):
        self._components = {}

    def __call__(self, config, dataset, stage):
        components = build_with_eager_init(config, dataset, stage)
        key = repr([np.asarray(field).tolist() for field in components.task])
        cached = self._components.setdefault((key, components.method.agents), components)
        return components._replace(train_step=cached.train_step)
