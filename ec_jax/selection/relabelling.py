"""Soft labels from a teacher's predictions and a learned noise transition matrix: the core of the method `relabel`.

This is online expectation maximisation with the true class as the latent variable. Call `relabel` once for each batch,
in any training loop, and train on the targets that it returns.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ec_jax.label_noise.anchors import compute_anchor_weights
from ec_jax.label_noise.posterior import compute_posterior
from ec_jax.label_noise.transition import compute_noise_rate, estimate_shrunk_transition
from ec_jax.selection.arrays import convert_array_arguments


@dataclasses.dataclass(frozen=True)
class RelabelParameters:
    """The tuned values of `relabel`, covered by `python -m benchmarks safety` and `accuracy`."""

    anchor_power: int = 4  # The exponent of the confidence rank. The top fifth gets two thirds of the anchor weight.
    trust_ramp: tuple[float, float] = (0.62, 0.78)  # The teacher accuracies between which trust rises from 0 to 1.
    # The progress over which targets move to the posterior even if the teacher is weak, because by then a network
    # has learned most of what the labels can teach it, and begins to memorise them.
    progress_ramp: tuple[float, float] = (0.3, 0.8)
    epoch_ramp: tuple[int, int] = (6, 12)  # The epochs over which a generalisation gap comes to count as memorising.
    memorisation_gap: float = 0.02  # The gap, beyond two standard errors, at which `memorisation` reaches 1.
    # The posterior's weight in the counts, where the teacher's prediction has the rest. With the posterior alone,
    # a network that has learned a confusion would explain it, and the counts would show no noise.
    posterior_weight: float = 0.6
    prediction_inverse_temperature: int = 3  # Makes that prediction nearly one-hot.
    max_rate_factor: int = 2  # The largest noise rate per anchor disagreement. People too err less on easy examples.
    window_per_class: int = 2500  # The moving average spans this many examples per class, but at most one epoch.
    min_window_batches: int = 20  # Its shortest span.
    anchor_fraction: float = 0.2  # The most confident fraction, which `bound_noise_rate` takes as the anchors.
    min_likelihood: float = 1e-4  # Added to the transition matrix, so that no class is ruled out.


PARAMS = RelabelParameters()


def _compute_ramp(value: Array | float, bounds: tuple[float, float]) -> Array:
    return jnp.clip((value - bounds[0]) / (bounds[1] - bounds[0]), 0, 1)


class RelabelState(NamedTuple):
    """The sufficient statistics of `relabel`, as moving averages over recent batches."""

    counts: Array
    """`float[classes, classes]`: the number of examples of each true class (row) with each label (column)."""
    disagreements: Array
    """`float[2]`: the number of labels that differ from the teacher's prediction among the anchors, its most confident
    examples, and among all examples. The anchors' weights sum to the number of all examples."""
    seen: Array
    """A scalar: the number of examples."""

    @property
    def _disagreement_rates(self) -> Array:
        return self.disagreements / (self.seen + 1e-6)

    def _estimate_teacher_accuracy(self, standard_errors: float) -> Array:
        """Returns `teacher_accuracy`, with the overall agreement lowered by this many `standard_errors`."""
        random_agreement = 1 / len(self.counts)
        on_anchors, overall = 1 - random_agreement - self._disagreement_rates
        overall -= standard_errors * jnp.sqrt(random_agreement * (1 - random_agreement) / (self.seen + 1e-6))
        return jnp.clip(overall / jnp.maximum(on_anchors, 1e-6), 0, 1)

    @property
    def teacher_accuracy(self) -> Array:
        """An estimate of the teacher's accuracy on true labels, from 0 for random guessing to 1.

        Wrong labels lower its agreement on all examples and on the anchors alike. Its errors lower only the former.
        """
        return self._estimate_teacher_accuracy(0)

    @property
    def trust(self) -> Array:
        """0 for a weak teacher and 1 for a strong one."""
        return _compute_ramp(self.teacher_accuracy, PARAMS.trust_ramp)

    def transition(self, *, cautious: bool = False) -> Array:
        """Returns `float[classes, classes]`: the probability that an example of each class (row) gets each label.

        The noise rate is capped at twice the anchors' disagreement rate. Wrong labels contradict a teacher at any
        confidence, so any excess is due to the teacher's errors.

        Args:
            cautious: if true, the cap for a weak teacher has no factor of two, and is lowered by the difference between
                the overall and the anchors' disagreement rates. That hurts training, but keeps reports from flagging
                correct labels.
        """
        on_anchors, overall = self._disagreement_rates
        distrust = 1 - self.trust if cautious else 0
        max_rate = (PARAMS.max_rate_factor - distrust) * (on_anchors - distrust * jax.nn.relu(overall - on_anchors))
        scale = jnp.clip(max_rate / (compute_noise_rate(self.counts) + 1e-6), 0, 1)
        return scale * estimate_shrunk_transition(self.counts) + (1 - scale) * jnp.eye(len(self.counts), dtype=bool)


