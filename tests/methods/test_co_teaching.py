import jax.numpy as jnp
import numpy as np
import pytest

from ec_jax.methods import co_teaching
from tests.methods.helpers import LABELS, StepRunner
from tests.reference import compute_cross_entropy


def test_co_teaching_step_trains_each_network_on_lowest_losses_of_its_peer():
    runner = StepRunner("co_teaching")
    first, second = (compute_cross_entropy(logits, LABELS) for logits in runner.logits)
    expected = (first[second.argsort()[:4]].mean() + second[first.argsort()[:4]].mean()) / 2
    assert runner.compute_loss(4, noise_rate=np.full(103, 0.5, np.float32)) == pytest.approx(expected, rel=1e-4)


def test_compute_exchanged_loss_ignores_padding():
    losses = jnp.array([[1.0, 2, 3, 4, 0], [40, 30, 20, 10, 0]])
    expected = ((3 + 4) / 2 + (40 + 30) / 2) / 2 * 4 / 5
    assert co_teaching.compute_exchanged_loss(losses, jnp.arange(5) < 4, 0.5) == pytest.approx(expected)
