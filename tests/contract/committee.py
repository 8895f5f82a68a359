"""A method from outside the package that uses interface features that no shipped method combines.

It has two agents that rank the global batch for each other, an extra head and per-example state.
"""

import jax.numpy as jnp
import optax

from semisup.collectives import all_rows, own_rows
from semisup.methods.interface import Loss, Method, Targets

compute_losses = optax.softmax_cross_entropy_with_integer_labels


def committee(keep_fraction: float = 0.75):
    def compute_targets(networks, batch, context):
        labelled = batch.labelled
        logits = networks.agents(labelled.views["image"], training=False).logits
        losses = all_rows(compute_losses(logits, jnp.stack([labelled.labels] * 2)).T)
        selected = own_rows(losses.argsort(0).argsort(0) < keep_fraction * len(losses))
        return Targets(selected[:, ::-1], context.state.at[all_rows(labelled.ids)].add(1))

    def compute_loss(network, batch, selected, context):
        labelled = batch.labelled
        output = network(labelled.views["image"])
        losses = selected[:, context.agent] * compute_losses(output.logits, labelled.labels)
        parity_losses = compute_losses(output.heads["parity"], labelled.labels % 2)
        terms = {"labelled": labelled.mean(losses), "parity": labelled.mean(parity_losses)}
        return Loss(terms, output.batch_stats)

    def init_state(task):
        return jnp.zeros(task.example_count, jnp.int32)

    return Method(
        compute_loss, targets=compute_targets, init=init_state, heads={"parity": 2}, agents=2
    )