@convert_array_arguments
def init_relabel(num_classes: int) -> RelabelState:
    """Returns the state of `relabel` before the first batch, whose transition matrix is the identity.

    Args:
        num_classes: at least 2.

    Example:
        >>> init_relabel(3).counts.shape
        (3, 3)
    """
    if num_classes < 2:
        raise ValueError(f"num_classes must be at least 2, got {num_classes}.")
    return RelabelState(jnp.zeros((num_classes, num_classes)), jnp.zeros(2), jnp.zeros(()))


def _validate_batch(state: RelabelState, logits: ArrayLike, labels: ArrayLike) -> tuple[Array, Array]:
    logits = jnp.asarray(logits, jnp.float32)
    labels = jnp.asarray(labels)
    num_classes = len(state.counts)
    if labels.ndim != 1 or logits.shape != (len(labels), num_classes):
        raise ValueError(f"Expected logits [n, {num_classes}] and labels [n], got {logits.shape} and {labels.shape}.")
    return logits, labels


def _run_e_step(transition: Array, logits: Array, labels: Array) -> Array:
    return compute_posterior(logits, transition.T[labels] + PARAMS.min_likelihood)


def _compute_statistics(posterior: Array, scaled_logits: Array, logits: Array, given: Array, valid: Array) -> tuple:
    """Returns one batch's terms of `RelabelState`, for the one-hot labels `given`."""
    predicted = jax.nn.softmax(PARAMS.prediction_inverse_temperature * scaled_logits)
    class_probs = PARAMS.posterior_weight * posterior + (1 - PARAMS.posterior_weight) * predicted
    counts = jnp.matmul(class_probs.T, given * valid[:, None], precision="highest")
    is_predicted = jax.nn.one_hot(logits.argmax(1), logits.shape[1], dtype=bool)
    # The confidence is the predicted class's log-odds, which unlike its probability does not round to a tie.
    confidence = logits.max(1) - jax.nn.logsumexp(logits, 1, where=~is_predicted)
    disagrees = valid & ~(is_predicted & (given > 0)).any(1)
    anchor_weights = compute_anchor_weights(confidence, valid, PARAMS.anchor_power)
    return counts, jnp.stack([(anchor_weights * disagrees).sum(), disagrees.sum()]), valid.sum()


def _select_hard_labels(logits: Array, labels: Array, valid: Array, fractions: Array) -> Array:
    """Returns the mask `[batch]` of the best-supported `fractions[label]` of the batch's examples with each label."""
    support = jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1)[:, 0]
    is_better = valid[None] & (support[None] > support[:, None])
    is_peer = valid[None] & (labels[None] == labels[:, None])
    # The rank in the whole batch supplies the fractional part, which decides for a label that occurs only once.
    ranks = (is_better & is_peer).sum(1) + (is_better.sum(1) + 0.5) / valid.sum()
    return ranks < fractions[labels] * is_peer.sum(1)


