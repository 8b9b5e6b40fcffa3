"""Muon (Jordan et al. 2024, https://kellerjordan.github.io/posts/muon/) for convolution kernels.

`optax.contrib.scale_by_muon` (0.2.9) is not a replacement. It takes 1.8 times the CPU time on ResNet-18's kernels,
iterates in float32 on accelerators too, and its bias correction changes the second and third updates by 6 to 7%.
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from ec_jax.runtime.sharding import PyTree

_COEFFICIENTS = 3.4445, -4.7750, 2.0315
"""Of the odd quintic that moves singular values in (0, 1] towards 1 with the largest slope at 0."""
_NUM_ITERATIONS = 3


def mask_kernels(params: PyTree) -> PyTree:
    """Returns a tree of booleans that is true for the kernels `[height, width, in, out]`."""
    return jax.tree.map(lambda leaf: leaf.ndim == 4, params)


def _compute_step_factor(gram: Array) -> Array:
    """Returns the matrix by which one Newton-Schulz step multiplies x, where `gram` is xᵀx."""
    a, b, c = _COEFFICIENTS
    return a * jnp.eye(len(gram), dtype=gram.dtype) + b * gram + c * gram @ gram


def _iterate_in_bfloat16(x: Array) -> Array:
    x = x.astype(jnp.bfloat16)
    for _ in range(_NUM_ITERATIONS):
        x @= _compute_step_factor(x.T @ x)
    return x.astype(jnp.float32)


def _iterate_on_gram_matrix(x: Array) -> Array:
    """Takes the same steps with two products of the tall matrix instead of six. It is accurate only in float32."""
    gram = x.T @ x
    product = factor = _compute_step_factor(gram)
    for _ in range(_NUM_ITERATIONS - 1):
        gram = factor @ gram @ factor
        factor = _compute_step_factor(gram)
        product @= factor
    return x @ product


@jax.jit  # Kernels of the same shape share a trace.
def orthogonalize_kernel(kernel: Array) -> Array:
    """Moves the singular values of `kernel`, as a matrix `[rest, out]`, towards 1, and keeps its singular vectors."""
    x = kernel.reshape(-1, kernel.shape[-1])
    is_wide = x.shape[0] < x.shape[1]
    x = (x.T if is_wide else x) / (jnp.linalg.norm(x) + 1e-7)
    x = jax.lax.platform_dependent(x, cpu=_iterate_on_gram_matrix, default=_iterate_in_bfloat16)
    return (x.T if is_wide else x).reshape(kernel.shape)


def create_muon(learning_rate: ArrayLike, momentum: float, weight_decay: float) -> optax.GradientTransformation:
    """Returns orthogonalised Nesterov momentum with AdamW's decoupled `weight_decay`, and no scaling by shape."""
    return optax.chain(
        optax.trace(momentum, nesterov=True),
        optax.stateless(lambda updates, _: jax.tree.map(orthogonalize_kernel, updates)),
        optax.add_decayed_weights(weight_decay),
        optax.scale_by_learning_rate(learning_rate),
    )
