"""The supervised and mutual recipes, against numerical gradients of the same network in float64 NumPy."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from ec_jax.runtime.sharding import fetch_arrays
from tests import reference
from tests.reference import INPUTS, LABELS, compute_cross_entropy, fetch_float64, forward_small_cnn

BATCH_INDICES = np.r_[20:26, 20:22]
"""6 examples, padded to a batch of 8."""


def run_third_step(method):
    """Returns the state before and after a third step, which trains on `BATCH_INDICES`."""
    steps, loader, state = reference.build_training_steps(method)
    state = reference.train_on_rows(steps, loader, state, np.arange(16))
    before = fetch_float64(state)
    return before, fetch_float64(reference.train_on_rows(steps, loader, state, BATCH_INDICES[:6]))


def test_supervised_step_follows_cross_entropy_gradient():
    before, after = run_third_step("cross_entropy")

    def compute_loss(params):
        logits = forward_small_cnn(params, INPUTS[BATCH_INDICES])[0]
        return compute_cross_entropy(logits, LABELS[BATCH_INDICES])[:6].sum() / 8

    old, new = (state.learner.weights["params"][0] for state in (before, after))
    reference.assert_sgd_step(compute_loss, old, new, before.learner.optimizer[1].trace[0], step=2)


def test_mutual_step_distils_updates_ema_and_records_signals():
    before, after = run_third_step("early_cutting")
    old = before.learner.weights
    new = after.learner.weights
    inputs = INPUTS[BATCH_INDICES]
    labels = LABELS[BATCH_INDICES]
    online = [forward_small_cnn(params, inputs)[0] for params in old["params"]]
    ema = [forward_small_cnn(old["averages"][i], inputs, old["stats"][i])[0] for i in range(2)]
    assert not np.allclose(*online)
    for student, peer in itertools.permutations(range(2)):
        target = (softmax(online[peer] / 2, 1) + softmax(ema[peer] / 2, 1)) / 2

        def compute_loss(params, target=target):
            logits = forward_small_cnn(params, inputs)[0]
            divergence = (target * (np.log(target) - log_softmax(logits / 2, 1))).sum(1)
            return (compute_cross_entropy(logits, labels) + 0.5 * 4 * divergence)[:6].sum() / 8

        velocity = before.learner.optimizer[1].trace[student]
        reference.assert_sgd_step(compute_loss, old["params"][student], new["params"][student], velocity, step=2)

    expected = jax.tree.map(lambda average, param: 3 / 12 * average + 9 / 12 * param, old["averages"], new["params"])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), new["averages"], expected)
    logits = np.mean(online + ema, 0)[:6]
    expected_signals = {
        "prediction": logits.argmax(1),
        "confidence": softmax(logits, 1).max(1),
        "loss": compute_cross_entropy(logits, labels[:6]),
        "margin": [row[label] - np.delete(row, label).max() for row, label in zip(logits, labels, strict=False)],
    }
    for name, values in expected_signals.items():
        np.testing.assert_allclose(after.evidence[name][20:26], values, atol=1e-4)
        np.testing.assert_array_equal(*(np.delete(state.evidence[name], BATCH_INDICES) for state in (after, before)))


@pytest.mark.parametrize("method", ["early_cutting", "cross_entropy"])
def test_recipe_ignores_labels_of_removed_examples(method):
    kept_indices = np.arange(1, 40, 2)
    states = []
    for labels in LABELS, np.where(np.isin(np.arange(103), kept_indices), LABELS, (LABELS + 1) % 4):
        steps, loader, state = reference.build_training_steps(method, labels=labels, augment=True)
        states.append(fetch_arrays(reference.train_on_rows(steps, loader, state, kept_indices)))
    jax.tree.map(np.testing.assert_array_equal, *states)
