"""NumPy references for the losses of the semi-supervised methods. They share no package code.

A reference has the name of its method and the signature `(inputs, network, options) -> terms`:
the `StepInputs`, the network being trained and the method's options. It returns the loss terms
by name, and may assert on the next method state. Targets come from the fixed networks in
`inputs`, so perturbing `network` gives the gradient that the step must follow. JAX supplies only
the random numbers.
"""

import dataclasses
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from scipy.special import logsumexp, softmax

CLASS_COUNT = 3


@dataclasses.dataclass
class ReferenceNetwork:
    """The `small` backbone with one block per stage, or its first layer, with the heads."""

    params: dict
    batch_stats: dict
    head_config: ConfigDict

    def compute_features(self, x, training=True):
        backbone = self.params["backbone"]
        for layer in range(sum(name.startswith("Conv_") for name in backbone)):
            kernel, affine = backbone[f"Conv_{layer}"]["kernel"], backbone[f"BatchNorm_{layer}"]
            running = self.batch_stats["backbone"][f"BatchNorm_{layer}"]
            padding, stride = len(kernel) // 2, 2 if x.shape[1] > 6 else 1
            x = np.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
            windows = np.lib.stride_tricks.sliding_window_view(x, kernel.shape[:2], (1, 2))
            x = np.tensordot(windows[:, ::stride, ::stride], kernel, ((4, 5, 3), (0, 1, 2)))
            mean = x.mean((0, 1, 2)) if training else running["mean"]
            variance = x.var((0, 1, 2)) if training else running["variance"]
            x = (x - mean) / np.sqrt(variance + 1e-5) * affine["scale"] + affine["bias"]
            x = np.maximum(x, 0)
        return x.mean((1, 2))

    def compute_cosines(self, features):
        """Returns the cosines `[N, sub-centres, C]` of `features` `[N, D]`."""
        vectors = l2_normalise(self.params["head"]["kernel"])
        if self.head_config.centred:
            vectors = l2_normalise(vectors - vectors.mean((0, 2))[:, None])
        return np.einsum("nf,kfc->nkc", l2_normalise(features), vectors)

    def apply_head(self, features, name="head"):
        """Returns the probabilities `[N, C]` of the head `name`."""
        if self.head_config.name != "softmax":
            return softmax(self.head_config.scale * self.compute_cosines(features).max(1), axis=1)
        return softmax(features @ self.params[name]["kernel"] + self.params[name]["bias"], axis=1)

    def predict(self, images, training=True):
        return self.apply_head(self.compute_features(images, training))

    def predict_jointly(self, *batches):
        """Returns each batch's probabilities, from one pass with shared batch statistics."""
        boundaries = np.cumsum([len(images) for images in batches[:-1]])
        return np.split(self.predict(np.concatenate(batches)), boundaries)


@dataclasses.dataclass
class StepInputs:
    """The inputs of one training step, and the method state that the step produced.

    Attributes:
        agents: Every agent's live weights. The first is `student`.
        ema: The first agent's averaged weights.
        labelled: The labelled batch's normalised views, by name; `unlabelled` likewise.
        adversarial_perturbation: VAT's, cached because it does not depend on the trained network.
    """

    agents: list[ReferenceNetwork]
    ema: ReferenceNetwork
    labelled: dict[str, np.ndarray]
    labels: np.ndarray
    unlabelled: dict[str, np.ndarray]
    unlabelled_ids: np.ndarray | None
    key: jax.Array
    step: int
    total_steps: int
    decay: float
    prior: np.ndarray
    pool_size: int
    state: Any
    next_state: Any
    adversarial_perturbation: np.ndarray | None = None

    @property
    def student(self):
        return self.agents[0]

    @property
    def weak_and_strong(self):
        return self.unlabelled["weak"], self.unlabelled["strong"]

    def get_ramp(self, fraction):
        return min(1, self.step / (fraction * self.total_steps)) if fraction else 1

    def sample_per_row(self, sample, purpose, row_count):
        keys = jax.random.split(jax.random.fold_in(self.key, purpose), row_count)
        return np.array(jax.vmap(sample)(keys))

    def update_ema(self, value, *path, debiased=False):
        """Returns the updated moving average at `path`, and asserts that the step stored it."""
        previous, actual = self.state, self.next_state
        for key in path:
            previous, actual = previous[key], actual[key]
        rate = max(1 - self.decay, 1 / (self.step + 1) if debiased else 0)
        expected = (1 - rate) * previous + rate * value
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-7)
        return expected

    def align_distribution(self, q, power, *path):
        mean = self.update_ema(q.mean(0), *path, "predicted", debiased=True)
        return normalise_rows(q * (self.prior / mean) ** power)

    def predict_weak(self, teacher):
        if teacher == "joint":
            return self.student.predict_jointly(self.labelled["image"], *self.weak_and_strong)[1]
        return getattr(self, teacher).predict(self.unlabelled["weak"])

    def run_training_pass(self, network, teacher, accepted):
        """Returns the probabilities of the labelled images and of the accepted strong views."""
        images = self.labelled["image"]
        if teacher == "joint":
            labelled, _, strong = network.predict_jointly(images, *self.weak_and_strong)
            return labelled, strong[accepted]
        return network.predict_jointly(images, self.unlabelled["strong"][accepted])

    def compute_label_losses(self, p):
        return -np.log(p[np.arange(len(p)), self.labels])

    def compute_default_terms(self, network, options, targets, weights):
        accepted = weights > 0
        labelled, strong = self.run_training_pass(network, options.teacher, accepted)
        losses = weights[accepted] * compute_cross_entropy(targets[accepted], strong)
        return {
            "labelled": self.compute_label_losses(labelled).mean(),
            "unlabelled": options.weight * losses.sum() / len(weights),
        }

    def apply_mixup(self, views, pseudo_labels, alpha):
        """Returns the mixed images and targets: the labelled rows, then each view's."""
        x = np.concatenate([self.labelled["image"], *(self.unlabelled[view] for view in views)])
        y = np.concatenate([np.eye(CLASS_COUNT)[self.labels], *[pseudo_labels] * len(views)])
        weight_key, partner_key = jax.random.split(self.key)
        weight = np.array(jax.random.beta(weight_key, alpha, alpha, (len(x),)), float)
        weight = np.maximum(weight, 1 - weight)
        partners = np.array(jax.random.permutation(partner_key, len(x)))
        return [(weight * rows.T + (1 - weight) * rows[partners].T).T for rows in (x, y)]


