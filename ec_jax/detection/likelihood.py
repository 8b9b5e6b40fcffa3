"""The likelihood of the given labels under the noise model, and its maximum a posteriori parameters θ.

The models' out-of-sample logits are blended into z = Σₘ aₘ zₘ + b, where b holds an offset for each class. An
example's true class is k with probability softmax(z)ₖ. The odds that it is then labelled y rather than k are

    oₖ · tₖᵧ · exp(β (zᵧ - zₖ)) / (K - 1).

oₖ is the class's odds of a wrong label, and the confusion weights t say which wrong labels it tends to get. The
similarity β is 0 for class-conditional noise. It is positive for people, who err more on hard examples and choose
similar classes. The odds are normalised for either t or β, so the two are never used together.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special
from threadpoolctl import ThreadpoolController

from ec_jax.detection.candidates import CandidatePredictions, Candidates
from ec_jax.detection.parameters import PARAMS
from ec_jax.label_noise.posterior import normalise_joint
from ec_jax.label_noise.transition import estimate_confusion_weights

_POOLS = ThreadpoolController()
"""Limits the fit to one thread. Its products are small, and waiting for threads stalls them on a busy machine."""


class Theta(NamedTuple):
    """The fitted parameters."""

    model_weights: Any  # [models]: a. Their sum is the inverse temperature.
    size_exponent: Any  # The weight in b of the logarithm of the class's size.
    offsets: Any  # [num_classes]: the rest of b.
    base_log_odds: Any  # The log-odds of a wrong label for a typical class and example.
    class_log_odds: Any  # [num_classes]: each class's log-odds minus `base_log_odds`.
    similarity: Any  # β.


class EStep(NamedTuple):
    """The posterior, and the terms that the gradient reuses. All but `likelihood[n]` are `[candidates, n]`."""

    class_probs: np.ndarray  # The probability that the candidate is the true class, given the logits alone.
    posterior: np.ndarray  # The same, given the label too.
    likelihood: np.ndarray
    logits: np.ndarray  # z, shifted so that each example's largest is 0.
    affinities: Any  # exp(β z).
    odds: np.ndarray  # oₖ / (K - 1).
    normalisers: np.ndarray  # Of the label's distribution, if the candidate is the true class.


class NoiseModel(NamedTuple):
    """The examples, and the terms that are held fixed while θ is fitted to them."""

    candidates: Candidates  # With logits in units of a typical margin.
    weights: np.ndarray
    class_sizes: np.ndarray  # [num_classes]: the estimated sizes of the true classes.
    confusion_weights: np.ndarray | float = 1.0  # [candidates, n]: t, with 1 for the label itself.
    logit_bonus: np.ndarray | float = 0.0  # [candidates, n]: large for the candidates that are assumed to be true.
    anchor_penalty: np.ndarray | float = 0.0  # [candidates, n]: the loss if a class probability falls from 1 to 0.

    def compute_logits(self, theta: Theta) -> np.ndarray:
        """Returns z, `[candidates, n]`."""
        log_prior = theta.offsets + theta.size_exponent * np.log(self.class_sizes)
        logits = log_prior.astype(np.float32).take(self.candidates.classes)
        for weight, model_logits in zip(theta.model_weights.tolist(), self.candidates.logits, strict=True):
            logits += weight * model_logits
        return logits

    def predict(self, theta: Theta) -> CandidatePredictions:
        logits = self.compute_logits(theta)
        indices = np.where(self.candidates.counts > 0, logits, -np.inf).argmax(0)
        margins = self.candidates.compute_margins(logits)
        return CandidatePredictions(indices, self.candidates.get_classes(indices), margins, len(self.class_sizes))

    def select_anchors(self, theta: Theta, fraction: float) -> np.ndarray:
        """Returns `[candidates, n]`, with 1 for the predicted class of the most confident `fraction` of each class."""
        predictions = self.predict(theta)
        is_predicted = np.arange(len(self.candidates.classes))[:, None] == predictions.indices
        return (is_predicted & predictions.select_anchors(fraction)).astype(np.float32)

    def run_e_step(self, theta: Theta) -> EStep:
        classes, counts, *_ = self.candidates
        num_others = len(self.class_sizes) - 1
        logits = self.compute_logits(theta) + self.logit_bonus
        logits -= logits.max(0)
        class_probs = np.exp(np.maximum(logits, -50)) * counts
        class_probs /= class_probs.sum(0)
        log_odds = theta.base_log_odds + theta.class_log_odds + theta.similarity * theta.model_weights.sum()
        odds = (np.exp(log_odds.clip(-20, 15)) / num_others).astype(np.float32).take(classes)
        affinities: Any = 1.0
        if theta.similarity:
            affinities = np.exp(np.maximum(np.float32(theta.similarity) * logits, -20))
            normalisers = affinities + odds * ((affinities * counts).sum(0) - affinities).clip(0)
        else:
            normalisers = 1 + num_others * odds
        joint = class_probs * self.confusion_weights / normalisers
        joint[1:] *= odds[1:]
        posterior, marginal = normalise_joint(joint, axis=0)
        likelihood = marginal * affinities[0] if theta.similarity else marginal
        return EStep(class_probs, posterior, likelihood, logits, affinities, odds, normalisers)

    def update_confusions(self, theta: Theta, fraction: float = PARAMS.confusion_anchor_fraction) -> "NoiseModel":
        """Runs the M-step for t, on the most confident `fraction` of the predictions."""
        num_classes = len(self.class_sizes)
        if num_classes == 2:
            return self
        weights = self.weights * self.predict(theta).select_anchors(fraction) if fraction < 1 else self.weights
        arrays = self.candidates.classes, self.run_e_step(theta).posterior, self.confusion_weights, weights
        confusion_weights = estimate_confusion_weights(*arrays, num_classes, PARAMS.confusion_prior_strengths)
        return self._replace(confusion_weights=confusion_weights)

    def compute_noise_rate(self, theta: Theta) -> float:
        """Returns the expected fraction of wrong labels among the examples."""
        return float(np.average(self.run_e_step(theta).posterior[1:].sum(0, dtype=float), weights=self.weights))

    def compute_loss(self, theta: Theta, *, fit_similarity: bool = False) -> tuple[float, Theta]:
        """Returns the negative log-posterior of `theta` and its gradient, which covers β only if `fit_similarity`."""
        classes, counts, model_logits, _ = self.candidates
        class_probs, posterior, likelihood, logits, affinities, odds, normalisers = self.run_e_step(theta)
        posterior *= self.weights
        anchor_reward = (self.anchor_penalty * class_probs).sum(0)
        scaled_posterior = posterior / normalisers
        d_logits = class_probs * (self.weights + anchor_reward - self.anchor_penalty) - posterior
        d_odds = -scaled_posterior * affinities
        d_similarity = 0.0
        if fit_similarity:
            d_affinities = d_odds * (odds - 1) + counts * affinities * (scaled_posterior * odds).sum(0)
            d_affinities[0] -= self.weights
            d_logits += np.float32(theta.similarity) * d_affinities
            d_similarity = float(np.vdot(d_affinities, logits))
        d_odds[0] += posterior[0]
        d_offsets = np.bincount(classes.ravel(), d_logits.ravel(), len(self.class_sizes))
        d_log_odds = np.bincount(classes.ravel(), d_odds.ravel(), len(self.class_sizes))
        gradient = Theta(
            model_logits.reshape(len(model_logits), -1) @ d_logits.ravel() + d_log_odds.sum() * theta.similarity,
            d_offsets @ np.log(self.class_sizes),
            d_offsets,
            d_log_odds.sum(),
            d_log_odds,
            d_similarity + d_log_odds.sum() * theta.model_weights.sum(),
        )
        prior_loss, prior_gradient = _compute_prior_loss(theta)
        anchor_loss = np.sum(self.anchor_penalty, dtype=float) - anchor_reward.sum(dtype=float)
        log_likelihood = (self.weights * np.log(likelihood + 1e-35)).sum(dtype=float)
        return prior_loss + anchor_loss - log_likelihood, Theta(*map(np.add, gradient, prior_gradient))

    def _approximate_standard_errors(self) -> Theta:
        """Measuring each parameter in these units makes the optimiser several times as fast."""
        total = self.weights.sum(dtype=float)
        sizes = self.class_sizes / self.class_sizes.sum() * total
        unit = total**-0.5
        size_exponent = (1 + total * np.cov(np.log(sizes), aweights=sizes, ddof=0) / 10) ** -0.5
        class_log_odds = (PARAMS.class_rate_scale**-2 + sizes / 30) ** -0.5
        return Theta(20 * unit, size_exponent, (1 + sizes / 10) ** -0.5, 6 * unit, class_log_odds, 2 * unit)

    def fit(
        self, start: Theta, *, fix_rates: bool = False, min_model_weight: float = 0, max_similarity: float = 0
    ) -> tuple[Theta, float]:
        """Returns the most probable θ within the given bounds, and its loss."""
        ends = list(itertools.accumulate(map(np.size, start)))
        spans = list(itertools.starmap(slice, itertools.pairwise([0, *ends])))

        def flatten_theta(theta: Theta) -> np.ndarray:
            vector = np.empty(ends[-1])
            for span, value in zip(spans, theta, strict=True):
                vector[span] = value
            return vector

        def unflatten_theta(vector: np.ndarray) -> Theta:
            weights, exponent, offsets, base, by_class, similarity = (vector[span] for span in spans)
            return Theta(weights, exponent[0], offsets, base[0], by_class, similarity[0])

        def evaluate_objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self.compute_loss(unflatten_theta(scaled * units), fit_similarity=max_similarity > 0)
            return loss, flatten_theta(gradient) * units

        low = Theta(min_model_weight, -np.inf, -np.inf, -16, -12, 0)
        high = Theta(np.inf, np.inf, np.inf, np.log(len(self.class_sizes) - 1), 12, max_similarity)
        if fix_rates:
            low = low._replace(base_log_odds=start.base_log_odds, class_log_odds=start.class_log_odds)
            high = high._replace(base_log_odds=start.base_log_odds, class_log_odds=start.class_log_odds)
        units = flatten_theta(self._approximate_standard_errors())
        bounds = optimize.Bounds(flatten_theta(low) / units, flatten_theta(high) / units)
        options = {"ftol": 2e-6, "gtol": 0.1, "maxiter": 40}
        initial = flatten_theta(start) / units
        with _POOLS.limit(limits=1):
            result = optimize.minimize(evaluate_objective, initial, jac=True, bounds=bounds, options=options)
        return unflatten_theta(result.x * units), result.fun


def _compute_prior_loss(theta: Theta) -> tuple[float, Theta]:
    """Returns the negative log-prior and its gradient.

    a and b are Gaussian, the class log-odds are Student's t, and β is exponential. The base rate is Beta(1/2, 1), which
    keeps it above 0 even if no label seems wrong.
    """
    weights, exponent, offsets, base_log_odds, class_log_odds, similarity = theta
    rate = special.expit(base_log_odds)
    scale = 2 * PARAMS.class_rate_scale**2
    variance = PARAMS.model_weight_variance
    loss = (weights @ weights / variance + (exponent - 0.5) ** 2 + offsets @ offsets) / 2
    loss += 1.5 * np.log(1 + class_log_odds**2 / scale).sum() - np.log(np.sqrt(rate) * (1 - rate))
    loss += similarity / PARAMS.max_similarity
    d_class = 3 * class_log_odds / (scale + class_log_odds**2)
    d_base = 1.5 * rate - 0.5
    return loss, Theta(weights / variance, exponent - 0.5, offsets, d_base, d_class, 1 / PARAMS.max_similarity)
