"""Estimates a classifier's accuracy on true labels, from how often it agrees with held-out labels that may be wrong."""

from typing import NamedTuple

import numpy as np

from ec_jax.detection.result import LabelErrors
from ec_jax.robust.parameters import PARAMS


class AccuracyEstimate(NamedTuple):
    """All fields are fractions from 0 to 1."""

    estimate: float
    low: float
    high: float
    agreement: float
    """With the given labels of held-out examples. Unlike the others, it rests on no assumption."""


def estimate_accuracy(agreement: float, count: int, result: LabelErrors) -> AccuracyEstimate:
    """Corrects a model's `agreement` with `count` held-out labels for the noise that an audit found.

    A correct prediction agrees unless the label is wrong, and a wrong one agrees if the label is wrong in the same way.
    The estimate assumes that the two kinds of error are independent. The range covers two standard errors, and the
    noise rates that the audit cannot rule out.
    """
    num_classes = max(len(result.classes), 2)
    pair_sizes = np.array([confusion.size for confusion in result.confusions] or [1])
    # The probability that a wrong label equals a wrong prediction. It is high if a few pairs make up most of the noise.
    concentration = float(np.square(pair_sizes / pair_sizes.sum()).sum())
    collision = min(1.0, max(1 / (num_classes - 1), concentration * num_classes / PARAMS.collision_divisor))

    def correct_agreement(value: float, rate: float) -> float:
        return float(np.clip((value - rate * collision) / max(1 - rate - rate * collision, 0.05), 0, 1))

    rate = result.noise_rate if result.informative else 0.0
    rate_range = result.noise_range if result.informative else ()
    error = 2 * np.sqrt((agreement * (1 - agreement) + 1 / count) / count)
    rates = *rate_range, rate / PARAMS.rate_error_factor, rate * PARAMS.rate_error_factor
    bounds = [correct_agreement(agreement, bound) for bound in rates]
    bounds += [correct_agreement(agreement - error, rate), correct_agreement(agreement + error, rate)]
    return AccuracyEstimate(correct_agreement(agreement, rate), min(bounds), max(bounds), agreement)
