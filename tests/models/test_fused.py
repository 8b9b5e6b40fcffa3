"""The accelerator layers, against the standard Flax layers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ec_jax.models import ComputeOptions
from ec_jax.models.interface import wrap_linen_module
from ec_jax.models.resnet import ResNet


@pytest.mark.parametrize("shape", [(4, 16, 16, 3), (4, 13, 18, 3)])
def test_fused_layers_match_standard_outputs_statistics_and_gradients(shape):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape, np.float32)
    standard, fused = (
        wrap_linen_module(ResNet((1,), False, 3, 4, "imagenet", options))
        for options in (ComputeOptions(conv_as_matmul=True), ComputeOptions(fused=True))
    )
    shapes = jax.eval_shape(standard.init, jax.random.key(0), x)
    params, state = jax.tree.map(lambda leaf: rng.standard_normal(leaf.shape, np.float32), shapes)

    def compute_loss_and_gradients(model):
        def compute_loss(params, x):
            outputs, new_state = model.apply(params, state, x, train=True, key=jax.random.key(0))
            return jnp.sin(outputs.logits).sum(), new_state

        return jax.value_and_grad(compute_loss, (0, 1), has_aux=True)(params, x)

    results = jax.jit(lambda: (compute_loss_and_gradients(fused), compute_loss_and_gradients(standard)))()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4), *results)
