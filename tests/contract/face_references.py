"""References for the margin heads and the noisy-label methods, in NumPy and Python sets.

The signatures are those of references.py. With several agents, the loss is the mean over agents,
and only the first agent's network is perturbed.
"""

import math

import jax
import numpy as np
from scipy.special import log_softmax


def apply_margin(cosines, labels, head, margin_fraction=1.0, emphasised=None):
    """Returns the logits `[N, C]` of a cosine head with its margin, computed row by row.

    Args:
        margin_fraction: The fraction of `head.margin` that applies.
        emphasised: The indices of the rows that take MV-softmax's loss. By default, all rows
            for an "mv" head and none otherwise.
    """
    margin, logits = head.margin * margin_fraction, np.array(cosines, float)
    for row, label in enumerate(labels):
        label_cosine = cosines[row, label]
        angle = math.acos(label_cosine) + margin
        threshold = label_cosine - margin if head.name == "cos" else math.cos(angle)
        if head.name == "mv" if emphasised is None else row in emphasised:
            hard = cosines[row] > threshold
            logits[row, hard] = head.emphasis * cosines[row, hard] + head.emphasis - 1
        logits[row, label] = threshold
        if head.name != "cos" and head.easy and label_cosine <= 0:
            logits[row, label] = label_cosine
        elif head.name != "cos" and not head.easy and angle >= math.pi:
            logits[row, label] = label_cosine - margin * math.sin(margin)
    return head.scale * logits


def exchange_selections(losses, keep_count, ring, alpha):
    """Returns GroupNet's selected rows for each agent, and the high-confidence rows."""
    rankings = [sorted(range(len(row_losses)), key=row_losses.__getitem__) for row_losses in losses]
    kept = [set(rows[:keep_count]) for rows in rankings]
    high_confidence, selected = set.intersection(*kept), {}
    for position, agent in enumerate(ring):
        senders = [ring[(position + offset) % len(ring)] for offset in range(1, alpha + 1)]
        sender_ranks = {}
        for sender in senders:
            for row in kept[sender] - high_confidence:
                sender_ranks.setdefault(row, []).append(rankings[sender].index(row))
        candidates = sorted(
            (-len(ranks), np.mean(ranks), row) for row, ranks in sender_ranks.items()
        )
        received = {row for *_, row in candidates[: keep_count - len(high_confidence)]}
        selected[agent] = high_confidence | received
    return [selected[agent] for agent in range(len(ring))], high_confidence


def _compute_losses(inputs, network, view="image", rows=None, training=True, emphasised=None):
    """Returns the loss of each of `rows` (by default all), from a pass over those rows only."""
    rows = list(range(len(inputs.labels))) if rows is None else sorted(rows)
    head, labels = network.head_config, inputs.labels[rows]
    features = network.compute_features(inputs.labelled[view][rows], training)
    if head.name == "softmax":
        logits = np.log(network.apply_head(features))
    else:
        emphasised = emphasised and {rows.index(row) for row in emphasised}
        cosines = network.compute_cosines(features).max(1)
        logits = apply_margin(cosines, labels, head, inputs.get_ramp(head.ramp), emphasised)
    return -log_softmax(logits, 1)[range(len(rows)), labels]


def _compute_selection_losses(inputs):
    """Returns each agent's losses on the weak view, in evaluation mode and without emphasis."""
    return [
        _compute_losses(inputs, agent, "weak", training=False, emphasised=set())
        for agent in inputs.agents
    ]


def _find_disagreements(inputs):
    images = inputs.labelled["weak"]
    first, second = (agent.predict(images, training=False).argmax(1) for agent in inputs.agents)
    return set(np.flatnonzero(first != second))


def _get_drop_rate(inputs, options):
    noise_rate, ramp = float(inputs.state["noise"]), 1
    if hasattr(options, "ramp"):
        ramp = min(1, (inputs.step + 1) / (options.ramp * inputs.total_steps))
    return (noise_rate + options.surplus * noise_rate * (1 - noise_rate)) * ramp