@convert_array_arguments
def label_posterior(state: RelabelState, logits: ArrayLike, labels: ArrayLike, *, sharpening: ArrayLike = 0.3) -> Array:
    """Returns the probability of each true class, given a teacher's prediction and the label.

    By Bayes' rule it is proportional to softmax(β logits) times the label's column of the cautious `state.transition`.

    Args:
        state: from `init_relabel` or `relabel`.
        logits: `float[n, classes]`, the teacher's.
        labels: `int[n]`, the given labels.
        sharpening: the inverse temperature β is 1 for a weak teacher, and 1 plus this for a strong one. A high β keeps
            a network from memorising wrong labels, but would reinforce a weak network's errors.

    Returns:
        `float[n, classes]`. One minus a row's entry for its label is the probability that the label is wrong.

    Example:
        >>> state = RelabelState(jnp.array([[900.0, 100.0], [100.0, 900.0]]), jnp.full(2, 0.1), jnp.ones(()))
        >>> logits = jnp.log(jnp.array([[0.99, 0.01], [0.5, 0.5]]))
        >>> [round(float(p), 2) for p in label_posterior(state, logits, jnp.array([1, 1]))[:, 1]]
        [0.02, 0.9]
    """
    logits, labels = _validate_batch(state, logits, labels)
    return _run_e_step(state.transition(cautious=True), (1 + state.trust * sharpening) * logits, labels)


@convert_array_arguments
def relabel(
    state: RelabelState,
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    progress: Array | float,
    num_examples: ArrayLike,
    valid: ArrayLike | None = None,
    believed: ArrayLike | None = None,
    memorising: ArrayLike = 0.0,
    warmup: Array | float | None = None,
    sharpening: ArrayLike = 0.3,
    hard_fraction: Array | float = 0.8,
    alignment: ArrayLike = 1.0,
) -> tuple[RelabelState, Array]:
    """Updates the noise estimate from one batch, and returns soft labels for that batch.

    A target is a mixture of the given label and the posterior over true classes. It is the label until the teacher
    is significantly strong, and then the posterior. With a weak teacher, it becomes the posterior late in training.

    Args:
        state: from `init_relabel` or the previous batch.
        logits: `float[batch, classes]`, from a teacher such as the moving average of the network's weights. On a
            small dataset, each row should come from a network that does not train on that row.
        labels: `int[batch]`, the given labels.
        progress: the fraction of the training steps that have been taken, from 0 to 1.
        num_examples: the size of the training set, which limits the effective sample size of the counts.
        valid: `bool[batch]`, false for padding.
        believed: `bool[batch]`, false for labels that another method has rejected. Their term of the mixture is
            omitted, so that they count only through the posterior.
        memorising: from 0 to 1, the result of `memorisation`. It is a lower bound on the trust in the teacher,
            because a network that memorises learns little more from the labels.
        warmup: a fixed progress up to which the targets are the given labels, in place of the significance test.
        sharpening: as for `label_posterior`.
        hard_fraction: for each label, this multiple of its estimated correct fraction stays a one-hot target. Those
            examples are the ones for which the teacher gives the label the highest probability.
        alignment: the exponent of the ratio of a class's frequency among the labels to its frequency among the
            teacher's beliefs, by which the teacher's probabilities are multiplied. It does not assume equal classes.

    Returns:
        The new state, and the targets `float[batch, classes]`, through which no gradient flows.

    Example:
        >>> true = jnp.arange(100) % 2
        >>> labels = true.at[:20].set(1 - true[:20])
        >>> logits = 6 * jax.nn.one_hot(true, 2)
        >>> state = init_relabel(2)
        >>> for _ in range(10):
        ...     state, targets = jax.jit(relabel)(state, logits, labels, progress=0.5, num_examples=1000)
        >>> bool((targets.argmax(1) == true).all()), round(float(state.transition()[0, 1]), 1)
        (True, 0.2)

    References:
        Patrini et al. 2017, Making Deep Neural Networks Robust to Label Noise: a Loss Correction Approach, for the
        transition matrix and for estimating it from confident examples.

        Chen et al. 2024, Imprecise Label Learning (https://arxiv.org/abs/2305.12715), for training on the posterior.

        Xiao et al. 2023, ProMix, for the class-wise selection of hard labels and for debiasing the teacher.
    """
    logits, labels = _validate_batch(state, jax.lax.stop_gradient(jnp.asarray(logits)), labels)
    batch_size, num_classes = logits.shape
    valid = jnp.ones(batch_size, bool) if valid is None else jnp.asarray(valid)
    given = jax.nn.one_hot(labels, num_classes)
    believed = jnp.ones(batch_size, bool) if believed is None else jnp.asarray(believed)
    teacher_accuracy = state._estimate_teacher_accuracy(2 if warmup is None else 0)
    trust = jnp.maximum(_compute_ramp(teacher_accuracy, PARAMS.trust_ramp), memorising)

    # E-step.
    transition = state.transition()
    class_counts = state.counts.sum(1) + 1
    log_ratio = jnp.log((state.counts.sum(0) + 1) / class_counts)
    scaled_logits = (1 + trust * sharpening) * (logits + alignment * log_ratio[None])
    posterior = _run_e_step(transition, scaled_logits, labels)

    mixing_weight = jnp.maximum(trust, _compute_ramp(progress, PARAMS.progress_ramp))
    if warmup is not None:
        mixing_weight = jnp.where(progress < warmup, 0, mixing_weight)
    targets = mixing_weight * posterior + (1 - mixing_weight) * given * believed[:, None]
    correct_fractions = class_counts * transition.diagonal() / (class_counts[:, None] * transition).sum(0)
    is_hard = believed & _select_hard_labels(logits, labels, valid, hard_fraction * correct_fractions)
    targets = jnp.where(is_hard[:, None], given, targets)

    # M-step. The counts are scaled to their effective sample size: twice the window, but at most `num_examples`.
    counts, disagreements, valid_count = _compute_statistics(posterior, scaled_logits, logits, given, valid)
    window = jnp.minimum(num_examples, PARAMS.window_per_class * num_classes)
    window = jnp.maximum(window, PARAMS.min_window_batches * batch_size)
    update = RelabelState(counts * jnp.minimum(2, num_examples / window), disagreements, valid_count)
    return jax.tree.map(lambda old, new: (1 - valid_count / window) * old + new, state, update), targets


