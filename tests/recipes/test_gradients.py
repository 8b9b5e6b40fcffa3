import jax.numpy as jnp
import pytest

from ec_jax.models import Outputs
from ec_jax.recipes import gradients


def test_gradient_signals_match_closed_forms_for_linear_model():
    def predict(weights, inputs):
        return Outputs(inputs.reshape(-1, 2) @ weights["params"], inputs)

    weights = {"params": jnp.array([[1.0, 0.0], [2.0, 0.0]])}
    inputs = jnp.array([2.0, -1.0]).reshape(1, 1, 2, 1)  # Both classes have probability 1/2.
    arguments = predict, weights, inputs, jnp.array([0])
    assert gradients.compute_saliency(*arguments).tolist() == [[1, 2]]
    assert gradients.compute_input_grad_norm(*arguments) == pytest.approx(0.5 * 5**0.5)
    assert gradients.compute_weight_grad_norm(*arguments) == pytest.approx(0.5**0.5 * 5**0.5)
