"""Ranks labels by a group-lasso regularisation path (Wang et al. 2020, 2022), without forming an n x n array.

Each example i adds a correction γᵢ to a linear model's output, with the penalty λ‖γᵢ‖₂. As λ decreases, γᵢ becomes
non-zero first for the examples with the largest residuals, which then enter the path. So the entry value
Zᵢ = sup{λ : γᵢ ≠ 0} tends to be high for a wrong label. Examples lie along the last axis, which vectorises best.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ec_jax.selection.arrays import convert_array_arguments, jit_with_auto_axes, validate_inputs
from ec_jax.selection.solver import Grid, Path, PathProblem, solve_path


def _compute_column_norms(columns: Array) -> Array:
    return jnp.sqrt(jnp.square(columns).sum(0))


def compute_orthonormal_basis(features: Array) -> tuple[Array, Array]:
    """Returns an orthonormal basis Q of the columns of `features[n, d]`, and the matrix M with Q = features @ M.

    A column that depends linearly on earlier ones becomes zero in Q.

    The method is Gram-Schmidt, applied twice for accuracy, because a batch of it can be sharded over devices. A batch
    of LAPACK factorisations cannot, and may deadlock XLA's thread pool on a CPU with several devices.
    """
    size, width = features.shape
    dtype = features.dtype
    # Normalise the columns, so that one with a small scale is not mistaken for rounding error.
    scale = 1 / jnp.maximum(_compute_column_norms(features), 1e-30)
    columns = (features * scale[None]).T
    tolerance = 16 * jnp.finfo(dtype).eps * max(size, width) ** 0.5

    def orthonormalise_column(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        basis, transform = state
        q = columns[j]
        m = jax.nn.one_hot(j, width, dtype=dtype) * scale
        for _ in range(2):
            projections = basis @ q
            q -= projections @ basis
            m -= projections @ transform
        factor = jnp.where(_compute_column_norms(q) > tolerance, 1 / _compute_column_norms(q), 0)
        return basis.at[j].set(factor * q), transform.at[j].set(jnp.where(factor > 0, factor * m, 0))

    zeros = jnp.zeros_like(columns), jnp.zeros((width, width), dtype)
    basis, transform = lax.fori_loop(0, width, orthonormalise_column, zeros)
    return basis.T, transform.T


def build_linear_problem(basis: Array, targets: Array) -> PathProblem:
    """Builds the problem ½‖Y - Qβ - γ‖² + λ Σ‖γᵢ‖₂, for an orthonormal Q = `basis[n, d]` and Y = `targets[n, c]`.

    For fixed β, the best γᵢ is rᵢ max(0, 1 - λ/‖rᵢ‖), where rᵢ is the residual. Substituting it leaves a Huber
    regression in β alone, at O(n d c) a step. A row that is zero in both arrays has no effect, so it can be padding.
    """
    # The barrier makes XLA transpose these arrays once, instead of in every step.
    rows, basis, targets = (lax.optimization_barrier(array) for array in (basis, basis.T, targets.T))

    def take_step(beta: Array, penalty: Array) -> Array:
        residual = targets - beta @ basis
        huber_weights = jnp.minimum(1, penalty / jnp.maximum(_compute_column_norms(residual), 1e-30))
        return beta + (residual * huber_weights[None]) @ rows

    def compute_residual_norms(beta: Array) -> Array:
        norms = _compute_column_norms(targets - beta @ basis)
        return jnp.where(norms > 1e-5, norms, 0)  # An exact fit, as when d ≥ n, leaves only rounding error.

    def unpack_solution(beta: Array, penalty: Array) -> tuple[Array, Array]:
        return jnp.maximum(compute_residual_norms(beta) - penalty, 0), beta.T

    start = targets @ rows
    return PathProblem(start, take_step, compute_residual_norms, compute_residual_norms(start).max(), unpack_solution)


def build_logistic_problem(features: Array, targets: Array, coefficient_penalty: float) -> PathProblem:
    """Builds the problem that `logistic_path` solves, for `features[n, d]` and one-hot `targets[n, c]`.

    The unknowns are the columns [β, b, γ], rescaled for the design matrix [X / s, 1 / √n, I], where s bounds ‖X‖₂.
    """
    size, width = features.shape
    targets = targets.T
    scale = jnp.maximum(jnp.sqrt(jnp.abs(features.T @ features).sum(1).max()), 1e-30)
    design = jnp.concatenate([features.T / scale, jnp.full((1, size), size**-0.5)])
    weights = jnp.concatenate([jnp.full(width, coefficient_penalty / scale), jnp.zeros(1), jnp.ones(size)])
    step_size = 2 / 3  # 1 / L: the curvature of the loss is <= 1/2, and the squared norm of the design matrix <= 3.

    def compute_negative_gradient(unknowns: Array) -> Array:
        beta, gamma = jnp.split(unknowns, [width + 1], axis=1)
        residual = targets - jax.nn.softmax(beta @ design + gamma, axis=0)
        return jnp.concatenate([residual @ design.T, residual], axis=1)

    def take_step(unknowns: Array, penalty: Array) -> Array:
        x = unknowns + step_size * compute_negative_gradient(unknowns)
        norms = jnp.maximum(_compute_column_norms(x), 1e-30)
        return x * jnp.maximum(0, 1 - step_size * penalty * weights / norms)[None]  # Group soft-thresholding.

    def compute_residual_norms(unknowns: Array) -> Array:
        return _compute_column_norms(targets - jax.nn.softmax(unknowns[:, : width + 1] @ design, axis=0))

    def unpack_solution(unknowns: Array, _: Array) -> tuple[Array, Array]:
        beta, intercept, gamma = jnp.split(unknowns, [width, width + 1], axis=1)
        return _compute_column_norms(gamma), jnp.concatenate([beta.T / scale, intercept.T * size**-0.5])

    intercept = jnp.log(jnp.maximum(targets.mean(1), 1e-7)) * size**0.5
    start = jnp.zeros((len(targets), width + 1 + size), jnp.float32).at[:, width].set(intercept)
    gradient_norms = _compute_column_norms(compute_negative_gradient(start))
    max_lambda = jnp.where(weights > 0, gradient_norms / jnp.maximum(weights, 1e-30), 0).max()
    return PathProblem(start, take_step, compute_residual_norms, max_lambda, unpack_solution)


@jit_with_auto_axes(num_static=4)
def _compute_path(num_classes: int, penalty: float | None, grid: Grid, return_path: bool, x: Array, y: Array) -> Path:
    """Solves the logistic path with the coefficient `penalty`, or the linear path if `penalty` is None."""
    if x.ndim > 2:
        return jax.vmap(functools.partial(_compute_path, num_classes, penalty, grid, return_path))(x, y)
    targets = jax.nn.one_hot(y, num_classes, dtype=jnp.float32)
    required = jnp.ones_like(y, bool)
    if penalty is not None:
        problem = build_logistic_problem(x, targets, penalty)
        return solve_path(problem, required, grid, return_path=return_path)
    basis, transform = compute_orthonormal_basis(x)
    path = solve_path(build_linear_problem(basis, targets), required, grid, return_path=return_path)
    return path if path.coefficients is None else path._replace(coefficients=transform[None] @ path.coefficients)


@convert_array_arguments
def spr_path(
    features: ArrayLike, labels: ArrayLike, num_classes: int, *, return_path: bool = False, grid: Grid | None = None
) -> Path:
    """Scores each label by the regularisation path of a linear regression with one correction for each example.

    The objective is ½‖Y - Xβ - γ‖² + λ Σ‖γᵢ‖₂, where X holds the features and Y the one-hot labels. A wrong label fits
    badly, so its correction γᵢ is non-zero even at a large penalty λ. scikit-learn's `alpha` is λ / n.

    The features are used exactly as given, with no centring, dimension reduction or intercept, and may be
    rank-deficient. If they fit the labels exactly, as when d ≥ n, every score is 0. For a whole data set, use `spr`.

    Args:
        features: `float[n, d]`. Any leading axes index separate problems, and may be sharded.
        labels: `int[n]`, the given labels, with the same leading axes.
        num_classes: c, at least 2. Static.
        return_path: whether to solve the whole grid and also return `norms` and `coefficients`. Static.
        grid: the values of λ; by default 100, down to a thousandth of the first. Static.

    Returns:
        A `Path`, whose `entry` is the score: the higher, the more likely the label is wrong.

    Examples:
        The third example has the features of class 0 but the label 1.

        >>> import numpy as np
        >>> path = spr_path(np.eye(2)[[0, 0, 0, 1, 1, 1]], np.array([0, 0, 1, 1, 1, 1]), 2)
        >>> int(np.array(path.entry).argmax())
        2

    References:
        Wang et al., Instance Credibility Inference for Few-Shot Learning, CVPR 2020.
        https://arxiv.org/abs/2003.11853

        Wang et al., Scalable Penalized Regression for Noise Detection in Learning with Noisy Labels, CVPR 2022.
        https://yikai-wang.github.io/spr/
    """
    features, labels = validate_inputs(features, labels, num_classes)
    return _compute_path(num_classes, None, grid or Grid(), return_path, features, labels)


@convert_array_arguments
def logistic_path(
    features: ArrayLike,
    labels: ArrayLike,
    num_classes: int,
    *,
    coefficient_penalty: float = 0.5,
    return_path: bool = False,
    grid: Grid | None = None,
) -> Path:
    """Scores each label as `spr_path` does, but with multinomial logistic regression, as ICIC does.

    The objective is Σ CE(b + xᵢβ + γᵢ, yᵢ) + λ (Σ‖γᵢ‖₂ + `coefficient_penalty` Σⱼ‖βⱼ‖₂), where CE is the softmax
    cross-entropy, b an intercept and γᵢ a correction to the logits of example i.

    Args:
        features: `float[n, d]`. Any leading axes index separate problems, and may be sharded.
        labels: `int[n]`, the given labels, with the same leading axes.
        num_classes: c, at least 2. Static.
        coefficient_penalty: the penalty on β relative to that on γ; above 0. Static.
        return_path: whether to solve the whole grid and also return `norms` and `coefficients`. Static.
        grid: the values of λ; by default 100, down to a thousandth of the first. Static.

    Returns:
        A `Path`, whose `entry` is the score: the higher, the more likely the label is wrong.

    Examples:
        >>> import numpy as np
        >>> path = logistic_path(np.eye(2)[[0, 0, 0, 1, 1, 1]], np.array([0, 0, 1, 1, 1, 1]), 2)
        >>> int(np.array(path.entry).argmax())
        2

    References:
        Wang et al., How to Trust Unlabeled Data? Instance Credibility Inference for Few-Shot Learning, TPAMI 2021.
        https://arxiv.org/abs/2007.08461
    """
    if not coefficient_penalty > 0:
        raise ValueError(f"coefficient_penalty must be > 0, got {coefficient_penalty}.")
    features, labels = validate_inputs(features, labels, num_classes)
    return _compute_path(num_classes, coefficient_penalty, grid or Grid(), return_path, features, labels)
