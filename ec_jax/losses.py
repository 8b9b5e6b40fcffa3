"""Losses that return one value for each example, and `batch_mean` to reduce them.

`cross_entropy(logits, labels)` is Optax's softmax cross-entropy with integer labels.
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array

cross_entropy = optax.losses.softmax_cross_entropy_with_integer_labels


def compute_distillation_loss(logits: Array, teachers: list[Array], temperature: float) -> Array:
    """Computes T² KL(target ‖ softmax(logits / T)) for each row of `logits[batch, classes]`, with T = `temperature`.

    The target is the mean of softmax(teacher / T) over the logits in `teachers`. No gradient flows to them.

    Examples:
        >>> import numpy as np
        >>> logits = np.array([[0.0, 0.0], [9.0, 0.0]])
        >>> [round(loss, 1) for loss in compute_distillation_loss(logits, [9 * np.eye(2)], 2.0).tolist()]
        [2.5, 17.6]
    """
    target = jax.lax.stop_gradient(jax.nn.softmax(jnp.stack(teachers) / temperature).mean(0))
    return temperature**2 * optax.losses.kl_divergence(jax.nn.log_softmax(logits / temperature), target)


def compute_sparse_penalty(logits: Array) -> Array:
    """Computes SPR's sparsity penalty Σₖ pₖ^0.2, with p = softmax(logits), for each row of `logits[batch, classes]`.

    Its minimum is 1, for a one-hot prediction. It encourages the linear relation between features and one-hot labels
    that SPR assumes.

    Examples:
        >>> import numpy as np
        >>> [round(penalty, 2) for penalty in compute_sparse_penalty(np.array([[0.0, 0.0], [9.0, 0.0]])).tolist()]
        [1.74, 1.17]

    References:
        Wang et al., Scalable Penalized Regression for Noise Detection in Learning with Noisy Labels, CVPR 2022.
        https://yikai-wang.github.io/spr/
    """
    return jnp.exp(0.2 * jax.nn.log_softmax(logits)).sum(1)


def batch_mean(losses: Array, valid: Array) -> Array:
    """Averages per-example losses over a batch, counting padding as zero.

    The sum is divided by the full batch size, so an example has the same weight in a padded batch as in a full one.

    Args:
        losses: `float[batch]`.
        valid: `bool[batch]`, false for padding and for any other example to ignore.

    Returns:
        `float[]`, the loss of the batch.

    Examples:
        >>> import numpy as np
        >>> float(batch_mean(np.array([3.0, 9.0]), np.array([True, False])))
        1.5
    """
    return jnp.where(valid, losses, 0).mean()


def compute_subset_mean(losses: Array, subset: Array, valid: Array) -> Array:
    """Averages `losses[batch]` over the mask `subset`, or returns 0 if it is empty.

    Padding, where `valid` is false, counts as zero, as in `batch_mean`.

    Examples:
        >>> import numpy as np
        >>> float(compute_subset_mean(np.array([3.0, 9.0]), np.array([True, False]), np.array([True, True])))
        3.0
    """
    return batch_mean(losses, valid & subset) / jnp.maximum(subset.mean(), 1 / len(subset))
