"""Dot-product attention: a portable, differentiable implementation, and cuDNN's fused kernel for inference."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Attention = Callable[[Array, Array, Array], Array]
"""Maps queries, keys and values `[n, tokens, heads, width]` to an array with the shape of the queries."""


def compute_attention(q: Array, k: Array, v: Array) -> Array:
    """Computes softmax(q kᵀ / √width) v. On a CPU this is 20% faster than `jax.nn.dot_product_attention`."""
    q, k, v = (array.swapaxes(1, 2) for array in (q, k, v))
    scores = jnp.matmul(q * q.shape[-1] ** -0.5, k.mT, preferred_element_type=jnp.float32)
    weights = jnp.exp(scores - scores.max(-1, keepdims=True))
    return (weights.astype(v.dtype) @ v / weights.sum(-1, keepdims=True)).swapaxes(1, 2)


def _compute_fused_attention(q: Array, k: Array, v: Array) -> Array:
    if q.shape != k.shape:  # cuDNN gains by not storing the scores, and a single query has few of them.
        return compute_attention(q, k, v)
    return jax.nn.dot_product_attention(q, k, v, implementation="cudnn")


def select_attention(shape: tuple[int, ...], sharding: jax.sharding.Sharding) -> Attention:
    """Returns the fastest implementation for inference on bfloat16 arrays with `shape` and `sharding`.

    cuDNN's support depends on the GPU, the library version and `shape`. So its kernel is run on random arrays, and
    selected only if it succeeds and agrees with `compute_attention`.
    """
    if any(getattr(device, "compute_capability", "").startswith(("5.", "6.", "7.")) for device in sharding.device_set):
        return compute_attention  # GPUs older than Ampere have no fused kernel.
    rng = np.random.default_rng(0)
    qkv = [jax.device_put(rng.standard_normal(shape, np.float32).astype(jnp.bfloat16), sharding) for _ in range(3)]
    compute_error = jax.jit(lambda *qkv: jnp.abs(_compute_fused_attention(*qkv) - compute_attention(*qkv)).max())
    try:
        error = float(compute_error(*qkv))
    except (RuntimeError, ValueError):  # jax and XLA report an unsupported kernel with these two types.
        return compute_attention
    return _compute_fused_attention if error < 0.1 else compute_attention