@convert_array_arguments
def memorisation(training: ArrayLike, held_out: ArrayLike, *, num_held_out: ArrayLike, epochs: ArrayLike) -> Array:
    """Returns how clearly a teacher memorises its labels, from 0 to 1. Pass it to the next epoch's `relabel`.

    It rises once the teacher agrees more with its training labels than with held-out ones, by over two standard errors.

    Args:
        training: the fraction of the training examples that it predicted as their label in the last epoch.
        held_out: the same for held-out examples, whose labels are as noisy.
        num_held_out: the number of held-out examples.
        epochs: the number of completed epochs.

    Example:
        >>> [float(memorisation(accuracy, 0.5, num_held_out=1000, epochs=20)) for accuracy in (0.52, 0.6)]
        [0.0, 1.0]
    """
    training = jnp.asarray(training)
    gap = training - held_out - 2 * jnp.sqrt(training * (1 - training) / jnp.maximum(num_held_out, 1))
    return jnp.clip(gap / PARAMS.memorisation_gap, 0, 1) * _compute_ramp(jnp.asarray(epochs), PARAMS.epoch_ramp)


def bound_noise_rate(confidence: Array, disagrees: Array, valid: Array, num_classes: int) -> Array:
    """Returns the lowest and highest plausible noise rate, `float[2]`, from predictions that did not see their labels.

    The upper end is the rate at which they contradict the labels. The lower end is that rate among the anchors, less
    what a weak model's own errors explain, as in the cautious `RelabelState.transition`. Each end is widened by two
    standard errors.

    Args:
        confidence: `float[n]`, the probability of the predicted class.
        disagrees: `bool[n]`, whether the predicted class differs from the label.
        valid: `bool[n]`, the examples to use.
        num_classes: at least 2.
    """
    threshold = jnp.nanquantile(jnp.where(valid, confidence, jnp.nan), 1 - PARAMS.anchor_fraction)
    masks = jnp.stack([valid & (confidence >= threshold), valid])
    sizes = masks.sum(1)
    rates = (masks & disagrees[None]).sum(1) / sizes
    standard_errors = jnp.sqrt((rates * (1 - rates) + 1 / sizes) / sizes)
    distrust = 1 - RelabelState(jnp.zeros((num_classes, 0)), rates, jnp.ones(())).trust
    low = rates.min() - distrust * jax.nn.relu(rates[1] - rates[0])
    return jnp.clip(jnp.stack([low - 2 * standard_errors[0], rates[1] + 2 * standard_errors[1]]), 0, 1)
