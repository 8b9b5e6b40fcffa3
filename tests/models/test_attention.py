"""The selection of an attention implementation, and its use in DINOv2."""

import jax
import numpy as np
import pytest

from ec_jax.models import attention, dinov2
from ec_jax.runtime.sharding import Devices
from tests import audits


def test_select_attention_rejects_a_missing_or_incorrect_fused_kernel(monkeypatch):
    arguments = (2, 5, 2, 8), Devices.create_mesh(2).by_example
    assert attention.select_attention(*arguments) is attention.compute_attention
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda q, k, v, **_: v)
    assert attention.select_attention(*arguments) is attention.compute_attention


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_dinov2_per_example_gradients_lower_without_cudnn(platform):
    model = dinov2.build_dinov2(dinov2.Dinov2Config.from_transformers_config(audits.DINO), 3, "bfloat16")
    images = np.zeros((6, 8, 8, 3), np.float32)
    params, _ = jax.eval_shape(model.init, jax.random.key(0), images)

    def compute_loss(params, image):
        return model.apply(params, {}, image[None], train=True, key=None)[0].logits.sum()

    traced = jax.jit(jax.vmap(jax.grad(compute_loss), (None, 0))).trace(params, images)
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "bf16" in program
    assert "cudnn" not in program
