import jax
import numpy as np
from scipy.special import softmax

from ec_jax.recipes import StepCounter
from ec_jax.runtime.sharding import fetch_arrays
from tests import reference
from tests.reference import INPUTS, LABELS, compute_cross_entropy, fetch_float64, forward_small_cnn, train_on_rows

KEEP = np.arange(103) % 3 > 0


def build_sparse_steps(**overrides):
    steps, loader, state = reference.build_training_steps("spr", **overrides)
    return steps, loader, state._replace(advice=steps.devices.put_examples({"keep": KEEP}))


def test_unmixed_step_penalizes_kept_examples_with_growing_weight():
    steps, loader, state = build_sparse_steps(method__cutmix_probability=0.0)
    state = state._replace(clock=steps.devices.put_arrays(StepCounter(*np.int32([2, 1, 4]))))
    before = fetch_float64(state.learner)
    after = fetch_float64(train_on_rows(steps, loader, state, np.arange(8)).learner)

    def compute_loss(params):
        logits = forward_small_cnn(params, INPUTS[:8])[0]
        penalties = 1.2 * 1.02**2 * (softmax(logits, 1) ** 0.2).sum(1)
        return np.mean(KEEP[:8] * (compute_cross_entropy(logits, LABELS[:8]) + penalties))

    velocity = before.optimizer[1].trace[0]
    reference.assert_sgd_step(compute_loss, before.weights["params"][0], after.weights["params"][0], velocity, step=2)


def test_sparse_recipe_ignores_rejected_labels_with_and_without_cutmix():
    first, second = (
        fetch_arrays(train_on_rows(*build_sparse_steps(labels=labels), np.arange(96)).learner)
        for labels in (LABELS, np.where(KEEP, LABELS, (LABELS + 1) % 4))
    )
    jax.tree.map(np.testing.assert_array_equal, first, second)


def test_cutmix_step_records_signals_of_unmixed_images():
    steps, loader, state = build_sparse_steps(method__cutmix_probability=1.0)
    logits = forward_small_cnn(fetch_float64(state.learner.weights["params"][0]), INPUTS[:8])[0]
    losses = train_on_rows(steps, loader, state, np.arange(8)).evidence["loss"][:8]
    np.testing.assert_allclose(losses, compute_cross_entropy(logits, LABELS[:8]), atol=1e-4)
