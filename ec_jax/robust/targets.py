"""The likelihood of each example's label given its true class, estimated from an audit, and the loss that uses it."""

from typing import NamedTuple

import numpy as np

from ec_jax.label_noise.transition import estimate_transition
from ec_jax.robust.parameters import PARAMS

Arrays = dict[str, np.ndarray]


class Targets(NamedTuple):
    likelihood: np.ndarray  # float32[n, classes]: the probability of the example's label, given each true class.
    corrected: np.ndarray  # int[n]: the most probable true class according to the audit.
    weight: np.ndarray  # float32[n]: the squared probability that `corrected` is the true class.

    def select_rows(self, rows: np.ndarray) -> "Targets":
        return Targets(*(array[rows] for array in self))

    def encode_one_hot(self) -> np.ndarray:
        """Returns `corrected` as `float32[n, classes]`."""
        return np.eye(self.likelihood.shape[1], dtype=np.float32)[self.corrected]


def build_targets(
    given: np.ndarray, suggested: np.ndarray, score: np.ndarray, confirmed: np.ndarray, num_classes: int
) -> Targets:
    """Estimates the transition matrix from an audit's `suggested` labels and `score`, and looks up each label in it.

    All arrays are `[n]`. `given` is -1 for an unlabelled row, and `confirmed` marks labels that a person has checked.
    """
    corrected = np.where(confirmed, given, suggested)
    labelled = given >= 0
    identity = np.eye(num_classes, dtype=np.float32)
    counts = np.bincount((corrected * num_classes + given)[labelled], minlength=num_classes**2).reshape(identity.shape)
    # The identity gives a class without examples a noise-free row.
    transition = estimate_transition(counts + identity, PARAMS.transition_pseudo_count / num_classes)
    likelihood = transition.T.astype(np.float32)[given]
    accuracy = PARAMS.suggestion_accuracy
    likelihood[~labelled] = accuracy * identity[corrected[~labelled]] + (1 - accuracy) / num_classes
    likelihood[confirmed] = identity[given[confirmed]] + 1e-6
    confidence = np.select([confirmed, ~labelled, corrected == given], [1, accuracy, 1 - score], score)
    return Targets(likelihood, corrected, np.square(confidence).astype(np.float32))


def compute_forward_loss(
    logits: np.ndarray, likelihood: np.ndarray, inverse_temperature: float = 1.0
) -> tuple[float, np.ndarray]:
    """Returns the negative log-likelihood of noisy labels, and its gradient with respect to `logits[n, classes]`.

    This is forward correction (Patrini et al. 2017). With one-hot rows in `likelihood`, it is cross-entropy. The
    predictions are first raised to the power `inverse_temperature`, as in `relabel`. A value above 1 favours boundaries
    in low-density regions, and keeps a model from following human errors near the boundaries.
    """
    logits = logits - logits.max(1, keepdims=True)
    unnormalised = np.exp(np.maximum(logits, -60))
    partition = unnormalised.sum(1, keepdims=True)
    joint = np.exp(np.maximum(inverse_temperature * logits, -60)) * likelihood
    marginal = joint.sum(1, keepdims=True)
    loss = (np.log(partition) - np.log(marginal) / inverse_temperature).sum(dtype=float)
    return float(loss), unnormalised / partition - joint / marginal
