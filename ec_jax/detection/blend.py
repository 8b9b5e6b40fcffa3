"""Blends the models' logits, assuming that their most confident predictions are correct.

Without that assumption, a model that has learned the noise would explain the labels best.
"""

from typing import NamedTuple

import numpy as np

from ec_jax.detection.candidates import Candidates
from ec_jax.detection.likelihood import NoiseModel, Theta
from ec_jax.detection.parameters import PARAMS

_CERTAIN_LOGIT = 50


class Blend(NamedTuple):
    """Noise models whose candidates have one set of blended logits."""

    full: NoiseModel  # Of all examples.
    sample: NoiseModel  # Of `sample_rows`, to which θ is fitted.
    sample_rows: np.ndarray
    theta: Theta  # For the blended logits.
    unblended_theta: Theta  # With a weight for each model. The next round starts from it.
    fractions: np.ndarray  # [models]: each model's fraction of the total weight.
    separation: float


def fit_blend(
    candidates: Candidates, weights: np.ndarray, sizes: np.ndarray, start: Theta | None, fraction: float, max_rows: int
) -> Blend:
    """Fits the weights of the models in `candidates`.

    Args:
        candidates: the evidence.
        weights: `[n]`, with 0 for unlabelled examples.
        sizes: `[num_classes]`, the estimated sizes of the true classes.
        start: the `unblended_theta` of an earlier round with the same models, if any.
        fraction: the fraction of the predictions that are assumed to be correct.
        max_rows: the largest sample to fit.
    """
    rows = np.flatnonzero(weights)
    rows = rows[:: -(-len(rows) // max(max_rows, PARAMS.fit_rows_per_class * len(sizes)))]
    sample = candidates.select_rows(rows)
    units = np.sqrt(np.square([sample.compute_margins(logits) for logits in sample.logits]).mean(1)) + 1e-6
    model = NoiseModel(sample._replace(logits=sample.logits / units[:, None, None]), weights[rows], sizes + 0.5)
    theta = start
    if theta is None:
        equal_weights = np.full(len(units), PARAMS.initial_inverse_temperature / len(units))
        zeros = np.zeros_like(sizes)
        theta = model.fit(Theta(equal_weights, 0.5, zeros, PARAMS.initial_log_odds, zeros, 0.0), fix_rates=True)[0]
    for _ in range(2):
        theta = model._replace(logit_bonus=_CERTAIN_LOGIT * model.select_anchors(theta, fraction)).fit(theta)[0]
        model = model.update_confusions(theta)
    fractions = (theta.model_weights + 1e-9) / (theta.model_weights + 1e-9).sum()
    logits = np.tensordot((fractions / units).astype(np.float32), candidates.logits, 1)
    blended = candidates._replace(logits=logits[None])
    blended_theta = theta._replace(model_weights=theta.model_weights.sum(keepdims=True))
    model = model._replace(candidates=blended.select_rows(rows))
    full = NoiseModel(blended, weights, model.class_sizes)
    return Blend(full, model, rows, blended_theta, theta, fractions, model.predict(blended_theta).compute_separation())
