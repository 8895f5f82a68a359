"""The interface of a training method: data plus pure functions.

A step calls `Method.targets` once, without gradients, then differentiates `Method.loss` for each
agent. Both receive one device's shard of the batch; `semisup.collectives` gives access to the rest.

Shapes in this package use N for the rows on one device, G for the rows of the global batch, C for
classes, F for features and A for agents.
"""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from semisup.augment.policies import ViewKind
from semisup.collectives import AXIS, own_rows
from semisup.methods.rounds import Rounds
from semisup.models.heads import Margin
from semisup.models.layers import Dropout

type PyTree = Any
type MethodState = PyTree
"""A method's own arrays. They are checkpointed, so their keys are stored names."""
type BatchStats = Mapping[str, PyTree]
"""Flax's `batch_stats` collection: the running statistics of BatchNorm."""
type Metrics = Mapping[str, Array]

_EMPTY: Mapping[str, Any] = MappingProxyType({})


class Task(NamedTuple):
    """The static description of a stage, known before its first step.

    Attributes:
        label_fractions: The fraction of each class in the labelled batches, `[C]`.
        prior: The fraction of each class in the pool, `[C]`, or `None` if it is to be estimated.
        example_count: The number of example ids, for state that is stored per example.
        pool_size: The number of images that the unlabelled batches are sampled from.
        total_steps: The number of steps in the whole run.
        decay: The decay of exponential moving averages (EMAs), which scales with `total_steps`.
        discovered_class_count: The number of classes that labelling rounds created. They come last.
        sub_centre_count: The number of vectors per class in a cosine head.
        warm_started: The initial weights were already trained on most of these labels.
    """

    label_fractions: np.ndarray
    prior: np.ndarray | None
    example_count: int
    pool_size: int
    total_steps: int
    decay: float
    discovered_class_count: int = 0
    sub_centre_count: int = 1
    warm_started: bool = False

    @property
    def classes(self) -> int:
        """The number of classes, C."""
        return len(self.label_fractions)


class Context(NamedTuple):
    """Per-step inputs: step, PRNG key, method state.

    Attributes:
        step: The number of completed steps in the run.
        key: A PRNG key that is equal on all devices and different at every step.
        state: The method's state. `loss` receives the value that `targets` returned.
        agent: In `loss`, the index of the agent being trained.
    """

    task: Task
    step: Array
    key: Array
    state: MethodState
    agent: Array | int = 0

    def ramp(self, share: float) -> Array:
        """Returns a scalar that rises linearly from 0 to 1 over the fraction `share` of the run."""
        if not share:
            return jnp.float32(1)
        return jnp.minimum(self.step / (share * self.task.total_steps), 1)

    def row_keys(self, purpose: int, rows: int) -> Array:
        """Returns one PRNG key per row, `[rows]`, derived from its index in the global batch.

        Args:
            purpose: Distinguishes independent uses of randomness within one step.
            rows: The number of rows on this device.
        """
        key = jax.random.fold_in(self.key, purpose)
        return own_rows(jax.random.split(key, rows * jax.lax.axis_size(AXIS)))


@flax.struct.dataclass
class Examples:
    """This device's rows of the labelled or the unlabelled batch.

    Attributes:
        ids: Each row's index in the data set, `[N]`.
        views: Network inputs `[N, height, width, channels]` by view name.
        labels: Class indices `[N]`, or `None` for unlabelled examples.
        mask: False for the padding among rows gathered by `Targets.keep`, `[N]`.
        batch_size: The number of rows on this device before any were dropped.
        margin: The head's margin at this step.
    """

    ids: Array
    views: Mapping[str, Array]
    labels: Array | None
    mask: Array
    batch_size: int = flax.struct.field(pytree_node=False)
    margin: Margin = flax.struct.field(default_factory=Margin)

    def mean(self, values: Array) -> Array:
        """Returns the mean of `values` `[N]` over `batch_size` rows; dropped rows count as 0."""
        return jnp.where(self.mask, values, 0).sum() / self.batch_size


class Batch(NamedTuple):
    """One step's examples. `unlabelled` has no rows if the method declares no view of it."""

    labelled: Examples
    unlabelled: Examples


class Output(NamedTuple):
    """The result of one forward pass.

    Attributes:
        logits: `[N, C]`, without the head's margin.
        features: `[N, F]`, the input of the heads.
        heads: The output of each extra head, by name.
        batch_stats: The updated BatchNorm statistics. Return them in the `Loss` to keep them.
    """

    logits: Array
    features: Array
    heads: Mapping[str, Array]
    batch_stats: BatchStats


class Network(Protocol):
    """A classifier bound to its weights."""

    def __call__(
        self,
        inputs: Array,
        mask: Array | None = None,
        *,
        training: bool = True,
        dropout: Dropout | None = None,
        frozen: bool = False,
    ) -> Output:
        """Returns the output of one forward pass.

        Args:
            inputs: `[N, height, width, channels]`.
            mask: The rows that count in BatchNorm's statistics, `[N]`. By default, all.
            training: Normalise with the global batch's statistics instead of the running ones.
            dropout: Applied to the pooled features.
            frozen: Stop the gradient at the weights.
        """


class Networks(NamedTuple):
    """The networks available to `Method.targets`.

    Attributes:
        student: The first agent's current weights.
        teacher: The EMA of those weights.
        agents: All agents. Each field of the output gains a leading agent axis.
    """

    student: Network
    teacher: Network
    agents: Network


