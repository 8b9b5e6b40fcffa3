import numpy as np
import pytest
from scipy.special import softmax

from tests.methods.helpers import LABELS, StepRunner, build_method_stages
from tests.reference import compute_cross_entropy

HISTORY = np.float16(np.random.default_rng(0).dirichlet(np.ones(4), (103, 2)))


def test_elr_plus_step_regularizes_each_network_towards_targets_of_its_peer():
    runner = StepRunner("elr_plus", method__mix_alpha=1e-6)  # Disables MixUp.
    losses = []
    for index, logits in enumerate(runner.logits):
        targets = 0.7 * np.float64(HISTORY[:8, 1 - index]) + 0.3 * softmax(runner.logits[1 - index], 1)
        losses.append(compute_cross_entropy(logits, LABELS) + 3 * np.log(1 - (softmax(logits, 1) * targets).sum(1)))
    assert runner.compute_loss(4, history=HISTORY) == pytest.approx(np.mean(losses), rel=1e-3)


def test_elr_plus_selector_updates_targets_as_moving_average():
    selector = build_method_stages("elr_plus")[0].selector
    history, _ = selector.observe(HISTORY, {"probabilities": HISTORY[::-1]}, None, 1)
    assert history == pytest.approx(0.7 * HISTORY + 0.3 * HISTORY[::-1], abs=2e-3)
