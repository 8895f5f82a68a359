"""NRoLL (Liu et al., 2022) and its one-agent baseline, which label the pool between stages."""

from semisup.methods.groupnet import groupnet
from semisup.methods.interface import Method
from semisup.methods.rounds import Rounds, build_nearest_class_rounds
from semisup.methods.supervised import supervised


def nroll(
    rounds: int = 4,
    threshold: float | None = None,
    far: float | None = None,
    open_set: bool = False,
    revisit: bool = False,
    agents: int = 4,
    alpha: int | None = None,
    shuffle: bool = True,
    noise_rate: float | None = None,
    surplus: float = 0.0,
    ramp: float = 0.1,
    skip_dropped: bool = True,
) -> Method:
    """GroupNet, whose agents label one more chunk of the pool after each stage.

    See `groupnet` for `agents` and the options after it.

    Args:
        rounds: The number of labelling rounds.
        threshold: The cosine that a label must exceed. By default it is calibrated to `far`.
        far: The fraction of impostors that pass the calibrated threshold.
        open_set: Cluster the images of unknown identities into new classes.
        revisit: Process the undecided images again in later rounds.
    """
    return _add_rounds(
        groupnet(agents, alpha, shuffle, noise_rate, surplus, ramp, skip_dropped),
        build_nearest_class_rounds(rounds, threshold, far, open_set, revisit),
    )


def self_training(
    rounds: int = 4,
    threshold: float | None = None,
    far: float | None = None,
    open_set: bool = False,
    revisit: bool = False,
) -> Method:
    """NRoLL's rounds with one agent that drops no label. See `nroll` for the options."""
    return _add_rounds(
        supervised(), build_nearest_class_rounds(rounds, threshold, far, open_set, revisit)
    )


def _add_rounds(method: Method, rounds: Rounds) -> Method:
    requirements = method.requirements._replace(cosine_head=True)
    return method._replace(requirements=requirements, rounds=rounds)