def l2_normalise(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def normalise_rows(x):
    return x / x.sum(-1, keepdims=True)


def to_one_hot(q):
    return np.eye(q.shape[1])[q.argmax(1)]


def sharpen(q, temperature):
    return normalise_rows(q ** (1 / temperature)) if temperature else to_one_hot(q)


def compute_cross_entropy(q, p):
    return -(q * np.log(p)).sum(1)


def supervised(inputs, network, options):
    p = network.predict(inputs.labelled["image"])
    return {"labelled": inputs.compute_label_losses(p).mean()}


def _compute_consistency_terms(inputs, network, options, teacher):
    def predict_with_dropout(network, images, purpose):
        features = network.compute_features(images)
        uniforms = inputs.sample_per_row(
            lambda key: jax.random.uniform(key, features.shape[1:]), purpose, len(images)
        )
        return network.apply_head(features * (uniforms >= options.dropout) / (1 - options.dropout))

    q = predict_with_dropout(teacher, inputs.unlabelled["first"], 0)
    labelled = predict_with_dropout(network, inputs.labelled["image"], 1)
    p = predict_with_dropout(network, inputs.unlabelled["second"], 2)
    return {
        "labelled": inputs.compute_label_losses(labelled).mean(),
        "unlabelled": options.weight * inputs.get_ramp(options.ramp) * np.mean((p - q) ** 2),
    }


def pi_model(inputs, network, options):
    return _compute_consistency_terms(inputs, network, options, inputs.student)


def mean_teacher(inputs, network, options):
    return _compute_consistency_terms(inputs, network, options, inputs.ema)


def pseudo_label(inputs, network, options):
    images = inputs.unlabelled["weak"]
    q, p = inputs.student.predict(images), network.predict(images)
    loss = np.mean((q.max(1) >= options.threshold) * compute_cross_entropy(to_one_hot(q), p))
    unlabelled = options.weight * inputs.get_ramp(options.ramp) * loss
    return supervised(inputs, network, options) | {"unlabelled": unlabelled}


def vat(inputs, network, options):
    images = inputs.unlabelled["weak"]
    q, p = inputs.student.predict(images), network.predict(images)

    def normalise_images(x):
        return l2_normalise(x.reshape(len(x), -1)).reshape(x.shape)

    def compute_divergence(network, perturbation):
        perturbed = network.predict(images + perturbation)
        return np.mean(compute_cross_entropy(q, perturbed) - compute_cross_entropy(q, q))

    if inputs.adversarial_perturbation is None:  # By finite differences, one pixel at a time.
        noise = inputs.sample_per_row(
            lambda key: jax.random.normal(key, images.shape[1:]), 0, len(images)
        )
        probe = (options.xi * normalise_images(noise)).astype(float)
        offsets = 1e-7 * np.eye(images.size).reshape(-1, *images.shape)
        divergences = np.array([compute_divergence(inputs.student, probe + x) for x in offsets])
        gradient = (divergences - compute_divergence(inputs.student, probe)).reshape(images.shape)
        inputs.adversarial_perturbation = options.epsilon * normalise_images(gradient)
    divergence = compute_divergence(network, inputs.adversarial_perturbation)
    return supervised(inputs, network, options) | {
        "unlabelled": options.weight * inputs.get_ramp(options.ramp) * divergence,
        "entropy": options.entropy * compute_cross_entropy(p, p).mean(),
    }


def fixmatch(inputs, network, options):
    q = inputs.align_distribution(inputs.predict_weak(options.teacher), options.alignment)
    accepted_count = np.clip(
        (q.max(1) >= options.threshold).sum(),
        round(options.min_accepted * len(q)),
        round(options.max_accepted * len(q)),
    )
    accepted = np.isin(np.arange(len(q)), np.argsort(-q.max(1))[:accepted_count])
    return inputs.compute_default_terms(network, options, sharpen(q, options.temperature), accepted)


def uda(inputs, network, options):
    q = inputs.predict_weak(options.teacher)
    accepted, targets = q.max(1) >= options.threshold, sharpen(q, options.temperature)
    terms = inputs.compute_default_terms(network, options, targets, accepted)
    if options.tsa != "none":
        x = inputs.step / inputs.total_steps
        annealing = {"linear": x, "exp": np.exp(5 * x - 5), "log": 1 - np.exp(-5 * x)}[options.tsa]
        labelled, _ = inputs.run_training_pass(network, options.teacher, accepted)
        losses = inputs.compute_label_losses(labelled)
        kept = np.exp(-losses) <= 1 / CLASS_COUNT + annealing * (1 - 1 / CLASS_COUNT)
        assert 0 < kept.sum() < len(kept)
        terms["labelled"] = losses[kept].mean()
    return terms


def mixmatch(inputs, network, options):
    views, batch_size = ["first", "second"], len(inputs.labels)
    q = np.mean([inputs.student.predict(inputs.unlabelled[view]) for view in views], 0)
    x, y = inputs.apply_mixup(views, sharpen(q, options.temperature), options.alpha)
    p = network.predict(x)
    squared_error = np.mean((y[batch_size:] - p[batch_size:]) ** 2)
    return {
        "labelled": compute_cross_entropy(y[:batch_size], p[:batch_size]).mean(),
        "unlabelled": options.weight * inputs.get_ramp(options.ramp) * squared_error,
    }


def remixmatch(inputs, network, options):
    q = inputs.align_distribution(inputs.predict_weak("student"), options.alignment)
    q = sharpen(q, options.temperature)
    views = [*(f"strong{index}" for index in range(options.strong_views)), "weak"]
    x, y = inputs.apply_mixup(views, q, options.alpha)
    mixed_losses, batch_size = compute_cross_entropy(y, network.predict(x)), len(inputs.labels)

    strong, ramp = inputs.unlabelled["strong0"], inputs.get_ramp(options.ramp)
    unmixed_losses = compute_cross_entropy(q, network.predict(strong))
    turns = inputs.sample_per_row(lambda key: jax.random.randint(key, (), 0, 4), 2, len(strong))
    rotated = np.stack([np.rot90(image, turn) for image, turn in zip(strong, turns, strict=True)])
    rotations = network.apply_head(network.compute_features(rotated), "rotation_head")
    return {
        "labelled": mixed_losses[:batch_size].mean(),
        "unlabelled": options.weight * ramp * mixed_losses[batch_size:].mean(),
        "unmixed": options.unmixed * ramp * unmixed_losses.mean(),
        "rotation": options.rotation * compute_cross_entropy(np.eye(4)[turns], rotations).mean(),
    }


def flexmatch(inputs, network, options):
    q, latest_labels = inputs.predict_weak(options.teacher), inputs.state.copy()
    counts = np.array([(latest_labels == label).sum() for label in range(CLASS_COUNT)])
    beta = (counts / max(*counts, inputs.pool_size - counts.sum()))[q.argmax(1)]
    for example_id, row in zip(inputs.unlabelled_ids, q, strict=True):
        if row.max() >= options.threshold:
            latest_labels[example_id] = row.argmax()
    np.testing.assert_array_equal(inputs.next_state, latest_labels)
    accepted = q.max(1) >= np.maximum(options.floor, options.threshold * beta / (2 - beta))
    return inputs.compute_default_terms(network, options, to_one_hot(q), accepted)


def freematch(inputs, network, options):
    q = inputs.predict_weak(options.teacher)
    global_threshold = inputs.update_ema(q.max(1).mean(), "confidence")
    mean = inputs.update_ema(q.mean(0), "predicted")
    histogram = inputs.update_ema(to_one_hot(q).mean(0), "picked")
    accepted = q.max(1) >= global_threshold * (mean / mean.max())[q.argmax(1)]

    _, strong = inputs.run_training_pass(network, options.teacher, accepted)
    strong_histogram = to_one_hot(strong).mean(0)
    strong_ratios = np.divide(
        strong.mean(0), strong_histogram, out=np.zeros(CLASS_COUNT), where=strong_histogram > 0
    )
    fairness = normalise_rows(mean / histogram) @ np.log(normalise_rows(strong_ratios) + 1e-12)
    terms = inputs.compute_default_terms(network, options, to_one_hot(q), accepted)
    return terms | {"fairness": options.fairness * fairness}


def softmatch(inputs, network, options):
    q = inputs.predict_weak(options.teacher)
    mean = inputs.update_ema(q.max(1).mean(), "mean")
    variance = inputs.update_ema(q.max(1).var(ddof=1), "variance")
    aligned = inputs.align_distribution(q, options.alignment, "alignment")
    weights = np.exp(-(np.minimum(0, aligned.max(1) - mean) ** 2) / (2 * variance / 4))
    return inputs.compute_default_terms(network, options, to_one_hot(q), weights)


def adamatch(inputs, network, options):
    labelled_views = [inputs.labelled["image"], inputs.labelled["strong"]]
    teacher = getattr(inputs, options.teacher)
    labelled, q = teacher.predict_jointly(labelled_views[0], inputs.unlabelled["weak"])
    target_mean = inputs.update_ema(labelled.mean(0), "labelled", debiased=True)
    q = normalise_rows(q * target_mean / inputs.update_ema(q.mean(0), "unlabelled", debiased=True))
    accepted = q.max(1) >= options.threshold * labelled.max(1).mean()

    def compute_logits(*batches):
        head = network.params["head"]
        return network.compute_features(np.concatenate(batches)) @ head["kernel"] + head["bias"]

    def sample_weights(key):
        return jax.random.uniform(key, (CLASS_COUNT,))

    batch_size = len(inputs.labels)
    joint_logits = compute_logits(*labelled_views, inputs.unlabelled["strong"][accepted])
    labelled_logits, strong_logits = np.split(joint_logits, [2 * batch_size])
    weights = np.concatenate([inputs.sample_per_row(sample_weights, i, batch_size) for i in (0, 1)])
    p = softmax(weights * labelled_logits + (1 - weights) * compute_logits(*labelled_views), axis=1)
    losses = compute_cross_entropy(to_one_hot(q)[accepted], softmax(strong_logits, axis=1))
    warm_up = 0.5 - 0.5 * np.cos(np.pi * inputs.get_ramp(options.ramp))
    return {
        "labelled": np.mean([inputs.compute_label_losses(view) for view in np.split(p, 2)]),
        "unlabelled": options.weight * warm_up * losses.sum() / len(q),
    }


def ada_cm(inputs, network, options):
    p = inputs.ema.predict(inputs.labelled["image"], training=False)
    correct = to_one_hot(p) * (p.argmax(1) == inputs.labels)[:, None]
    confidence = inputs.update_ema((correct * p).mean(0), "confidence")
    confidence /= np.maximum(inputs.update_ema(correct.mean(0), "right"), 1e-12)
    epoch = 20 * inputs.step // inputs.total_steps
    thresholds = np.maximum(options.threshold, 0.97 * confidence / (1 + np.exp(-epoch)))

    unlabelled_views = [inputs.unlabelled[view] for view in ("first", "second", "strong")]
    batches = [inputs.labelled["image"], *unlabelled_views]
    q = np.mean(inputs.student.predict_jointly(*batches)[1:3], axis=0)
    accepted = q.max(1) >= thresholds[q.argmax(1)]
    labelled, _, _, strong = network.predict_jointly(*batches)
    strong_losses = accepted * compute_cross_entropy(to_one_hot(q), strong)

    weak_features = network.compute_features(np.concatenate(batches))[len(inputs.labels) : -len(q)]
    z = l2_normalise(weak_features[np.tile(~accepted, 2)])
    contrastive_losses = [
        logsumexp(np.delete(row, index)) - row[index - len(z) // 2]
        for index, row in enumerate(z @ z.T / options.temperature)
    ]
    return {
        "labelled": options.labelled_weight * inputs.compute_label_losses(labelled).mean(),
        "unlabelled": options.weight * strong_losses.mean(),
        "contrastive": options.contrastive * np.mean(contrastive_losses or 0),
    }


def noisy_student(inputs, network, options):
    images = inputs.labelled["image"], inputs.unlabelled["strong"]
    labelled, strong = network.predict_jointly(*images)
    adjusted = normalise_rows(labelled * inputs.prior / inputs.state["prior"])
    soft_labels = inputs.state["guesses"][inputs.unlabelled_ids]
    return {
        "labelled": inputs.compute_label_losses(adjusted).mean(),
        "unlabelled": options.weight * compute_cross_entropy(soft_labels, strong).mean(),
    }
