"""Anchors, transition matrices and posteriors, on NumPy and JAX arrays, against independent answers."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from ec_jax.label_noise import anchors, posterior, transition

pytestmark = pytest.mark.parametrize("xp", [np, jnp], ids=["numpy", "jax"])
seeds = st.integers(0, 2**32 - 1)


@given(seed=seeds, fraction=st.sampled_from([0, 0.25, 0.5, 1]), round_up=st.booleans())
def test_select_anchors_matches_sorting_each_group(xp, seed, fraction, round_up):
    rng = np.random.default_rng(seed)
    confidence = rng.integers(5, size=20)  # Few values, so that there are ties.
    groups = rng.choice(6, 20, p=[0.05, 0.5, 0, 0.3, 0.15, 0])
    expected = []
    for group in range(6):
        members = sorted(np.flatnonzero(groups == group), key=lambda row: -confidence[row])
        count = fraction * len(members)
        expected += members[: math.ceil(count) if round_up else round(count - 1e-9)]
    mask = anchors.select_anchors(xp.asarray(confidence), xp.asarray(groups), 6, fraction, round_up=round_up)
    assert np.flatnonzero(mask).tolist() == sorted(expected)


@given(seed=seeds)
def test_compute_margins_matches_full_sort(xp, seed):
    logits = np.random.default_rng(seed).standard_normal((6, 4), np.float32)
    np.testing.assert_array_equal(anchors.compute_margins(xp.asarray(logits)), np.diff(np.sort(logits))[:, -1])


@given(seed=seeds)
def test_compute_anchor_weights_matches_scipy_ranks_and_ignores_padding(xp, seed):
    confidence = np.random.default_rng(seed).integers(8, size=12)
    expected = stats.rankdata(confidence[:9], "max") ** 4.0
    weights = anchors.compute_anchor_weights(xp.asarray(confidence), xp.arange(12) < 9, 4)
    np.testing.assert_allclose(weights, np.r_[expected / expected.mean(), 0, 0, 0], rtol=1e-5)


@given(seed=seeds)
def test_posterior_functions_follow_bayes_rule(xp, seed):
    rng = np.random.default_rng(seed)
    prior = rng.dirichlet(np.full(3, 2), 5)
    matrix = rng.dirichlet(np.full(3, 2), 3)
    labels = rng.integers(3, size=5)
    marginal = (prior @ matrix)[np.arange(5), labels]
    expected = np.array([[prior[i, k] * matrix[k, labels[i]] / marginal[i] for k in range(3)] for i in range(5)])
    likelihood = xp.asarray(matrix.T[labels])
    shifted_logits = xp.asarray(np.log(prior) + 100)  # exp overflows float32 on these.
    np.testing.assert_allclose(posterior.compute_posterior(shifted_logits, likelihood), expected, rtol=1e-4)
    joint = xp.asarray(prior) * likelihood
    normalised, total = posterior.normalise_joint(joint.T, axis=0)
    np.testing.assert_allclose(normalised.T, expected, rtol=1e-5)
    np.testing.assert_allclose(total, marginal, rtol=1e-5)
    log_odds = posterior.compute_error_log_odds(joint, xp.eye(3, dtype=bool)[labels])
    np.testing.assert_allclose(log_odds, -special.logit(expected[np.arange(5), labels]), atol=1e-4)


@given(seed=seeds)
def test_estimate_transition_is_the_dirichlet_mean(xp, seed):
    counts = np.random.default_rng(seed).integers(20, size=(3, 3))
    expected = [stats.dirichlet(row + 0.5).mean() for row in counts]
    np.testing.assert_allclose(transition.estimate_transition(xp.asarray(counts), 0.5), expected, rtol=1e-5)


@given(seed=seeds)
def test_estimate_shrunk_transition_converges_to_the_generating_matrix(xp, seed):
    rng = np.random.default_rng(seed)
    matrix = 0.6 * np.eye(4) + 0.4 * rng.dirichlet(np.ones(4), 4)
    counts = xp.asarray(rng.multinomial(10**6, matrix), xp.float32)
    np.testing.assert_allclose(transition.estimate_shrunk_transition(counts), matrix, atol=0.005)
    assert transition.compute_noise_rate(counts) == pytest.approx(1 - matrix.trace() / 4, abs=0.002)


@given(seed=seeds)
def test_estimate_shrunk_transition_reduces_sampling_error_under_symmetric_noise(xp, seed):
    matrix = np.where(np.eye(30), 0.6, 0.4 / 29)
    counts = np.random.default_rng(seed).multinomial(50, matrix)
    estimate = np.asarray(transition.estimate_shrunk_transition(xp.asarray(counts, xp.float32)))
    np.testing.assert_allclose(estimate.sum(1), 1, rtol=1e-5)
    assert np.abs(estimate - matrix).mean() < np.abs(counts / 50 - matrix).mean() / 2


@given(seed=seeds)
def test_estimate_confusion_weights_matches_leave_one_out_counts(xp, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=12)
    class_probs = rng.dirichlet(np.ones(3), 12)
    weights = rng.random(12)
    classes = (labels + np.arange(3)[:, None]) % 3
    expected = np.ones((3, 12))
    for row in range(12):
        others = np.arange(12) != row
        counts = (class_probs * weights[:, None])[others].T @ np.eye(3)[labels[others]]
        errors = (counts + 4 / 2) * (1 - np.eye(3))  # A prior of strength 4, divided between two wrong labels.
        expected[1:, row] = 2 * (errors / errors.sum(1, keepdims=True))[classes[1:, row], labels[row]]
    arrays = map(xp.asarray, (classes, class_probs[np.arange(12), classes], 1.0, weights))
    np.testing.assert_allclose(transition.estimate_confusion_weights(*arrays, 3, [4]), expected, rtol=1e-4)
