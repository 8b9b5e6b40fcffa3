"""Converts the posterior of the true classes to scores, flags and suggestions."""

from typing import NamedTuple

import numpy as np

from ec_jax.detection.candidates import Candidates
from ec_jax.detection.noise_estimate import NoiseEstimate
from ec_jax.detection.parameters import PARAMS


class LabelEstimate(NamedTuple):
    """The estimate for each example. All arrays have shape `[n]`."""

    score: np.ndarray  # The probability that the label is wrong, or 0 if it is not scored.
    flagged: np.ndarray
    alternative_class: np.ndarray  # The most probable class other than the given label.
    scored: np.ndarray  # False for unlabelled examples, and for those of classes that are too small.
    noise_rate: float  # The mean score of the labelled examples.
    noise_range: tuple[float, float]  # The lowest and highest noise rate that the data allow.
    evidence: dict[str, float]  # Each model's fraction of the blend. It is empty if no model is informative.

    @property
    def informative(self) -> bool:
        return bool(self.evidence)


def make_uninformative_estimate(labels: np.ndarray) -> LabelEstimate:
    """Returns an estimate that flags nothing, and scores every label as if it had been drawn at random."""
    labelled = labels >= 0
    sizes = np.bincount(labels[labelled])
    rate = float(1 - np.square(sizes / sizes.sum()).sum())
    empty = np.zeros(len(labels), bool)
    alternative_class = np.where(labelled, labels, sizes.argmax())
    return LabelEstimate(rate * labelled, empty, alternative_class, empty, rate, (0.0, rate), {})


def _select_threshold(score: np.ndarray, *, may_be_clean: bool) -> float:
    """Returns the score above which flagging maximises the expected F1, which is half of that maximum."""
    ranked = np.sort(score)[::-1]
    max_f1 = (2 * ranked.cumsum() / (np.arange(1, len(score) + 1) + ranked.sum())).max()
    threshold = max(max_f1 / 2, PARAMS.min_score)
    return max(threshold, ranked[int(PARAMS.max_flagged_if_clean * len(ranked))]) if may_be_clean else threshold


def flag_labels(
    candidates: Candidates, noise: NoiseEstimate, labels: np.ndarray, scored: np.ndarray, evidence: dict[str, float]
) -> LabelEstimate:
    """Scores and flags the `labels` in the mask `scored`. A label of -1 marks an unlabelled example."""
    labelled = labels >= 0
    error_mass = noise.posterior[1:].sum(0, dtype=float)
    score = np.where(scored, error_mass / (error_mass + noise.posterior[0] + 1e-300), 0)
    flagged = score > _select_threshold(score[labelled], may_be_clean=noise.may_be_clean)
    order = np.lexsort((score, labels))
    flagged[order[np.unique(labels[order], return_index=True)[1]]] = False  # Each class keeps its best example.
    indices = 1 + np.where(candidates.counts == 1, noise.posterior, -1)[1:].argmax(0)
    alternative_class = np.where(labelled, candidates.get_classes(indices), noise.predicted)
    rate = float(score[labelled].mean())
    low, high = noise.rate_range
    return LabelEstimate(score, flagged, alternative_class, scored, rate, (min(low, rate), max(high, rate)), evidence)
