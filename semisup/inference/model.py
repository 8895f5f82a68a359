"""A trained network with its preprocessing. Every use of a run's weights goes through `Model`."""

import dataclasses
import functools
import hashlib
from typing import Literal, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from semisup.config.builders import build_model, uses_flip_average
from semisup.data.images import DEFAULT_DECODING, Decoding, ImageShape
from semisup.fileio.atomic import PathLike
from semisup.metrics.calibration import Calibration, apply_temperature
from semisup.models.classifier import Classifier, ModelOutput, normalise_images
from semisup.models.heads import compute_class_vectors, l2_normalise
from semisup.models.layers import ForwardMode
from semisup.models.variables import Variables, get_embedding_size, get_head_kernel
from semisup.runs import checkpoints
from semisup.runs.directory import Run

OutputName = Literal["probabilities", "embeddings"]

# Every batch is padded to one size, so that an image's outputs do not depend on its batch.
_CPU_BATCH_SIZE = 32
_ACCELERATOR_BATCH_SIZE = 256


def compute_outputs(
    network: Classifier,
    flip: bool,
    temperature: float,
    mode: ForwardMode,
    variables: Variables,
    images: Array,
) -> dict[str, Array]:
    """The pure inference function. Exported models are traced from it too.

    Args:
        flip: Whether to average over each image and its horizontal flip.
        temperature: The divisor of the log-probabilities.
        images: uint8 `[N, H, W, channels]`.

    Returns:
        "probabilities" `[N, C]` and unit "embeddings" `[N, D]`.
    """
    views = (images, jnp.flip(images, 2)) if flip else (images,)
    outputs = [
        cast(ModelOutput, network.apply(variables, normalise_images(view), mode)) for view in views
    ]
    probability_sum = cast(Array, sum(jax.nn.softmax(output.logits) for output in outputs))
    probabilities = probability_sum / len(views)
    if temperature != 1:
        probabilities = apply_temperature(probabilities, temperature)
    feature_sum = functools.reduce(jnp.add, (output.features for output in outputs))
    return {"probabilities": probabilities, "embeddings": l2_normalise(feature_sum)}


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _compute_selected_outputs(
    names: tuple[OutputName, ...],
    network: Classifier,
    flip: bool,
    temperature: float,
    variables: Variables,
    images: Array,
) -> dict[str, Array]:
    """Returns only the outputs `names`, so that the compiler removes the others."""
    outputs = compute_outputs(network, flip, temperature, ForwardMode(), variables, images)
    return {name: outputs[name] for name in names}


@dataclasses.dataclass(frozen=True)
class Model:
    """One agent's weights after `step` steps, normally their moving average.

    The methods take uint8 images `[N, *shape]`.

    Attributes:
        classes: The class names, in the order of the head's outputs.
        shape: The shape of one input image.
        flip: Whether outputs are averaged over each image and its horizontal flip.
        aligned: Whether the training images were faces that `prepare` detected and aligned.
        decoding: How image files become 8-bit pixels, as in the training data.
    """

    network: Classifier
    variables: Variables
    classes: tuple[str, ...]
    shape: ImageShape
    flip: bool
    step: int
    aligned: bool = False
    calibration: Calibration = dataclasses.field(default_factory=Calibration)
    decoding: Decoding = DEFAULT_DECODING

    @property
    def has_cosine_head(self) -> bool:
        """Whether the head compares by cosine, so that the embeddings suit verification."""
        return self.network.head_config.is_cosine

    @property
    def embedding_size(self) -> int:
        return get_embedding_size(self.variables)

    @property
    def id(self) -> str:
        """A hash of the weights. Embeddings are comparable only if their models' ids are equal."""
        arrays = map(np.asarray, jax.tree.leaves(self.variables))
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]

    def predict_probabilities(self, images: np.ndarray) -> np.ndarray:
        """Returns the calibrated class probabilities `[N, C]`."""
        return self.run_network(images, ("probabilities",))["probabilities"]

    def compute_embeddings(self, images: np.ndarray) -> np.ndarray:
        """Returns the unit embeddings `[N, D]`."""
        return self.run_network(images, ("embeddings",))["embeddings"]

    def get_class_vectors(self) -> np.ndarray:
        """Returns a cosine head's unit class vectors, `[sub-centres, D, C]`."""
        kernel = get_head_kernel(self.variables)
        return np.asarray(compute_class_vectors(self.network.head_config, kernel))

    def run_network(
        self, images: np.ndarray, names: tuple[OutputName, ...]
    ) -> dict[str, np.ndarray]:
        """Returns the outputs `names` of `compute_outputs`, from one pass over `images`."""
        batch_size = _CPU_BATCH_SIZE if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH_SIZE
        padded = np.pad(images, ((0, -len(images) % batch_size), (0, 0), (0, 0), (0, 0)))
        static_arguments = names, self.network, self.flip, self.calibration.temperature
        batch_outputs = jax.device_get(
            [
                _compute_selected_outputs(*static_arguments, self.variables, batch)
                for batch in padded.reshape(-1, batch_size, *self.shape)
            ]
        )
        return {
            name: np.concatenate([outputs[name] for outputs in batch_outputs])[: len(images)]
            for name in names
        }


def _build_agent_model(
    run: Run, classes: tuple[str, ...], variables: Variables, step: int, agent_index: int
) -> Model:
    return Model(
        network=build_model(run.config, len(classes)),
        variables=jax.tree.map(lambda array: jnp.asarray(array[agent_index]), variables),
        classes=classes,
        shape=run.image_shape,
        flip=uses_flip_average(run.config),
        step=step,
        aligned=run.aligned,
        decoding=run.decoding,
    )


def build_agent_models(
    run: Run, classes: tuple[str, ...], variables: Variables, step: int
) -> list[Model]:
    """Returns one uncalibrated model per agent, given `variables` with a leading agent axis."""
    variables = jax.device_get(variables)
    agent_count = len(jax.tree.leaves(variables)[0])
    return [
        _build_agent_model(run, classes, variables, step, index) for index in range(agent_count)
    ]


def _restore_latest_weights(run: Run) -> tuple[tuple[str, ...], Variables, int]:
    """Returns the classes, every agent's moving average and the step of the latest checkpoint."""
    variables, step, stage_index = checkpoints.restore_ema_weights(run.checkpoint_directory)
    return run.read_stage_classes(stage_index), jax.device_get(variables), step


def load_agent_models(run: PathLike) -> list[Model]:
    """Returns one uncalibrated model per agent, from the latest checkpoint in directory `run`."""
    stored_run = Run.open(run)
    return build_agent_models(stored_run, *_restore_latest_weights(stored_run))


def load_model(run: PathLike) -> Model:
    """Loads the model that a run evaluates. It needs neither the data nor the method's code.

    Args:
        run: The run directory.

    Returns:
        The moving average of the first agent's weights in the latest checkpoint, with the run's
        calibration.
    """
    stored_run = Run.open(run)
    model = _build_agent_model(stored_run, *_restore_latest_weights(stored_run), agent_index=0)
    if model.step < stored_run.config.steps:  # The calibration belongs to the last step's weights.
        return model
    return dataclasses.replace(model, calibration=stored_run.read_calibration())
