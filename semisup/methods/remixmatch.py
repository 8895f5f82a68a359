"""ReMixMatch (Berthelot et al., 2020)."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from semisup.augment.policies import ViewKind
from semisup.errors import UserError
from semisup.methods.components.distribution_alignment import (
    align_distribution,
    init_alignment_state,
)
from semisup.methods.components.mixup import MixedBatch, apply_mixup, check_alpha, split_by_view
from semisup.methods.components.pseudo_labels import PseudoLabels, sharpen_probabilities
from semisup.methods.interface import Batch, Context, Loss, Method, Network, Networks, Targets
from semisup.methods.losses import soft_cross_entropy

_ROTATION_COUNT = 4


def rotate_images(images: Array, quarter_turns: Array) -> Array:
    """Returns each of `images` rotated anticlockwise by its number of `quarter_turns`.

    Args:
        images: Square images `[N, side, side, channels]`.
        quarter_turns: Integers from 0 to 3, `[N]`.
    """
    chex.assert_rank(images, 4)
    chex.assert_shape(quarter_turns, images.shape[:1])
    rotations = jnp.stack([jnp.rot90(images, turns, (1, 2)) for turns in range(_ROTATION_COUNT)])
    return rotations[quarter_turns, jnp.arange(len(images))]


def remixmatch(
    strong_views: int = 2,
    weight: float = 1.5,
    unmixed: float = 0.5,
    rotation: float = 0.5,
    ramp: float = 1 / 64,
    temperature: float = 0.5,
    alpha: float = 0.75,
    alignment: float = 1.0,
) -> Method:
    """MixMatch with aligned pseudo-labels from one weak view, which train several strong views.

    Args:
        strong_views: The number of strong views of each unlabelled image.
        weight: Multiplies the loss of the mixed unlabelled views.
        unmixed: Multiplies the loss of the first strong view before mixing.
        rotation: Multiplies the loss for predicting a random rotation of that view.
        ramp: The fraction of the run over which `weight` and `unmixed` rise from 0.
        temperature: Sharpens the pseudo-labels. 0 makes them one-hot.
        alpha: The mixup coefficient is sampled from Beta(alpha, alpha).
        alignment: The power of distribution alignment towards the class prior. 0 disables it.
    """
    check_alpha(alpha)
    if strong_views < 1:
        raise UserError(f"options.strong_views must be at least 1; got {strong_views}.")
    views: dict[str, ViewKind] = {f"strong{index}": "strong" for index in range(strong_views)}
    views["weak"] = "weak"

    def compute_targets(networks: Networks, batch: Batch, context: Context) -> Targets:
        probabilities = jax.nn.softmax(networks.student(batch.unlabelled.views["weak"]).logits)
        aligned, state = align_distribution(probabilities, context.state, context, alignment)
        pseudo_labels = sharpen_probabilities(aligned, temperature)
        metrics = PseudoLabels(pseudo_labels, batch.unlabelled.mask).metrics
        mixed = apply_mixup(batch, list(views), pseudo_labels, alpha, context)
        return Targets((mixed, pseudo_labels), state, metrics=metrics)

    def compute_loss(
        network: Network, batch: Batch, targets: tuple[MixedBatch, Array], context: Context
    ) -> Loss:
        mixed, pseudo_labels = targets
        unlabelled, strong_view = batch.unlabelled, batch.unlabelled.views["strong0"]
        output = network(mixed.inputs)
        labelled_pair, *unlabelled_pairs = split_by_view(output.logits, mixed.targets, batch)
        view_losses = [soft_cross_entropy(*pair, unlabelled) for pair in unlabelled_pairs]
        mixed_loss = jnp.stack(view_losses).mean()
        ramp_factor = context.ramp(ramp)
        terms = {
            "labelled": soft_cross_entropy(*labelled_pair, batch.labelled),
            "unlabelled": weight * ramp_factor * mixed_loss,
        }
        if unmixed:
            term = soft_cross_entropy(network(strong_view).logits, pseudo_labels, unlabelled)
            terms["unmixed"] = unmixed * ramp_factor * term
        if rotation:
            keys = context.row_keys(2, len(strong_view))
            turns = jax.vmap(lambda key: jax.random.randint(key, (), 0, _ROTATION_COUNT))(keys)
            logits = network(rotate_images(strong_view, turns)).heads["rotation"]
            term = soft_cross_entropy(logits, jax.nn.one_hot(turns, _ROTATION_COUNT), unlabelled)
            terms["rotation"] = rotation * term
        return Loss(terms, output.batch_stats)

    return Method(
        compute_loss,
        unlabelled_views=views,
        targets=compute_targets,
        init=init_alignment_state,
        heads={"rotation": _ROTATION_COUNT},
    )
