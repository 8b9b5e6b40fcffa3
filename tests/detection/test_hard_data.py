"""`find_label_errors` on difficult data: overlap, rare classes, ties, tables and unlabelled rows."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import softmax
from sklearn.datasets import make_classification, make_moons
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict

from ec_jax import find_label_errors
from ec_jax.detection.candidates import select_candidates
from ec_jax.detection.likelihood import NoiseModel, Theta
from tests import toy
from tests.detection.test_label_errors import CORRECT, TRUE, X, Y, compute_f1


def flip_labels(true, rate, *, to_next=False):
    """Returns labels of which about `rate` are moved to any other class, or to the next."""
    rng = np.random.default_rng(1)
    num_classes = true.max() + 1
    steps = 1 if to_next else rng.integers(1, num_classes, len(true))
    return np.where(rng.random(len(true)) < rate, (true + steps) % num_classes, true)


def make_two_gaussians(size, width, distance, seed=0):
    rng = np.random.default_rng(seed)
    true = rng.integers(2, size=size)
    return rng.standard_normal((size, width)) + distance * true[:, None], true


def test_noise_range_is_wide_when_classes_overlap():
    features, true = make_two_gaussians(20_000, 4, 0.5)
    result = find_label_errors(features, flip_labels(true, 0.1))
    low, high = result.noise_range
    assert low <= min(0.1, result.noise_rate) <= max(0.1, result.noise_rate) <= high < 0.3
    assert result.noise_statement.startswith("between")
    assert "overlap" in repr(result)


def test_noise_range_is_narrow_when_classes_are_separated():
    result = find_label_errors(X, Y)
    assert result.noise_range == pytest.approx([1 - CORRECT.mean()] * 2, abs=0.02)
    assert result.noise_statement == f"about {result.noise_rate:.1%}"
    assert sum(result.evidence.values()) == pytest.approx(1)


@pytest.mark.parametrize(("width", "distance"), [(2, 1.0), (4, 0.5), (3, 1.2)])
def test_find_label_errors_keeps_overlapping_log_normal_classes(width, distance):
    features, true = make_two_gaussians(800, width, distance)
    result = find_label_errors(np.exp(features), true)
    assert result.flagged.mean() <= 0.04
    assert result.noise_range[0] == 0


def test_find_label_errors_keeps_clean_labels_when_linear_model_is_weak():
    result = find_label_errors(*make_classification(3000, n_informative=10, flip_y=0, random_state=0))
    assert max(result.flagged.mean(), result.noise_rate, result.evidence["discriminant"] / 10) < 0.01


@pytest.mark.parametrize("num_classes", [2, 5])
def test_find_label_errors_keeps_clean_labels_when_embedding_is_weak(num_classes):
    features, true, _ = toy.make_clusters(3000, num_classes, width=200, spread=12, noise=0.0)
    result = find_label_errors(features, true)
    assert (result.informative, result.noise_range[0]) == (True, 0)
    assert result.flagged.mean() <= 0.04


@pytest.mark.parametrize("copies", [1, 3])
def test_find_label_errors_handles_nonlinear_boundaries_and_near_copies(copies):
    features, true = make_moons(600, noise=0.1, random_state=0)
    features = np.tile(features, (copies, 1)) + 1e-4 * np.random.default_rng(0).standard_normal((600 * copies, 2))
    labels = np.tile(flip_labels(true, 0.15), copies)
    true = np.tile(true, copies)
    assert compute_f1(find_label_errors(features, labels).flagged, labels != true) > 0.93


def test_find_label_errors_handles_rare_class_outnumbered_by_wrong_labels():
    true = (np.arange(10_000) < 100).astype(int)
    features = np.random.default_rng(0).standard_normal((10_000, 4)) + 4 * true[:, None]
    labels = flip_labels(true, 0.03)
    assert compute_f1(find_label_errors(features, labels).flagged, labels != true) > 0.98


@pytest.mark.parametrize(("num_classes", "to_next"), [(2, False), (5, False), (5, True)])
def test_find_label_errors_handles_one_hot_columns_that_determine_the_class(num_classes, to_next):
    rng = np.random.default_rng(0)
    true = rng.integers(num_classes, size=1000)
    labels = flip_labels(true, 0.1, to_next=to_next)
    result = find_label_errors(np.c_[np.eye(num_classes)[true], rng.integers(2, size=(1000, 6))], labels)
    assert compute_f1(result.flagged, labels != true) > 0.98


@pytest.mark.parametrize("size", [120, 600])
def test_find_label_errors_handles_tied_probabilities(size):
    true = np.arange(size) % 3
    labels = flip_labels(true, 0.2)
    result = find_label_errors(labels=labels, pred_probs=0.1 + 0.7 * np.eye(3)[true])
    assert (result.suggested == true).all()


def test_find_label_errors_flags_nothing_on_uninformative_columns():
    rng = np.random.default_rng(0)
    true = rng.integers(77, size=3000)
    lengths = np.exp(0.25 * rng.standard_normal(77)[true] + 0.5 * rng.standard_normal(3000))
    result = find_label_errors(np.c_[np.arange(3000), lengths], flip_labels(true, 0.1))
    assert not result.flagged.any()
    assert "say too little" in repr(result)


def test_noise_rate_includes_instance_dependent_noise():
    features, true, _ = toy.make_clusters(6000, 10, width=160, spread=4.0, noise=0.0)
    centres = np.array([features[true == k].mean(0) for k in range(10)])
    logits = (features @ centres.T - np.square(centres).sum(1)[None] / 2) / 16
    labels = (logits / 5 + 1.5 * np.eye(10)[true] + np.random.default_rng(1).gumbel(size=logits.shape)).argmax(1)
    result = find_label_errors(features, labels)
    assert result.noise_rate == pytest.approx(np.mean(labels != true), abs=0.03)
    assert result.evidence == {"discriminant": 1}


def test_score_ranks_errors_on_nearly_clean_labels():
    rng = np.random.default_rng(0)
    true = rng.integers(10, size=10_000)
    probabilities = softmax(3.5 * (3.5 * np.eye(10)[true] + rng.standard_normal((10_000, 10))), axis=1)
    labels = flip_labels(true, 0.003)
    result = find_label_errors(labels=labels, pred_probs=probabilities)
    wrong = labels != true
    by_probability = average_precision_score(wrong, -probabilities[np.arange(10_000), labels])
    assert average_precision_score(wrong, result.score) > by_probability - 0.01
    assert result.flagged[wrong].mean() > 0.6
    assert result.noise_range[0] <= wrong.mean() <= result.noise_range[1]


def test_find_label_errors_rejects_only_in_sample_forest_probabilities():
    forest = RandomForestClassifier(40, random_state=0)
    with pytest.raises(ValueError, match="In-sample"):
        find_label_errors(labels=Y, pred_probs=forest.fit(X, Y).predict_proba(X))
    for labels in Y, TRUE:
        held_out = cross_val_predict(forest, X, labels, cv=3, method="predict_proba")
        assert np.mean(find_label_errors(labels=labels, pred_probs=held_out).suggested == TRUE) > 0.96


MISSING = np.arange(600) % 3 == 0


@pytest.mark.parametrize(
    "labels",
    [
        np.where(MISSING, -1, Y),
        np.where(MISSING, np.nan, Y),
        np.where(MISSING, "", Y.astype(str)),
        np.where(MISSING, None, Y).tolist(),
        pd.Series(np.where(MISSING, None, Y), dtype="string"),
    ],
)
def test_find_label_errors_suggests_labels_for_unlabelled_rows(labels):
    for evidence in {"features": X}, {"pred_probs": 0.05 + 0.8 * np.eye(4)[TRUE]}:
        result = find_label_errors(labels=labels, **evidence)
        assert (result.unlabelled == MISSING).all()
        assert not (result.flagged | (result.score > 0))[MISSING].any()
        assert np.mean(result.suggested.astype(float) == TRUE) > 0.97
        assert result.noise_rate == pytest.approx(np.mean(~CORRECT[~MISSING]), abs=0.02)
        assert (len(result.classes), "not judged: 200" in repr(result)) == (4, True)


@pytest.mark.parametrize(
    ("labels", "unlabelled"),
    [(2 * (Y % 2) - 1, False), (Y % 3 - 1, False), (Y - 2, False), (np.where(MISSING, -1, Y % 2), True)],
)
def test_find_label_errors_distinguishes_class_minus_one_from_unlabelled(labels, unlabelled):
    result = find_label_errors(X, labels)
    assert (result.unlabelled == (MISSING & unlabelled)).all()
    assert (-1 in result.noise_rate_by_class) != unlabelled


def test_find_label_errors_accepts_frame_with_categories_missing_cells_and_leak():
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.array(["a", "b", "c", "d"])[TRUE], "old_label": Y})
    frame.loc[::7, "size"] = np.nan
    result = find_label_errors(frame, Y, q=0.1)
    assert compute_f1(result.flagged, ~CORRECT) > 0.98
    assert (result.columns_used, list(result.columns_left_out)) == (["size", "kind"], ["old_label"])
    assert "old_label" in repr(result)


def test_find_label_errors_does_not_copy_wide_features():
    rng = np.random.default_rng(0)
    labels = np.arange(1000) % 2
    features = rng.random((1000, 24_000), np.float32)
    features[labels == 1, :4000] += 0.3
    labels[:30] = 1 - labels[:30]
    tracemalloc.start()
    flagged = find_label_errors(features, labels).flagged
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert flagged.nonzero()[0].tolist() == list(range(30))
    assert peak < features.nbytes


@pytest.mark.parametrize("num_classes", [3, 20])
def test_compute_loss_gradient_matches_finite_differences(num_classes):
    rng = np.random.default_rng(0)
    weights = np.ones(40, np.float32)
    logits = [[rng.standard_normal((40, num_classes))] for _ in range(2)]
    candidates = select_candidates(logits, rng.integers(num_classes, size=40), weights)
    penalty = rng.random(candidates.counts.shape, np.float32)
    model = NoiseModel(candidates, weights, 1 + rng.random(num_classes), anchor_penalty=penalty)

    def compute_loss(vector):
        model_weights, exponent, offsets, base, by_class, similarity = np.split(vector, np.cumsum(lengths[:-1]))
        theta = Theta(model_weights, exponent[0], offsets, base[0], by_class, similarity[0])
        return model.compute_loss(theta, fit_similarity=True)

    lengths = 2, 1, num_classes, 1, num_classes, 1
    point = 0.1 + rng.random(sum(lengths)) / 5
    steps = [optimize.approx_fprime(point, lambda vector: compute_loss(vector)[0], step) for step in (0.01, -0.01)]
    np.testing.assert_allclose(np.hstack(compute_loss(point)[1]), np.mean(steps, 0), rtol=0.01, atol=0.01)
