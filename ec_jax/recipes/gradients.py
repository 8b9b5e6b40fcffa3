"""Signals that need per-example gradients. Models run in inference mode, so that examples are independent."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ec_jax.losses import cross_entropy
from ec_jax.models import Outputs
from ec_jax.runtime.sharding import PyTree
from ec_jax.runtime.streams import create_rng

PredictFunction = Callable[[PyTree, Array], Outputs]

_MAX_SALIENCY_PIXELS = 256
_MAX_GRADIENT_ELEMENTS = 2**27
"""Limits the memory of the per-example parameter gradients that are computed together."""


def _compute_example_loss(predict: PredictFunction, weights: PyTree, x: Array, label: Array) -> Array:
    return cross_entropy(predict(weights, x[None]).logits, label[None])[0]


def compute_input_grad_norm(predict: PredictFunction, weights: PyTree, inputs: Array, labels: Array) -> Array:
    """Returns `float[batch]`, the L2 norm of each example's loss gradient with respect to its input."""
    grads = jax.vmap(jax.grad(lambda x, label: _compute_example_loss(predict, weights, x, label)))(inputs, labels)
    return jnp.linalg.norm(grads.reshape(len(inputs), -1), axis=1)


def sample_saliency_pixels(shape: tuple[int, ...]) -> np.ndarray:
    """Returns a fixed sample of at most 256 flat pixel indices for an image, or a feature vector, of `shape`."""
    return np.sort(create_rng(0, "saliency").permutation(math.prod(shape[:2]))[:_MAX_SALIENCY_PIXELS])


def compute_saliency(predict: PredictFunction, weights: PyTree, inputs: Array, labels: Array) -> Array:
    """Returns the input gradient of the label's logit, averaged over channels, at `sample_saliency_pixels`."""
    grads = jax.vmap(jax.grad(lambda x, label: predict(weights, x[None]).logits[0, label]))(inputs, labels)
    grads = grads.mean(3) if grads.ndim == 4 else grads
    return grads.reshape(len(inputs), -1)[:, sample_saliency_pixels(inputs.shape[1:])]


def compute_weight_grad_norm(predict: PredictFunction, weights: PyTree, inputs: Array, labels: Array) -> Array:
    """Returns `float[batch]`, the sum over parameter arrays of the L2 norm of each example's loss gradient."""

    def sum_grad_norms(example: tuple[Array, Array]) -> Array:
        grad_fn = jax.grad(lambda params: _compute_example_loss(predict, weights | {"params": params}, *example))
        return jnp.stack([jnp.linalg.norm(grad.ravel()) for grad in jax.tree.leaves(grad_fn(weights["params"]))]).sum()

    chunk_size = max(1, _MAX_GRADIENT_ELEMENTS // sum(leaf.size for leaf in jax.tree.leaves(weights["params"])))
    if chunk_size >= len(inputs):
        return jax.vmap(sum_grad_norms)((inputs, labels))
    return jax.lax.map(sum_grad_norms, (inputs, labels), batch_size=chunk_size)


SIGNALS = {
    "grad_norm": compute_input_grad_norm,
    "saliency": compute_saliency,
    "weight_grad_norm": compute_weight_grad_norm,
}


def create_zero_signals(shape: tuple[int, ...]) -> dict[str, Array]:
    """Returns zeros in the shape of each signal for one input of `shape`, without tracing a gradient."""
    return dict.fromkeys(SIGNALS, jnp.zeros(1)) | {"saliency": jnp.zeros((1, len(sample_saliency_pixels(shape))))}
