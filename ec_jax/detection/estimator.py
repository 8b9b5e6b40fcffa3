"""Alternates between fitting models to the labels and correcting the labels, and then scores the given labels."""

import numpy as np
from scipy import sparse

from ec_jax.detection.blend import Blend, fit_blend
from ec_jax.detection.candidates import select_candidates
from ec_jax.detection.decision import LabelEstimate, flag_labels, make_uninformative_estimate
from ec_jax.detection.discriminant import Discriminant
from ec_jax.detection.evidence import EvidenceModel, GivenProbabilities, select_extra_models, should_drop_trees
from ec_jax.detection.folds import FoldedDataset, assign_folds
from ec_jax.detection.noise_estimate import estimate_noise
from ec_jax.detection.parameters import PARAMS
from ec_jax.detection.scaling import transform_skewed_columns
from ec_jax.runtime.streams import create_rng

MIN_CLASS_SIZE = 3
"""A class with fewer distinct examples cannot be learned from its features, so its labels are not scored."""


def _encode_one_hot(labels: np.ndarray, num_classes: int) -> sparse.csr_array:
    size = len(labels)
    return sparse.csr_array((np.ones(size, np.float32), labels, np.arange(size + 1)), shape=(size, num_classes))


def _compute_soft_labels(blend: Blend, num_classes: int) -> sparse.csr_array:
    """Returns targets `[n, num_classes]` for refitting: the posterior, thresholded, squared and renormalised."""
    classes, counts, *_ = blend.full.candidates
    posterior = blend.full.update_confusions(blend.theta).run_e_step(blend.theta).posterior
    mass = np.where((posterior > PARAMS.min_target_probability) & (counts == 1), np.square(posterior), 0)
    mass[0] += mass.sum(0) == 0
    indices, rows = np.nonzero(mass)
    entries = (mass / mass.sum(0))[indices, rows], (rows, classes[indices, rows])
    return sparse.csr_array(entries, shape=(mass.shape[1], num_classes))


def _estimate_labels(
    models: dict[str, EvidenceModel], data: FoldedDataset, given: np.ndarray, num_classes: int, min_class_size: int
) -> LabelEstimate:
    """Fits `models` to the labels and then to their corrections, and scores the `given` labels by the result."""
    _, _, labels, _, weights = data
    targets = _encode_one_hot(labels, num_classes)
    scored = (weights > 0) & ((weights @ targets)[labels] > min_class_size - 0.5)
    candidates = select_candidates([model.compute_logits(targets) for model in models.values()], labels, weights)
    if not candidates.is_predictive(weights):
        return make_uninformative_estimate(given)
    has_trees = "trees" in models
    rounds = PARAMS.tree_refit_rounds if has_trees else PARAMS.linear_rounds
    start = None
    # Trees fitted to corrections make any classes seem separated, so then the lowest separation of all rounds counts.
    max_separation = np.inf
    for fraction, max_rows in rounds if "discriminant" in models else ():
        blend = fit_blend(candidates, weights, weights @ targets, start, fraction, max_rows)
        if should_drop_trees(data, dict(zip(models, blend.fractions, strict=True))):
            return _estimate_labels({"discriminant": models["discriminant"]}, data, given, num_classes, min_class_size)
        targets = _compute_soft_labels(blend, num_classes)
        candidates = select_candidates([model.compute_logits(targets) for model in models.values()], labels, weights)
        start = blend.unblended_theta
        if has_trees:
            max_separation = min(max_separation, blend.separation)
    blend = fit_blend(candidates, weights, weights @ targets, start, *PARAMS.final_round)
    evidence = dict(zip(models, blend.fractions.tolist(), strict=True))
    is_linear = not has_trees and evidence.get("discriminant", 0) > 0.5  # Only linear logits measure a distance.
    noise = estimate_noise(blend, min(max_separation, blend.separation), try_similarity=is_linear)
    if noise is None:
        return make_uninformative_estimate(given)
    estimate = flag_labels(candidates, noise, given[data.order], scored, evidence)
    inverse_order = np.argsort(data.order)
    return LabelEstimate._make(value[inverse_order] if isinstance(value, np.ndarray) else value for value in estimate)


def estimate_from_features(features: np.ndarray, labels: np.ndarray, *, seed: int = 0) -> LabelEstimate:
    """Scores `labels[n]`, with -1 for unlabelled rows, by models cross-validated on finite `features[n, d]`."""
    classes = np.unique(labels[labels >= 0])
    if len(classes) < 2:
        return make_uninformative_estimate(labels)
    labels = np.where(labels < 0, -1, np.searchsorted(classes, labels))
    rng = create_rng(seed, "folds")
    data = assign_folds(transform_skewed_columns(features, rng), labels, rng)
    targets = _encode_one_hot(data.labels, len(classes))
    models: dict[str, EvidenceModel] = {"discriminant": Discriminant(data)}
    linear_logits = models["discriminant"].compute_logits(targets)
    models |= select_extra_models(features, data, linear_logits, data.weights @ targets)
    estimate = _estimate_labels(models, data, labels, len(classes), MIN_CLASS_SIZE)
    return estimate._replace(alternative_class=classes[estimate.alternative_class])


def estimate_from_probabilities(probabilities: np.ndarray, labels: np.ndarray, *, seed: int = 0) -> LabelEstimate:
    """Scores `labels[n]`, which are column indices or -1, by out-of-sample `probabilities[n, num_classes]`."""
    size, num_classes = probabilities.shape
    sizes = np.bincount(labels[labels >= 0], minlength=num_classes)
    has_enough_rows = sizes.sum() >= PARAMS.probability_rows_per_class * num_classes and sizes.min() >= MIN_CLASS_SIZE
    models: dict[str, EvidenceModel] = {}
    if has_enough_rows and num_classes <= PARAMS.max_probability_classes:
        # A model trained on noisy labels has also learned the noise. A discriminant fitted to its log-probabilities
        # can separate the true classes from that noise.
        data = assign_folds(np.log(probabilities.astype(np.float32).clip(1e-6)), labels, create_rng(seed, "folds"))
        models["discriminant"] = Discriminant(data)
    else:
        weights = (labels >= 0).astype(np.float32)
        data = FoldedDataset(np.arange(size), np.empty((size, 0)), labels.clip(0), [slice(0, size)], weights)
    models["given probabilities"] = GivenProbabilities(probabilities, data)
    return _estimate_labels(models, data, labels, num_classes, 0)
