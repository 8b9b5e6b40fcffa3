"""Influence functions (Koh and Liang 2017; Yuan et al. 2025, Appendix B).

An example's score is -∇Lᵀ (H + λI)⁻¹ ∇loss: the derivative of the loss L on clean held-out examples with respect to
the example's training weight. H is the Gauss-Newton approximation to the Hessian of the mean training loss, which is
exact for a linear model and, unlike a network's Hessian, positive semidefinite. Only products H v are computed.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from matplotlib.figure import Figure
from scipy.sparse import linalg

from ec_jax.experiments.studies.runner import StudyRunner
from ec_jax.losses import cross_entropy
from ec_jax.runtime.sharding import PyTree
from ec_jax.runtime.streams import create_rng

Examples = tuple[np.ndarray, np.ndarray]
"""Inputs and labels."""

_BATCH_SIZE = 128
_SAMPLE_SIZE = 1024
_MAX_CG_ITERATIONS = 60


def _iterate_batches(inputs: np.ndarray, labels: np.ndarray) -> Iterator[Examples]:
    return ((inputs[i : i + _BATCH_SIZE], labels[i : i + _BATCH_SIZE]) for i in range(0, len(labels), _BATCH_SIZE))


def compute_influence(
    compute_logits: Callable[[PyTree, Array], Array],
    params: PyTree,
    *,
    training: Examples,
    held_out: Examples,
    queries: Examples,
    damping: float,
    tolerance: float = 1e-2,
) -> tuple[np.ndarray, float]:
    """Returns the scores of `queries` (positive is harmful), and the relative residual of conjugate gradients."""
    flat_params, unravel = ravel_pytree(params)

    def compute_losses(theta: Array, inputs: Array, labels: Array) -> Array:
        return cross_entropy(compute_logits(unravel(theta), inputs), labels)

    @jax.jit
    def multiply_gauss_newton(theta: Array, vector: Array, inputs: Array) -> Array:
        logits, jvp = jax.linearize(lambda theta: compute_logits(unravel(theta), inputs), theta)
        probs = jax.nn.softmax(logits)
        tangent = jvp(vector)
        return jax.linear_transpose(jvp, theta)(probs * (tangent - (probs * tangent).sum(1, keepdims=True)))[0]

    def multiply_damped_hessian(vector: np.ndarray) -> np.ndarray:
        batches = _iterate_batches(*training)
        total = sum(multiply_gauss_newton(flat_params, vector.astype(np.float32), inputs) for inputs, _ in batches)
        return np.asarray(total, float) / len(training[1]) + damping * vector

    @jax.jit
    def differentiate_losses(theta: Array, vector: Array, inputs: Array, labels: Array) -> Array:
        # One forward-mode pass gives every example's directional derivative along `vector`.
        return jax.jvp(lambda theta: compute_losses(theta, inputs, labels), (theta,), (vector,))[1]

    compute_gradient = jax.jit(jax.grad(lambda *arguments: compute_losses(*arguments).sum()))
    total_gradient = sum(compute_gradient(flat_params, *batch) for batch in _iterate_batches(*held_out))
    gradient = np.asarray(total_gradient, float) / len(held_out[1])
    hessian = linalg.LinearOperator((flat_params.size, flat_params.size), multiply_damped_hessian, dtype=float)
    solution, _ = linalg.cg(hessian, gradient, rtol=tolerance, maxiter=_MAX_CG_ITERATIONS)
    direction = solution.astype(np.float32)
    scores = [-differentiate_losses(flat_params, direction, *batch) for batch in _iterate_batches(*queries)]
    return np.concatenate(scores), float(np.linalg.norm(hessian @ solution - gradient) / np.linalg.norm(gradient))


def plot_influence(runner: StudyRunner, figure: Figure) -> dict[str, Any]:
    """Compares the influence of MEEs, of the last-learned wrong labels and of the first-learned correct labels."""
    task = runner.task
    rng = create_rng(runner.seed, "study")
    weights = runner.steps.load_weights(runner.baseline.weights[runner.num_epochs])

    def compute_logits(params: PyTree, inputs: Array) -> Array:
        inputs = task.preprocessing.normalise_inputs(inputs)
        return runner.steps.recipe.predict(weights | {"params": params}, inputs).logits

    def sample_examples(rows: np.ndarray, labels: np.ndarray = task.train.labels) -> Examples:
        rows = rng.permutation(rows)[:_SAMPLE_SIZE]
        return task.train.inputs[rows], labels[rows]

    groups = {
        "MEEs": sample_examples(runner.quintiles[0]),
        "wrong, learned last": sample_examples(runner.quintiles[-1]),
        "right, learned first": sample_examples(runner.sort_by_learning_time(runner.clean)[: len(runner.quintiles[0])]),
    }
    images, labels = map(np.concatenate, zip(*groups.values(), strict=True))
    training = sample_examples(np.flatnonzero(runner.mislabelled | runner.clean))
    held_out = sample_examples(np.flatnonzero(task.validation & (runner.true_labels >= 0)), runner.true_labels)
    scores, residual = compute_influence(
        compute_logits, weights["params"], training=training, held_out=held_out, queries=(images, labels), damping=0.1
    )
    offsets = np.cumsum([len(labels) for _, labels in groups.values()])
    group_scores = dict(zip(groups, np.split(scores, offsets[:-1]), strict=True))
    axes = figure.subplots()
    axes.boxplot(list(group_scores.values()), tick_labels=list(groups), showfliers=False, showmeans=True)
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set(title="Influence on the loss of clean held-out examples; above 0 is harmful")
    statistics = {name: {"mean": float(x.mean()), "median": float(np.median(x))} for name, x in group_scores.items()}
    return statistics | {"residual": residual}
