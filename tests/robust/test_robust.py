"""The classifier that is robust to wrong labels."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import log_softmax, softmax
from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from ec_jax import RobustClassifier, find_label_errors
from ec_jax.data import labels
from ec_jax.robust import head, members
from ec_jax.robust.targets import Targets, compute_forward_loss


def make_blobs(size, seed, width=80, classes=4):
    true = np.arange(size) % classes
    centres = np.random.default_rng(0).standard_normal((classes, width))
    return 0.4 * centres[true] + np.random.default_rng(seed).standard_normal((size, width)), true


def flip_to_next_class(true, rate, classes=4):
    return np.where(np.random.default_rng(5).random(len(true)) < rate, (true + 1) % classes, true)


@given(st.integers(0, 2**32 - 1), st.floats(1, 2))
def test_compute_forward_loss_matches_formula_and_finite_differences(seed, inverse_temperature):
    rng = np.random.default_rng(seed)
    logits = 3 * rng.standard_normal((4, 3))
    likelihood = rng.random((4, 3)) + 0.01
    expected = (
        -np.log((np.exp(inverse_temperature * log_softmax(logits, 1)) * likelihood).sum(1)).sum() / inverse_temperature
    )
    loss, gradient = compute_forward_loss(logits, likelihood, inverse_temperature)
    assert loss == pytest.approx(expected)
    numeric_gradient = approx_fprime(
        logits.ravel(), lambda x: compute_forward_loss(x.reshape(4, 3), likelihood, inverse_temperature)[0]
    )
    np.testing.assert_allclose(gradient.ravel(), numeric_gradient, atol=1e-5)


def test_fit_ridge_matches_scikit_learn_on_certain_labels():
    x, true = make_blobs(200, 1, width=10)
    x = np.float32(x - x.mean(0))
    certain = np.eye(4, dtype=np.float32)[true]
    model = members.fit_ridge(x, Targets(certain + 1e-30, true, np.ones(200)))
    np.testing.assert_allclose(members.compute_logits(model, x), 10 * Ridge(0.3).fit(x, certain).predict(x), atol=1e-3)


@pytest.fixture
def limit_tree_rounds(monkeypatch):
    monkeypatch.setattr(members, "PARAMS", dataclasses.replace(members.PARAMS, tree_rounds=5))


@parametrize_with_checks([RobustClassifier()])
def test_robust_classifier_passes_scikit_learn_checks(estimator, check, limit_tree_rounds):
    check(estimator)


def test_robust_classifier_resists_heavy_noise_and_estimates_its_accuracy():
    x, true = make_blobs(1200, 1)
    new, expected = make_blobs(2000, 2)
    noisy = flip_to_next_class(true, 0.35)
    model = make_pipeline(StandardScaler(), RobustClassifier()).fit(x, noisy)
    baseline, ideal = (LogisticRegression(C=0.1).fit(x, y).score(new, expected) for y in (noisy, true))
    score = model.score(new, expected)
    accuracy = model[-1].accuracy_
    assert score > max(ideal - 0.015, baseline + 0.15)
    assert accuracy.agreement < 0.7 < accuracy.low <= score <= accuracy.high


def test_robust_classifier_fits_nonlinear_boundaries_with_unlabelled_rows():
    (x, true), (new, expected) = (make_moons(600, noise=0.15, random_state=seed) for seed in (0, 1))
    y = np.where(np.arange(600) % 3 == 0, -1, 2 + flip_to_next_class(true, 0.15, 2))
    model = RobustClassifier().fit(x, y)
    assert model.classes_.tolist() == [2, 3]
    assert model.score(new, 2 + expected) > 0.96


def test_fit_robust_head_respects_review_and_converts_to_dense_layer():
    x, true = make_blobs(400, 1)
    x = 3 * x + 7
    noisy = np.where(true == 3, 2, true)
    noisy[3:40:4] = 3  # Only these ten of class 3 are labelled so, and a person has checked them.
    encoded = labels.factorize_labels(noisy, "labels")
    result = find_label_errors(x, noisy)
    reviewed = {"confirmed": noisy == 3, "removed": (true == 3) & (noisy == 2)}
    fitted, unreviewed = (
        head.fit_robust_head(x, encoded, result, only_linear=True, **options)[0] for options in (reviewed, {})
    )
    layer = fitted.to_dense_layer()
    np.testing.assert_allclose(softmax(x @ layer["kernel"] + layer["bias"], 1), fitted.predict_proba(x), atol=1e-4)
    recall = [(model.predict_proba(x[true == 3]).argmax(1) == 3).mean() for model in (fitted, unreviewed)]
    assert recall[0] > 0.6 > recall[1]


def test_robust_classifier_treats_minus_one_beside_binary_labels_as_unlabelled():
    x, true = make_blobs(600, 1, classes=2)
    model = RobustClassifier().fit(x, np.where(np.arange(600) % 5 < 2, -1, true))
    assert model.classes_.tolist() == [0, 1]
    assert model.score(x, true) > 0.97
