"""Estimates the fraction of wrong labels during a run, from a stage's best-validation model."""

import dataclasses

import numpy as np
from scipy.special import softmax

from ec_jax.detection.estimator import estimate_from_features, estimate_from_probabilities
from ec_jax.label_noise.anchors import compute_margins
from ec_jax.runtime import hosts
from ec_jax.runtime.sharding import PyTree, fetch_examples
from ec_jax.runtime.streams import create_rng
from ec_jax.runtime.trees import Arrays
from ec_jax.training.context import TrainingContext
from ec_jax.training.scoring import Scorer

_MAX_ROWS = 65_536
_MAX_LOGITS = 2**25


@dataclasses.dataclass(frozen=True)
class NoiseRateParameters:
    """The tuned values, covered by `python -m benchmarks accuracy --config.noise.estimate=true` and `safety`."""

    min_rate: float = 0.006  # A lower estimate becomes 0, because an audit reports up to 0.5% for correct labels.
    min_agreement: float = 0.7  # Below this validation accuracy, the model is weak or the labels are very noisy.
    held_out_factor: int = 2  # The upper bound per anchor disagreement. People too err less on easy examples.
    training_factor: int = 4  # The same on training rows, where confident predictions include memorised wrong labels.
    training_slope_weight: float = 0.1  # The fraction of the slope that is subtracted on training rows.


PARAMS = NoiseRateParameters()


def estimate_max_noise_rate(logits: np.ndarray, labels: np.ndarray, *, held_out: bool) -> float:
    """Returns an upper bound on the noise rate, from a model's `logits[n, classes]` and the `labels[n]`.

    Wrong labels contradict a model at any confidence, while its errors vanish as its confidence rises. So the
    disagreement is regressed on the confidence rank, over the more confident half of the examples. The bound is a
    multiple of the intercept less two standard errors. A weak model errs even at its highest confidence, so a
    significant slope is subtracted too: all of it if the examples are `held_out`, and otherwise a fraction.
    """
    from scipy import stats  # It takes a third of a second to import, and most runs estimate nothing.

    anchors = np.argsort(-compute_margins(logits), kind="stable")[: len(labels) // 2]
    if len(anchors) < 3:
        return 0.0
    line = stats.linregress(np.linspace(0, 1, len(anchors)), (logits.argmax(1) != labels)[anchors])
    # The standard errors are NaN if the label always agrees, or never.
    intercept = float(line.intercept - 2 * np.nan_to_num(line.intercept_stderr))
    slope = max(0.0, float(line.slope - 2 * np.nan_to_num(line.stderr)))
    if held_out:
        return max(0.0, PARAMS.held_out_factor * (intercept - slope))
    return max(0.0, PARAMS.training_factor * (intercept - PARAMS.training_slope_weight * slope))


def _combine_estimates(training: Arrays, validation: Arrays, seed: int) -> float:
    """Returns the training rows' estimate, raised to within two standard errors of the validation rows' estimate.

    The former is precise, but too low if the model has memorised labels. The latter rests on few rows. Both can mistake
    a weak model for noise, so the latter is bounded by `estimate_max_noise_rate`, and so is the former unless the model
    agrees with most validation labels.
    """
    on_training = estimate_from_probabilities(softmax(training["logits"], axis=1), training["labels"], seed=seed)
    on_validation = estimate_from_features(validation["sketch"], validation["labels"], seed=seed)
    training_rate = on_training.noise_rate if on_training.informative else 0.0
    validation_rate = on_validation.noise_rate if on_validation.informative else 0.0
    validation_rate -= 2 * (validation_rate * (1 - validation_rate) / len(validation["labels"])) ** 0.5
    validation_bound = estimate_max_noise_rate(validation["logits"], validation["labels"], held_out=True)
    if np.mean(validation["logits"].argmax(1) == validation["labels"]) < PARAMS.min_agreement:
        training_bound = estimate_max_noise_rate(training["logits"], training["labels"], held_out=False)
        training_rate = min(training_rate, max(validation_bound, training_bound))
    rate = max(training_rate, min(validation_rate, validation_bound))
    return round(rate, 4) if rate >= PARAMS.min_rate else 0.0


def estimate_noise_rate(context: TrainingContext, scorer: Scorer, weights: PyTree) -> float:
    """Scores samples of the training and validation rows with `weights`, and estimates the noise rate from both."""

    def score_sample(mask: np.ndarray, *names: str) -> Arrays:
        limit = min(_MAX_ROWS, _MAX_LOGITS // context.num_classes)
        rows = np.sort(create_rng(context.seed, "estimate").permutation(np.flatnonzero(mask))[:limit])
        loader = context.loader.select_rows(rows)
        outputs = scorer.score_examples(weights, loader, np.arange(len(rows)), names)
        return {**fetch_examples(outputs, len(rows)), "labels": loader.labels}

    validation = score_sample(context.validation, "logits", "sketch")
    training = score_sample(~context.validation, "logits")
    return hosts.run_on_main_process(lambda: _combine_estimates(training, validation, context.seed))
