import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import gmean

from ec_jax.methods import cores
from tests.methods.helpers import KEEP, LABELS, StepRunner, assert_removed_labels_are_ignored


def test_cores_step_sieves_and_rewards_confidence_after_warmup():
    """Under a uniform prior, the sieve and the regulariser depend only on the geometric mean of the probabilities."""
    runner = StepRunner("cores")
    probs = softmax(runner.logits[0], 1)
    label_probs = probs[np.arange(8), LABELS]
    keep = label_probs >= gmean(probs, 1)
    assert 0 < keep.sum() < 8
    assert runner.compute_loss(0) == pytest.approx(-np.log(label_probs).mean(), rel=1e-4)

    def set_label_counts(count):
        runner.state.learner.weights["memory"] = runner.steps.devices.put_arrays(np.full(4, count, np.float32))

    set_label_counts(1e6)  # One batch then leaves the prior uniform.
    state = runner.run_step(8)
    assert state.loss_sum / 8 == pytest.approx(np.log(gmean(probs, 1) ** 2 / label_probs)[keep].mean() / 3, rel=1e-3)
    np.testing.assert_allclose(state.learner.weights["memory"], 990_000, rtol=1e-4)
    set_label_counts(0)
    np.testing.assert_array_equal(runner.run_step(8).learner.weights["memory"], np.bincount(LABELS[keep], minlength=4))


@pytest.mark.parametrize(("beta", "expected"), [(0.0, 0.22314), (1.0, -0.27726), (9.0, -0.49172)])
def test_compute_regularized_loss_matches_worked_example(beta, expected):
    """The label's loss is 0.22314, and a random label's is 0.77766. This prior caps `beta` at 2.5."""
    logits = jnp.log(jnp.array([[0.8, 0.2]]))
    loss = cores.compute_regularized_loss(logits, jnp.array([0]), jnp.array([0.6, 0.4]), beta)
    assert loss == pytest.approx(expected, abs=2e-5)


def test_compute_regularized_loss_prefers_correct_prediction_for_majority_class():
    logits = jnp.array([[30.0, 0], [0, 30]])
    correct, incorrect = cores.compute_regularized_loss(logits, jnp.array([0, 0]), jnp.array([0.95, 0.05]), 2.0)
    assert correct < incorrect


def test_cores_final_stage_ignores_removed_labels():
    assert_removed_labels_are_ignored("cores", {"keep": KEEP})
