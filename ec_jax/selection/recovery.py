"""Checks the conditions under which SPR's path provably finds the wrong labels (Wang et al. 2021)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ec_jax.selection.arrays import convert_array_arguments, jit_with_auto_axes, validate_inputs
from ec_jax.selection.path import compute_orthonormal_basis


class Recovery(NamedTuple):
    """The result of `recovery_conditions`. Every field is a scalar.

    At a suitable penalty and with high probability, C1 and C2 imply that the path flags no correct label. With C3 as
    well, it flags exactly the wrong ones.

    Attributes:
        c1: whether the restricted eigenvalue condition holds: `min_eigenvalue` > 0, beyond rounding error.
        c2: whether C1 and the irrepresentability condition hold: `eta` > 0.
        c3: whether C2 and the large error condition hold: `needed_error` < 1, the size of every error in a one-hot
            label.
        min_eigenvalue: the smallest eigenvalue of the design's Gram matrix, restricted to the wrong label entries.
        eta: η, the margin by which irrepresentability holds; -∞ without C1.
        penalty: the smallest λ that the theorem allows; ∞ without C2.
        needed_error: the theorem's h at that λ: how large an error must be for the path to find it; ∞ without C2.
    """

    c1: Array
    c2: Array
    c3: Array
    min_eigenvalue: Array
    eta: Array
    penalty: Array
    needed_error: Array


def _evaluate_class_block(basis: Array, error: Array) -> tuple[Array, Array, Array]:
    """Returns the smallest eigenvalue, irrepresentability norm and bias of one class's block, X = I - QQᵀ.

    S is the support of `error`. Woodbury's identity reduces the inverse of X_SᵀX_S to that of a d x d matrix.
    """
    noisy_basis = basis * (error != 0)[:, None]
    gram = jnp.eye(basis.shape[1], dtype=basis.dtype) - noisy_basis.T @ noisy_basis
    solution = jnp.linalg.solve(gram, noisy_basis.T)
    row_sums = lax.map(lambda row: jnp.abs(row @ solution).sum(), basis, batch_size=256)
    bias = jnp.abs(error + noisy_basis @ (solution @ error)).max()
    return jnp.linalg.eigvalsh(gram)[0], jnp.where(error == 0, row_sums, 0).max(), bias


@jit_with_auto_axes(num_static=1)
def _compute_conditions(num_classes: int, features: Array, labels: Array, true_labels: Array) -> Recovery:
    basis, _ = compute_orthonormal_basis(features)
    targets = jax.nn.one_hot(true_labels, num_classes, dtype=basis.dtype)
    errors = jax.nn.one_hot(labels, num_classes, dtype=basis.dtype) - targets
    eigenvalues, norms, biases = lax.map(lambda error: _evaluate_class_block(basis, error), errors.T)
    c_min = eigenvalues.min()
    eta = 1 - norms.max()
    mu = jnp.where((errors == 0).any(1), 1 - jnp.square(basis).sum(1), 0).max()
    sigma = jnp.sqrt(jnp.square(targets - basis @ (basis.T @ targets)).mean())
    c1 = c_min > 1e-5
    c2 = c1 & (eta > 0)
    penalty = 2 * sigma * jnp.sqrt(mu * jnp.log(float(errors.size))) / eta
    h = jnp.where(c2, penalty * (eta / jnp.sqrt(c_min * mu) + biases.max()), jnp.inf)
    return Recovery(c1, c2, h < 1, c_min, jnp.where(c1, eta, -jnp.inf), jnp.where(c2, penalty, jnp.inf), h)


@convert_array_arguments
def recovery_conditions(features: Array, labels: Array, true_labels: Array, num_classes: int) -> Recovery:
    """Checks conditions C1 to C3 of the noisy-set recovery theorem, for one problem of `spr_path`.

    This is a diagnostic: it needs the true labels, and no selector calls it. The theorem's noise level σ is estimated
    from the residuals of a regression on the true labels. Memory is O(n d), but C2 takes O(n² d c) time, so use it on
    small problems, such as one few-shot episode.

    Args:
        features: `float[n, d]`.
        labels: `int[n]`, the given labels.
        true_labels: `int[n]`. The noisy set is where they differ from `labels`.
        num_classes: c, at least 2. Static.

    Returns:
        A `Recovery`, with the three conditions and the quantities that decide them.

    Examples:
        >>> import numpy as np
        >>> true = np.arange(60) % 3
        >>> labels = np.where(np.arange(60) == 0, 1, true)  # One wrong label.
        >>> result = recovery_conditions(np.eye(3)[true], labels, true, 3)
        >>> bool(result.c3), round(float(result.min_eigenvalue), 2), round(float(result.eta), 2)
        (True, 0.95, 0.95)

    References:
        Wang et al., How to Trust Unlabeled Data? Instance Credibility Inference for Few-Shot Learning, TPAMI 2021.
        https://arxiv.org/abs/2007.08461
    """
    features, labels = validate_inputs(features, labels, num_classes)
    if features.ndim != 2:
        raise ValueError(f"Expected features [n, d], got {features.shape}.")
    _, true_labels = validate_inputs(features, true_labels, num_classes)
    return _compute_conditions(num_classes, features, labels, true_labels)
