"""The `standard` preset: under half an hour on two CPU cores."""

from ml_collections import ConfigDict

from semisup.presets import quick


def get_config(method: str = "noisy_student") -> ConfigDict:
    """Returns `quick` with more steps, on the pooled network, with more strong labelled views."""
    config = quick.get_config(method)
    config.steps = 9000
    config.model.name = "pooled"
    config.optimiser.update(learning_rate=0.025, weight_decay=0.07)
    config.augment.labelled_strong = 0.9
    if method == "noisy_student":
        config.options.generations = 3
    if method == "supervised":  # Equal training time, with its own tuned settings.
        config.steps = 21_000
        config.optimiser.update(learning_rate=0.02, weight_decay=0.1)
        config.augment.labelled_strong = 1.0
    return config
