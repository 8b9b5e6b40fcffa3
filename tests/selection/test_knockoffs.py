"""Knockoffs-SPR and its first stage, SPR, on synthetic label noise."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist
from scipy.special import expit

from ec_jax import selection
from ec_jax.selection import knockoffs
from tests import toy

KEY = jax.random.key(0)
SIZE = 2400


def run_selectors(features, labels, classes, **options):
    """Runs SPR and Knockoffs-SPR. Each new shape or class count compiles for seconds, so reuse them."""
    result = (
        selection.spr(features, labels, classes, key=KEY),
        selection.knockoffs_spr(features, labels, classes, key=KEY, **options),
    )
    return jax.tree.map(np.array, result)


@pytest.mark.parametrize("classes", [2, 4, 27])
def test_spr_and_knockoffs_spr_reject_synthetic_noise(classes):
    features, labels, is_correct = toy.make_clusters(SIZE, classes)
    spr, knockoff = run_selectors(features, labels, classes)
    assert spr.converged
    assert knockoff.converged
    assert spr.entry[~is_correct].all()
    np.testing.assert_array_equal(np.bincount(labels[spr.keep]), np.round(np.bincount(labels) / 2))
    assert np.mean(~is_correct[spr.keep]) < 0.03
    assert np.mean(~is_correct[knockoff.keep]) <= 0.05
    assert knockoff.keep[is_correct].mean() > 0.9


def test_knockoffs_spr_controls_the_false_selection_rate_over_seeds():
    rates = []
    for seed in range(5):
        features, labels, is_correct = toy.make_clusters(SIZE, 4, spread=2.0, seed=seed)
        loose, strict, infeasible = (run_selectors(features, labels, 4, q=q)[1] for q in (0.3, 0.1, 1e-4))
        rates.append([np.mean(~is_correct[result.keep]) for result in (loose, strict)])
        assert loose.keep.sum() > strict.keep.sum() > 500
        assert not infeasible.keep.any()
    assert (np.mean(rates, 0) <= [0.3, 0.1]).all()


def test_knockoffs_spr_approaches_q_with_many_overlapping_classes():
    """The classifier often misclassifies here, so correct labels that it contradicts must be kept too."""
    features, labels, is_correct = toy.make_clusters(SIZE, 27, spread=1.15, noise=0.4)
    masks = [run_selectors(features, labels, 27, q=q)[1].keep for q in (0.05, 0.1, 0.2)]
    rates = [np.mean(~is_correct[keep]) for keep in masks]
    assert np.all((np.array([0.01, 0.03, 0.08]) < rates) & (rates <= np.array([0.05, 0.1, 0.2])))
    assert masks[0][is_correct].mean() > 0.8


def test_knockoffs_spr_rejects_certainly_wrong_labels():
    for seed in range(5):
        features, labels, is_correct = toy.make_clusters(SIZE, 4, spread=0.2, noise=0.1, seed=seed)
        np.testing.assert_array_equal(run_selectors(features, labels, 4, q=0.2)[1].keep, is_correct)


def test_knockoffs_spr_controls_q_under_instance_dependent_noise():
    features, true_labels, _ = toy.make_clusters(SIZE, 4, spread=1.2, noise=0)
    distances = cdist(features, [features[true_labels == k].mean(0) for k in range(4)])
    nearest_other = np.where(np.eye(4, dtype=bool)[true_labels], np.inf, distances).argmin(1)
    is_correct = np.random.default_rng(1).random(SIZE) > 0.25
    keep = run_selectors(features, np.where(is_correct, true_labels, nearest_other), 4)[1].keep
    assert np.mean(~is_correct[keep]) <= 0.05
    assert keep[is_correct].mean() > 0.8


def test_random_knockoffs_control_q_and_keep_correct_labels():
    features, labels, is_correct = toy.make_clusters(SIZE, 4)
    keep = run_selectors(features, labels, 4, knockoff="random", q=0.1)[1].keep
    assert np.mean(~is_correct[keep]) <= 0.1
    assert keep[is_correct].mean() > 0.95


@pytest.mark.parametrize("constant", [False, True])
def test_knockoffs_spr_selects_nothing_if_labels_are_independent_of_features(constant):
    features, labels, _ = toy.make_clusters(SIZE, 4)
    features = np.zeros_like(features) if constant else features
    spr, knockoff = run_selectors(features, np.random.default_rng(1).permutation(labels), 4)
    assert not knockoff.keep.any()
    assert np.isfinite([spr.entry, knockoff.statistic]).all()
    assert knockoff.first_stage.mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("sizes", [(1197, 1200, 2, 1), (2376, 24, 0, 0)])
def test_spr_and_knockoffs_spr_keep_rare_classes(sizes):
    labels = np.repeat(np.arange(4), sizes)
    features = 3 * np.eye(4, 16)[labels] + 0.5 * np.random.default_rng(0).standard_normal((SIZE, 16))
    for result in run_selectors(features, labels, 4):
        assert (np.bincount(labels[result.keep], minlength=4) >= np.ceil(0.4 * np.array(sizes))).all()


def test_spr_and_knockoffs_spr_ignore_examples_outside_among():
    features, labels, _ = toy.make_clusters(SIZE, 4)
    among = np.arange(SIZE) % 3 > 0
    other = np.where(among[:, None], features, 99), np.where(among, labels, 0)
    for select in selection.spr, selection.knockoffs_spr:
        first, second = (np.array(select(*data, 4, key=KEY, among=among).keep) for data in ((features, labels), other))
        np.testing.assert_array_equal(first, second)
        assert first[among].any()
        assert not first[~among].any()


@pytest.mark.parametrize("axis_type", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_knockoffs_spr_is_invariant_to_jit_and_sharding(axis_type):
    features, labels, _ = toy.make_clusters(SIZE, 4)
    mesh = jax.make_mesh((8,), ("data",), axis_types=(axis_type,))
    sharded = jax.device_put((features, labels), jax.NamedSharding(mesh, jax.P("data")))
    result = jax.jit(lambda x, y: selection.knockoffs_spr(x, y, 4, key=KEY))(*sharded)
    assert np.mean(np.array(result.keep) == run_selectors(features, labels, 4)[1].keep) > 0.995


@given(arrays(np.int32, 60, elements=st.integers(-9, 6), fill=st.nothing()), st.sampled_from([0.11, 0.23, 0.47]))
def test_compute_odds_threshold_matches_its_formula(values, q):
    among = np.arange(60) % 6 > 0

    def is_feasible(t):
        wrong = expit(values[among & (values <= t)]).sum()
        return wrong + wrong**0.5 + 1 <= q * (among & (values <= t)).sum() and expit(t) < 0.99

    expected = max(filter(is_feasible, values[among]), default=-np.inf)
    assert jax.jit(knockoffs.compute_odds_threshold)(np.float32(values), among, q) == expected


@given(arrays(np.int32, 40, elements=st.integers(-9, 3), fill=st.nothing()), st.sampled_from([0.125, 0.25, 0.5]))
def test_compute_knockoff_thresholds_matches_its_formula(values, level):
    groups = np.arange(40) % 2
    expected = [0, 0, 0]
    for k in range(2):
        w = values[groups == k]
        valid = [t for t in np.abs(w) if 1 + ((w > 0) & (w <= t)).sum() <= level * max(((w < 0) & (w >= -t)).sum(), 1)]
        expected[k] = max(valid, default=0)
    compute_thresholds = jax.jit(knockoffs.compute_knockoff_thresholds, static_argnums=2)
    assert compute_thresholds(np.float32(values), groups, 3, level).tolist() == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": np.where(np.arange(6)[:, None] == 4, np.nan, np.ones((6, 2)))}, r"NaN or infinite in rows \[4\]"),
        ({"labels": np.arange(6) % 4}, r"from 0 to 2 in rows \[3\]"),
        ({"labels": np.zeros(5, int)}, "Expected features"),
        ({"q": 5}, "q must be"),
        ({"knockoff": "best"}, "knockoff must be"),
    ],
)
def test_knockoffs_spr_names_invalid_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        selection.knockoffs_spr(
            **{"features": np.ones((6, 2)), "labels": np.arange(6) % 3} | change, num_classes=3, key=KEY
        )
