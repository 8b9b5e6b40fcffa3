"""`selection.relabel`, with simulated teachers whose accuracy and noise are known."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from ec_jax import selection
from ec_jax.runtime.sharding import Devices
from ec_jax.selection.relabelling import bound_noise_rate

BATCH_SIZE = 256
relabel = jax.jit(selection.relabel)
label_posterior = jax.jit(selection.label_posterior)


def make_pairflip_matrix(classes, rate):
    return (1 - rate) * np.eye(classes) + rate * np.roll(np.eye(classes), 1, 1)


def make_symmetric_matrix(classes, rate):
    return np.where(np.eye(classes), 1 - rate, rate / (classes - 1))


def sample_batch(transition, separation, rng):
    """Returns calibrated logits for Gaussian classes that are `separation` apart, labels, and true classes."""
    classes = len(transition)
    true = rng.integers(classes, size=BATCH_SIZE)
    labels = (transition[true].cumsum(1) < rng.random((BATCH_SIZE, 1))).sum(1)
    points = separation * np.eye(classes)[true] + rng.standard_normal((BATCH_SIZE, classes))
    return np.float32(separation * points), np.int32(labels), true


def fit_state(transition, separation, steps=150):
    state = selection.init_relabel(len(transition))
    rng = np.random.default_rng(0)
    for _ in range(steps):
        state, _ = relabel(
            state, *sample_batch(transition, separation, rng)[:2], progress=0.5, num_examples=steps * BATCH_SIZE
        )
    return state, sample_batch(transition, separation, rng)


TRANSITIONS = [make_pairflip_matrix(10, 0.4), make_symmetric_matrix(10, 0.8), make_symmetric_matrix(2, 0.3), np.eye(10)]


@pytest.mark.parametrize("transition", TRANSITIONS)
def test_relabel_recovers_transition_and_posterior_with_strong_teacher(transition):
    state, (logits, labels, true) = fit_state(transition, 5.0)
    np.testing.assert_allclose(state.transition(), transition, atol=0.03)
    assert state.trust == 1
    _, targets = relabel(state, logits, labels, progress=0.5, num_examples=10**4, sharpening=0.0, hard_fraction=0.0)
    exact = softmax(logits, 1) * transition.T[labels]
    assert np.abs(targets - exact / exact.sum(1, keepdims=True)).mean() < 0.003
    assert np.mean(label_posterior(state, logits, labels).argmax(1) == true) > 0.98


def test_relabel_distrusts_weak_teacher_and_keeps_correct_labels():
    state, (logits, labels, _) = fit_state(np.eye(10), 1.2)
    assert np.mean(logits.argmax(1) == labels) < 0.5
    assert state.trust == 0
    assert np.mean(label_posterior(state, logits, labels).argmax(1) == labels) > 0.95
    early, late = (relabel(state, logits, labels, progress=progress, num_examples=10**4)[1] for progress in (0.29, 0.9))
    np.testing.assert_array_equal(early, np.eye(10)[labels])
    assert np.abs(late - early).max() > 0.1
    memorising = relabel(state, logits, labels, progress=0.29, num_examples=10**4, memorising=1.0, sharpening=0.0)[1]
    np.testing.assert_allclose(memorising, late, atol=1e-6)


def test_transition_removes_sampling_error_with_1000_classes():
    transition = make_symmetric_matrix(1000, 0.4)
    transition[0] = make_pairflip_matrix(1000, 0.4)[0]
    rng = np.random.default_rng(0)
    counts = np.float32([rng.multinomial(100, row) for row in transition])
    estimate = jax.jit(selection.RelabelState.transition)(selection.RelabelState(counts, np.full(2, 0.4), np.ones(())))
    assert estimate[0, 1] == pytest.approx(counts[0, 1] / 100, abs=0.03)
    assert np.quantile(np.abs(estimate - transition), 0.99) < 2e-4  # A single count is 1e-2.
    assert np.abs(np.diag(estimate) - 0.6).mean() < 0.02


@given(st.integers(0, 2**31), st.integers(0, BATCH_SIZE), st.floats(0, 1), st.sampled_from([0.0, 1.0, 1e4]))
def test_relabel_returns_distributions_and_ignores_padding(seed, count, progress, scale):
    rng = np.random.default_rng(seed)
    (logits, labels, _), (other_logits, other_labels, _) = (
        sample_batch(make_symmetric_matrix(10, 0.3), 3.0, rng) for _ in range(2)
    )
    valid = np.arange(BATCH_SIZE) < count
    options = {"progress": progress, "num_examples": 1000}
    start = relabel(selection.init_relabel(10), other_logits, other_labels, valid=valid | True, **options)[0]
    state, targets = relabel(start, scale * logits, labels, valid=valid, **options)
    np.testing.assert_allclose(np.sum(targets, 1), 1, atol=1e-4)
    assert np.min(targets) >= 0
    changed = np.where(valid[:, None], scale * logits, other_logits), np.where(valid, labels, other_labels)
    changed_state = relabel(start, *changed, valid=valid, **options)[0]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), state, changed_state)


def test_relabel_gives_rejected_labels_no_target_during_warmup():
    logits, labels, true = sample_batch(np.eye(10), 3.0, np.random.default_rng(0))
    targets = relabel(selection.init_relabel(10), logits, labels, progress=0.1, num_examples=1, believed=true < 5)[1]
    np.testing.assert_array_equal(targets, np.eye(10)[labels] * (true < 5)[:, None])


def test_relabel_is_invariant_to_sharding():
    state, (logits, labels, _) = fit_state(make_pairflip_matrix(10, 0.4), 3.0, steps=5)
    unsharded, sharded = (
        relabel(jax.device_get(state), *batch, progress=0.9, num_examples=10**4)
        for batch in ((logits, labels), Devices.create_mesh().put_examples((logits, labels)))
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6), unsharded, sharded)


def test_label_posterior_reports_expected_shapes():
    with pytest.raises(ValueError, match=r"logits \[n, 3\]"):
        selection.label_posterior(selection.init_relabel(3), np.zeros((4, 2)), np.zeros(4, int))


def test_relabel_keeps_best_supported_labels_of_each_class_hard():
    state, (logits, labels, true) = fit_state(make_symmetric_matrix(10, 0.4), 3.0)
    options = {"progress": 0.9, "num_examples": 10**4, "sharpening": 0.0}
    soft, mixed = (relabel(state, logits / 4, labels, hard_fraction=x, **options)[1] for x in (0.0, 0.8))
    is_hard = np.asarray((mixed != soft).any(1))
    np.testing.assert_array_equal(mixed[is_hard], np.eye(10)[labels[is_hard]])
    assert np.mean(labels[is_hard] == true[is_hard]) > 0.95
    support = softmax(logits / 4, 1)[np.arange(BATCH_SIZE), labels]
    for in_class in np.arange(10)[:, None] == labels[None]:
        assert is_hard[in_class].mean() == pytest.approx(0.8 * 0.6, abs=0.08)
        assert support[in_class & is_hard].min() > support[in_class & ~is_hard].max()


def test_relabel_alignment_restores_collapsed_class_but_not_rare_class():
    def compute_targets(counts, alignment):
        state = selection.RelabelState(np.float32(counts), np.full(2, 400.0), np.float32(1000))
        options = {"progress": 0.9, "num_examples": 1000, "hard_fraction": 0.0, "alignment": alignment}
        return relabel(state, np.zeros((1, 2)), np.zeros(1, int), **options)[1][0]

    collapsed = [[480, 400], [20, 100]]  # Half of the labels are 1, but only 12% of the teacher's beliefs.
    long_tail = [[900, 25], [25, 50]]
    assert compute_targets(collapsed, 1.0)[1] > compute_targets(collapsed, 0.0)[1] + 0.2
    np.testing.assert_allclose(compute_targets(long_tail, 1.0), compute_targets(long_tail, 0.0), atol=1e-6)


def test_relabel_ends_warmup_when_teacher_accuracy_is_significant():
    logits, labels, _ = sample_batch(make_symmetric_matrix(10, 0.4), 5.0, np.random.default_rng(0))
    counts = np.float32(100 * make_symmetric_matrix(10, 0.4))
    for num_seen, is_warming_up in (4, True), (4000, False):
        state = selection.RelabelState(counts, np.full(2, 0.4 * num_seen), np.float32(num_seen))
        targets = relabel(state, logits, labels, progress=0.01, num_examples=10**4)[1]
        assert np.array_equal(targets, np.eye(10)[labels]) == is_warming_up


@given(st.integers(0, 2**31), st.sampled_from([0.0, 0.2, 0.5]), st.sampled_from([1.5, 3.0, 5.0]))
def test_bound_noise_rate_contains_true_rate(seed, rate, separation):
    logits, labels, true = sample_batch(make_symmetric_matrix(10, rate), separation, np.random.default_rng(seed))
    valid = np.arange(BATCH_SIZE) < 250
    disagrees = (logits.argmax(1) != labels) | ~valid
    low, high = jax.jit(bound_noise_rate, static_argnums=3)(softmax(logits, 1).max(1), disagrees, valid, 10)
    assert low <= np.mean((labels != true)[valid]) <= high
    assert high - low < 0.35 or separation < 5
