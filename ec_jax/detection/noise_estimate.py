"""Fits the noise to blended logits, and returns the posterior of the true classes and a range for the noise rate.

A label that disagrees with a model may be wrong, or the classes may overlap. The model's most confident predictions,
its anchors, distinguish the two: the model's errors vanish there, and wrong labels do not.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from ec_jax.detection.blend import Blend
from ec_jax.detection.likelihood import NoiseModel, Theta
from ec_jax.detection.parameters import PARAMS
from ec_jax.label_noise.posterior import compute_error_log_odds, normalise_joint


class NoiseEstimate(NamedTuple):
    posterior: np.ndarray  # [candidates, n], of the true class.
    predicted: np.ndarray  # [n]: the class that the logits alone predict.
    rate_range: tuple[float, float]
    may_be_clean: bool  # Whether the predictions form no clusters, and overlap alone could explain the labels.


def _fit_similarity(model: NoiseModel, start: Theta, limit: float, min_weight: float, max_loss: float) -> Theta | None:
    """Returns the fit with a similarity of up to `limit`, or None if that is negligible or the loss too high.

    Such noise blurs the classes just as overlap does, so the degree of clustering sets `limit` and `min_weight`.
    """
    theta, loss = model.fit(start._replace(similarity=limit / 2), max_similarity=limit)
    if theta.similarity < PARAMS.min_similarity:
        return None
    if theta.model_weights[0] < min_weight:
        theta, loss = model.fit(theta, min_model_weight=min_weight, max_similarity=limit)
    return theta if loss < max_loss else None


def _find_min_rate(model: NoiseModel, start: Theta) -> float:
    """Returns the lower end of the profile-likelihood interval, by lowering the odds of a wrong label in steps."""
    theta = start
    best_loss = model.compute_loss(start)[0]
    previous_rate = model.compute_noise_rate(start)
    previous_excess = 0.0
    step = 2 / np.sqrt(previous_rate * model.weights.sum() + 1e-9)
    while True:
        decrement = -np.log(max(1 - step, 0.02))
        theta, loss = model.fit(theta._replace(base_log_odds=start.base_log_odds - decrement), fix_rates=True)
        loss -= decrement / 2  # The prior's repulsion from zero is no evidence.
        best_loss = min(best_loss, loss)
        rate = model.compute_noise_rate(theta)
        excess = np.sqrt((loss - best_loss) / PARAMS.range_log_likelihood)
        if excess >= 1:
            return float(np.interp(1, (previous_excess, excess), (previous_rate, rate)))
        if step >= 1:
            return 0.0
        step *= 2.5
        previous_excess = excess
        previous_rate = rate


def _compute_max_rate(rate: float, overlap: float, disagreement: float, agreement: float, anchor_count: float) -> float:
    """Bounds the rate by the anchors' `agreement` with their labels, and by the `disagreement` of all examples."""
    anchor_bound = 1 - agreement + 2 * np.sqrt((agreement * (1 - agreement) + 1 / anchor_count) / anchor_count)
    return float(min(max(anchor_bound, rate + PARAMS.misspecification * overlap), disagreement + rate * overlap, 1))


def _calibrate_posterior(blend: Blend, posterior: np.ndarray, rate: float) -> np.ndarray:
    """Scales every label's odds of being wrong by one factor, so that their mean probability is `rate`."""
    is_label = np.arange(len(posterior))[None] == 0
    log_odds = compute_error_log_odds(posterior[:, blend.sample_rows].T.astype(float), is_label)

    def compute_excess(shift: float) -> float:
        return np.average(special.expit(log_odds + shift), weights=blend.sample.weights) - rate

    if compute_excess(-8) * compute_excess(8) < 0:
        posterior[1:] *= np.exp(optimize.brentq(compute_excess, -8, 8, xtol=1e-3))
    return normalise_joint(posterior, axis=0)[0]


def estimate_noise(blend: Blend, separation: float, *, try_similarity: bool) -> NoiseEstimate | None:
    """Fits the noise under a penalty for contradicting the anchors, which grows with `separation`.

    If `try_similarity`, instance-dependent noise is fitted too. If that explains more wrong labels, it sets the rate,
    and the posterior is the geometric mean of both. Returns None if the predictions form no clusters and even the
    anchors mostly disagree with their labels.
    """
    anchors = blend.sample.select_anchors(blend.theta, PARAMS.rate_anchor_fraction)
    anchor_count = max(float(anchors.sum()), 1)
    agreement = float(anchors[0].sum()) / anchor_count
    clustering = min(separation / PARAMS.clustered_separation, 1)
    has_clusters = clustering > 1 / 2
    if not has_clusters and agreement <= PARAMS.min_agreement:
        return None

    penalty = PARAMS.anchor_penalty + PARAMS.anchor_penalty_per_separation * separation**2
    model = blend.sample._replace(anchor_penalty=anchors * (penalty / anchor_count))
    theta = model.fit(blend.theta)[0]
    model = model.update_confusions(theta)
    theta, loss = model.fit(theta)
    rate = model.compute_noise_rate(theta)
    min_rate = _find_min_rate(model, theta)
    posterior = blend.full.update_confusions(theta).update_confusions(theta, fraction=1).run_e_step(theta).posterior
    class_probs = model.run_e_step(theta).class_probs
    overlap = 1 - float(class_probs.max(0).mean())

    uniform = model._replace(confusion_weights=1.0)
    zeros = np.zeros_like(theta.class_log_odds)
    min_weight = clustering * uniform.predict(blend.theta).estimate_inverse_temperature() * blend.theta.model_weights[0]
    if try_similarity and has_clusters and len(zeros) > 2:
        max_loss = loss + PARAMS.max_similarity_loss * rate * model.weights.sum()
        dependent = _fit_similarity(uniform, blend.theta, clustering * PARAMS.max_similarity, min_weight, max_loss)
        if dependent and (dependent_rate := uniform.compute_noise_rate(dependent)) > rate:
            rate = dependent_rate
            dependent_posterior = blend.full.run_e_step(dependent._replace(class_log_odds=zeros)).posterior
            posterior = np.sqrt(posterior) * np.sqrt(dependent_posterior)
    disagreement = np.average(class_probs.argmax(0) > 0, weights=model.weights)
    max_rate = _compute_max_rate(rate, overlap, disagreement, agreement, anchor_count)

    rate_floor = min(PARAMS.min_noise_rate, overlap * PARAMS.misspecification / 4)
    if rate < rate_floor:
        rate = rate_floor
        theta = blend.theta._replace(base_log_odds=special.logit(rate), class_log_odds=zeros)
        posterior = blend.full.run_e_step(uniform.fit(theta, fix_rates=True, min_model_weight=min_weight)[0]).posterior
    # Without clusters, a weak model on correct labels cannot be distinguished from a better one on many wrong labels.
    may_be_weak = not has_clusters and agreement < PARAMS.weak_agreement
    return NoiseEstimate(
        _calibrate_posterior(blend, posterior, rate),
        blend.full.predict(blend.theta).classes,
        (0.0 if may_be_weak else max(min_rate - PARAMS.misspecification * overlap, 0.0), max_rate),
        may_be_clean=may_be_weak or (clustering < 1 and not min_rate),
    )
