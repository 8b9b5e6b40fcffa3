"""The odds that a label is wrong, against Bayes' rule."""

import jax.numpy as jnp
import numpy as np
import pytest

from ec_jax.selection import label_odds


def test_compute_log_odds_follows_bayes_rule():
    transition = np.array([[0.8, 0.2, 0.0], [0.1, 0.6, 0.3], [0.0, 0.1, 0.9]])
    noise = label_odds.LabelOddsModel(jnp.array(transition.T), jnp.log(jnp.array([2.0, 1, 1])), 1.0, 0.0)
    outputs = jnp.log(jnp.array([[3.0, 3, 1]]))  # With the prior, the class probabilities are 0.6, 0.3 and 0.1.
    odds = np.exp(noise.compute_log_odds(outputs, jnp.array([1])))
    assert odds == pytest.approx(((0.6 + 0.0075) * 0.2 + (0.1 + 0.0075) * 0.1) / (0.3 * 0.6), rel=1e-5)