def _compute_selected_terms(inputs, network, selected, divisor, skip_dropped, emphasised=None):
    assert 0 < len(selected[0]) < len(inputs.labels)
    agent_losses = []
    for agent, rows in zip([network, *inputs.agents[1:]], selected, strict=True):
        if skip_dropped:
            losses = _compute_losses(inputs, agent, rows=rows, emphasised=emphasised)
        else:
            losses = _compute_losses(inputs, agent, emphasised=emphasised)[sorted(rows)]
        agent_losses.append(losses.sum() / divisor)
    return {"labelled": np.mean(agent_losses)}


def groupnet(inputs, network, options):
    agent_count = len(inputs.agents)
    keep_count = math.floor((1 - _get_drop_rate(inputs, options)) * len(inputs.labels))
    ring = list(range(agent_count))
    if getattr(options, "shuffle", False):
        ring = jax.random.permutation(inputs.key, agent_count).tolist()
    alpha = getattr(options, "alpha", None) or agent_count - 1
    losses = _compute_selection_losses(inputs)
    selected, high_confidence = exchange_selections(losses, keep_count, ring, alpha)
    assert len(high_confidence) < keep_count
    return _compute_selected_terms(
        inputs, network, selected, keep_count, options.skip_dropped, high_confidence
    )


co_mining = nroll = groupnet


def decoupling(inputs, network, options):
    rows = _find_disagreements(inputs)
    divisor = max(len(rows), len(inputs.labels) / 10)
    return _compute_selected_terms(inputs, network, [rows] * 2, divisor, skip_dropped=False)


def _compute_peer_terms(inputs, network, options, candidates, skip_dropped):
    keep_fraction = 1 - _get_drop_rate(inputs, options)
    keep_count = math.floor(keep_fraction * len(candidates)) or len(candidates)
    selected = [
        set(sorted(candidates, key=losses.__getitem__)[:keep_count])
        for losses in _compute_selection_losses(inputs)
    ]
    return _compute_selected_terms(inputs, network, selected[::-1], keep_count, skip_dropped)


def co_teaching(inputs, network, options):
    all_rows = range(len(inputs.labels))
    return _compute_peer_terms(inputs, network, options, all_rows, options.skip_dropped)


def co_teaching_plus(inputs, network, options):
    rows = _find_disagreements(inputs)
    return _compute_peer_terms(inputs, network, options, rows, skip_dropped=False)


def mentornet(inputs, network, options):
    assert 18 < 100 * inputs.step / inputs.total_steps < 90
    fixed_losses = _compute_losses(inputs, inputs.student)
    quantile = np.quantile(fixed_losses, 1 - _get_drop_rate(inputs, options))
    threshold = (inputs.state["bar"] + quantile) / 2
    np.testing.assert_allclose(inputs.next_state["bar"], threshold, rtol=1e-4)
    uniforms = inputs.sample_per_row(jax.random.uniform, 0, len(fixed_losses))
    weights = (fixed_losses <= threshold) & (uniforms >= 0.05)
    assert 0 < weights.mean() < 1
    return {"labelled": np.mean(weights * _compute_losses(inputs, network))}


def sub_centre(inputs, network, options):
    student, labels, rows = inputs.student, inputs.labels, range(len(inputs.labels))
    cosines = student.compute_cosines(student.compute_features(inputs.labelled["image"]))
    label_cosines, assignment_counts = cosines[rows, :, labels], np.array(inputs.state)
    np.add.at(assignment_counts, (labels, label_cosines.argmax(1)), 1)
    np.testing.assert_array_equal(inputs.next_state, assignment_counts)
    dominant_centres = assignment_counts[labels].argmax(1)
    kept = np.degrees(np.arccos(label_cosines[rows, dominant_centres])) <= options.angle
    assert 0 < kept.mean() < 1
    return {"labelled": np.mean(kept * _compute_losses(inputs, network))}


def self_training(inputs, network, options):
    agents = [network, *inputs.agents[1:]]
    return {"labelled": np.mean([_compute_losses(inputs, agent) for agent in agents])}


cdp = self_training
