import jax.numpy as jnp
import numpy as np
import pytest

from ec_jax.recipes import mixmatch


def test_mixmatch_targets_and_loss_match_worked_example():
    probs = jnp.array([[0.0, 1.0]] * 2)
    mean_probs = jnp.array([[0.5, 0.5], [0.2, 0.8]])
    targets = mixmatch.compute_targets(jnp.array([0, 0]), jnp.array([0.75, 0.1]), probs, mean_probs, 0.5)
    assert targets == pytest.approx(np.array([[0.9, 0.1], [1 / 17, 16 / 17]]))
    labelled = jnp.array([True, False])
    options = mixmatch.LossOptions(use_mixup=True, unlabelled_weight=10)
    loss = mixmatch.compute_loss(jnp.zeros((2, 2)), targets, jnp.array([0.7, 9]), labelled, jnp.ones(2, bool), options)
    assert loss == pytest.approx(0.7 + 10 * (0.5 - 1 / 17) ** 2)


def test_mixmatch_loss_reduces_weight_of_single_unlabelled_example():
    targets = jnp.tile(jnp.array([1.0, 0]), (16, 1))
    labelled = jnp.arange(16) > 0
    options = mixmatch.LossOptions(use_mixup=True, unlabelled_weight=1)
    loss = mixmatch.compute_loss(jnp.zeros((16, 2)), targets, jnp.zeros(16), labelled, jnp.ones(16, bool), options)
    assert loss == pytest.approx(0.25 / 4)