class Targets(NamedTuple):
    """The result of `Method.targets`.

    Attributes:
        values: A pytree that is passed to `loss`.
        state: The method's next state, equal on all devices. `None` keeps the current one.
        keep: The unlabelled rows that `loss` needs, `[N]`. The step gathers them, with the same
            rows of every array in `values`, and computes nothing for the others.
        metrics: Means over this device's rows, to be logged.
        keep_labelled: Instead of `keep`, the labelled rows that each agent needs, `[N, A]`.
    """

    values: PyTree = None
    state: MethodState = None
    keep: Array | None = None
    metrics: Metrics = _EMPTY
    keep_labelled: Array | None = None


class Loss(NamedTuple):
    """The result of `Method.loss`.

    Attributes:
        terms: Named means over this device's rows. Their sum is minimised.
        batch_stats: From the forward pass whose BatchNorm update is kept.
        metrics: Further means, to be logged.
        state: The next state, for a method that derives its targets in the training pass.
    """

    terms: Metrics
    batch_stats: BatchStats
    metrics: Metrics = _EMPTY
    state: MethodState = None


class HostContext(Protocol):
    """The computations that the training loop offers to a `HostUpdate`.

    Every host must make the same calls, and receives the same results.
    """

    @property
    def task(self) -> Task:
        """The current stage's task."""

    def estimate_noise_rate(self) -> float:
        """Returns the fraction of wrong labels, estimated from the agents' current weights."""

    def predict_pool(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the pool's example ids `[P]` and their class probabilities `[P, C]`.

        They are predicted by the first agent's EMA weights, without augmentation.
        """


type InitFn = Callable[[Task], MethodState]
type TargetsFn = Callable[[Networks, Batch, Context], Targets]
type LossFn = Callable[[Network, Batch, PyTree, Context], Loss]
type IntervalFn = Callable[[int], int]
type HostUpdateFn = Callable[[MethodState, HostContext], MethodState]
type TeachFn = Callable[[MethodState, Task, Array, Array], MethodState]


class HostUpdate(NamedTuple):
    """A periodic update of the method's state, which runs on the host between steps.

    Attributes:
        interval: `total_steps -> steps between calls`. No call follows a stage's last step.
        update_fn: `(state, host_context) -> next state`. `state` holds NumPy arrays.
        run_at_start: Also call it before the first step of every later stage, and of a
            warm-started run.
    """

    interval: IntervalFn
    update_fn: HostUpdateFn
    run_at_start: bool = False


class Generations(NamedTuple):
    """Divides a run into equal periods, each with the whole learning-rate schedule.

    Attributes:
        number: The number of generations.
        teach: `(state, task, ids, probabilities) -> next state`, called between generations with
            the result of `HostContext.predict_pool`.
    """

    number: int
    teach: TeachFn

    def get_length(self, total_steps: int) -> int:
        """Returns the number of steps in one generation, rounded up."""
        return -(-total_steps // self.number)


class Requirements(NamedTuple):
    """What a method needs from the model and from the compiled step.

    Attributes:
        keep_fraction_range: The minimum and maximum fraction of the global batch that `Targets`
            can keep, rounded to whole rows. A narrow range leaves fewer sizes to compile.
        keep_all_or_none: `Targets` keeps every row or none, so only those two sizes are compiled.
        full_precision: The method needs true float32 on accelerators too.
        cosine_head: The method is undefined for a softmax head.
        allows_class_sampling: The method has no per-class state and needs only the labels' classes
            in the head, so it works with `head.sample_rate`.
    """

    keep_fraction_range: tuple[float, float] = (0.0, 1.0)
    keep_all_or_none: bool = False
    full_precision: bool = False
    cosine_head: bool = False
    allows_class_sampling: bool = False


class Traits(NamedTuple):
    """Properties that workflows and reports read. They affect no step and depend on no option.

    Attributes:
        filters_labels: The method drops or down-weights labelled examples that it suspects.
        uses_noise_rate: Its state holds the fraction of wrong labels, given or estimated.
        method_without_rounds: If its rounds cannot be disabled by an option, the name of the
            method that replaces it in a run that must have none.
    """

    filters_labels: bool = False
    uses_noise_rate: bool = False
    method_without_rounds: str | None = None


def _compute_no_targets(networks: Networks, batch: Batch, context: Context) -> Targets:
    return Targets()


def _init_empty_state(task: Task) -> MethodState:
    return {}


class Method(NamedTuple):
    """A training method.

    Attributes:
        loss: `(network, batch, targets.values, context) -> Loss`.
        labelled_views: The name and augmentation kind of each view of the labelled batch.
        unlabelled_views: The same for the unlabelled batch.
        targets: `(networks, batch, context) -> Targets`. No gradient flows through it.
        init: `task -> initial state`.
        heads: The name and output size of each extra linear head on the pooled features.
        agents: The number of networks that are trained side by side.
        host_updates: Periodic updates of the state that cannot be computed inside a step.
        generations: For a method that learns from its own earlier predictions of the pool.
        rounds: For a method that labels the pool between stages.
    """

    loss: LossFn
    labelled_views: Mapping[str, ViewKind] = MappingProxyType({"image": "labelled"})
    unlabelled_views: Mapping[str, ViewKind] = _EMPTY
    targets: TargetsFn = _compute_no_targets
    init: InitFn = _init_empty_state
    heads: Mapping[str, int] = _EMPTY
    agents: int = 1
    requirements: Requirements = Requirements()
    traits: Traits = Traits()
    host_updates: tuple[HostUpdate, ...] = ()
    generations: Generations | None = None
    rounds: Rounds | None = None

    def get_schedule_length(self, total_steps: int) -> int:
        """Returns the number of steps in one cycle of the learning-rate schedule."""
        return self.generations.get_length(total_steps) if self.generations else total_steps


type MethodFactory = Callable[..., Method]
"""Its keyword parameters are the config's `options`."""
