"""Self-Filtering and SFT+."""

import math

import jax.numpy as jnp
import numpy as np
import pytest

from ec_jax.methods import self_filtering
from tests.methods.helpers import KEEP, LABELS, StepRunner, compute_self_filtering_penalties
from tests.reference import compute_cross_entropy

THRESHOLD = 0.9
"""High enough for the nearly uniform predictions of an untrained network to be penalised."""


def test_compute_stability_matches_worked_example():
    recent = jnp.array([[2.0, 3.0], [1.2, 0.0], [0.0, 0.0], [0.0, 0.8]])
    assert self_filtering.compute_stability(recent) == pytest.approx(np.array([2, 0.4, 1 / 3, 0.6]))


def test_compute_penalties_matches_worked_example():
    warmup, main = self_filtering.compute_penalties(jnp.log(jnp.array([[0.9, 0.09, 0.01]])), jnp.array([0]), 0.2)
    assert warmup == pytest.approx(0.5 * 0.1 * -math.log(0.09), rel=1e-5)
    assert main == pytest.approx(0.05 * (0.1 * -math.log(0.09) + (0.2 - 1 / 90) * -math.log(0.01)), rel=1e-5)


def test_self_filtering_step_minimizes_penalized_loss_of_kept_examples():
    runner = StepRunner("self_filtering", method__threshold=THRESHOLD)
    _, penalties = compute_self_filtering_penalties(runner.logits[0], LABELS, THRESHOLD)
    assert np.mean(KEEP[:8] * penalties) > 0.002
    expected = np.mean(KEEP[:8] * (compute_cross_entropy(runner.logits[0], LABELS) + penalties))
    assert runner.compute_loss(4, keep=KEEP) == pytest.approx(expected, rel=1e-4)


def test_self_filtering_plus_warmup_adds_warmup_penalty():
    runner = StepRunner("self_filtering_plus", method__threshold=THRESHOLD)
    penalties, _ = compute_self_filtering_penalties(runner.logits[0], LABELS, THRESHOLD)
    assert penalties.mean() > 0.002
    expected = np.mean(compute_cross_entropy(runner.logits[0], LABELS) + penalties)
    assert runner.compute_loss(0, trust=np.ones((103, 1), np.float32)) == pytest.approx(expected, rel=1e-4)
