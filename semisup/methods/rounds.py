"""A method's declaration of labelling rounds. `semisup.labelling.rounds` executes them."""

import dataclasses
from typing import NamedTuple

from semisup.errors import UserError


@dataclasses.dataclass(frozen=True)
class NearestClassRule:
    """Assigns an image to its nearest class if their cosine exceeds a threshold.

    Attributes:
        threshold: The cosine threshold, or `None` to calibrate it on synthetic impostors.
        far: The false accept rate of the calibrated threshold, or `None` for the default.
        open_set: Cluster the images of unknown identities into new classes.
    """

    threshold: float | None
    far: float | None
    open_set: bool

    def __post_init__(self) -> None:
        for name, value in (("threshold", self.threshold), ("far", self.far)):
            if not (value is None or (isinstance(value, int | float) and 0 <= value <= 1)):
                raise UserError(f"{name} must be in [0, 1], or None; got {value!r}.")


@dataclasses.dataclass(frozen=True)
class CommitteeRule:
    """Clusters the pool into new classes by consensus-driven propagation (CDP).

    Attributes:
        neighbour_count: The k of each agent's k-nearest-neighbour graph.
        threshold: The mediator's probability above which an edge joins two images.
        max_cluster_size: Clusters with more images are split.
    """

    neighbour_count: int
    threshold: float
    max_cluster_size: int


class Rounds(NamedTuple):
    """Specifies how the pool is labelled between stages.

    Attributes:
        round_count: Each round labels one chunk of the pool. The run has one more stage than this.
        rule: Assigns the labels.
        revisit: Each round also processes the images that earlier rounds left undecided.
        later_agent_count: The number of agents that train after the first stage. By default, all.
    """

    round_count: int
    rule: NearestClassRule | CommitteeRule
    revisit: bool = False
    later_agent_count: int | None = None


def build_nearest_class_rounds(
    round_count: int, threshold: float | None, far: float | None, open_set: bool, revisit: bool
) -> Rounds:
    """Returns `round_count` rounds that use a `NearestClassRule`."""
    return Rounds(round_count, NearestClassRule(threshold, far, open_set), revisit)
