import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from ec_jax.methods import gce
from tests.methods.helpers import LABELS, StepRunner


def test_gce_loss_matches_worked_example_and_tends_to_cross_entropy():
    logits = jnp.log(jnp.array([[0.25, 0.75]]))
    assert gce.compute_loss(logits, jnp.array([0]), 0.5) == pytest.approx(1.0)
    assert gce.compute_loss(logits, jnp.array([0]), 1e-5) == pytest.approx(math.log(4), rel=1e-3)


def test_gce_step_minimizes_generalized_cross_entropy():
    runner = StepRunner("gce")
    label_probs = softmax(runner.logits[0], 1)[np.arange(8), LABELS]
    assert runner.compute_loss(4) == pytest.approx(np.mean((1 - label_probs**0.7) / 0.7), rel=1e-4)
