"""RLM and RLM+."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ec_jax.methods import rlm, rlm_plus
from tests.methods.helpers import LABELS, WEIGHTS, StepRunner, build_method_stages
from tests.reference import compute_cross_entropy
from tests.toy import make_selector_context


def test_compute_median_weights_scales_only_losses_above_median():
    weights = rlm.compute_median_weights(jnp.array([4.0, 0.1]), jnp.array([[1.0, 2.0], [1.0, 2.0]]))
    assert weights == pytest.approx(np.array([0.5, 1.0]))


def test_rlm_selector_scales_large_losses_to_class_median():
    selector = build_method_stages("rlm")[0].selector
    losses = jnp.tile(jnp.array([0.1, 1.0, 0.1, 1.0, 8.0, 8.0]), 30)
    weights, _ = jax.jit(selector.observe)(None, {"loss": losses}, make_selector_context([0, 1] * 90), 1)
    assert weights[:6] == pytest.approx(np.array([1, 1, 1, 1, 0.1 / 8, 1 / 8]), rel=1e-4)


@pytest.mark.parametrize(
    ("method", "step", "advice"), [("rlm", 4, {}), ("rlm_plus", 0, {"trust": np.ones((103, 1), np.float32)})]
)
def test_rlm_step_and_rlm_plus_warmup_minimize_weighted_cross_entropy(method, step, advice):
    runner = StepRunner(method)
    expected = np.mean(WEIGHTS[:8] * compute_cross_entropy(runner.logits[0], LABELS))
    assert runner.compute_loss(step, weight=WEIGHTS, **advice) == pytest.approx(expected, rel=1e-4)


def test_compute_class_weights_balances_labelled_examples_up_to_cap():
    labels = jnp.repeat(jnp.arange(3), jnp.array([30, 9, 1]))
    weights = rlm_plus.compute_class_weights(labels, jnp.arange(40) >= 10, 4)
    assert weights[jnp.array([0, 30, 39])] == pytest.approx(np.array([0.5, 10 / 9, 3]))
