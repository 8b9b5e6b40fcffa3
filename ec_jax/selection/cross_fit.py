"""The cross-fitted ridge classifier of Knockoffs-SPR: each example is scored by a model fitted to the other folds.

The `[n, classes]` outputs are never materialised. Each pass computes them one block of rows at a time, and reduces
them to a few values per example.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from ec_jax.selection.arrays import plan_blocks
from ec_jax.selection.pieces import PrincipalComponents

_NUM_FOLDS = 10
_NUM_QUADRATIC_COMPONENTS = 17
"""The number of leading components whose pairwise products are added, if `num_classes` does not exceed it."""
_CPU_BLOCK_SIZE = 1024
_NUM_REFITS = 2
_MARGIN_TOLERANCE = 0.2
"""A refit also trains on labels whose output is within this fraction of the mean margin from the largest output.

If it trained only on examples that are already classified correctly, the decision boundaries could not move.
"""


class DesignMatrix(NamedTuple):
    """The regressors: the principal components, and the pairwise products of the leading ones.

    The products make the decision boundaries quadratic. That matters under heavy noise, where the reliable labels lie
    far from the boundaries. With many classes they reduce accuracy, so they are omitted.
    """

    components: PrincipalComponents
    scales: Array
    """One factor per leading component, which gives the products about the same total variance as the components."""

    @classmethod
    def from_components(cls, components: PrincipalComponents, among: Array, num_classes: int) -> Self:
        count = _NUM_QUADRATIC_COMPONENTS if num_classes <= _NUM_QUADRATIC_COMPONENTS else 0
        leading = components.scores[:, :count] - components.mean[None, :count]
        mean_square = jnp.square(leading).sum(1).sum(where=among) / jnp.maximum(among.sum(), 1)
        return cls(components, jnp.full(leading.shape[1], lax.rsqrt(jnp.maximum(mean_square, 1e-6))))

    def gather_rows(self, rows: Array) -> Array:
        x = self.components.gather_rows(rows)
        count = len(self.scales)
        leading = x[:, :count] * self.scales[None]
        shifts = range(count // 2 + 1 if count else 0)
        return jnp.concatenate([x, *(leading * jnp.roll(leading, shift, 1) for shift in shifts)], axis=1)


class Folds(NamedTuple):
    """Row indices, labels and a non-padding mask, each `[folds, blocks, rows]`. Folds and blocks are stratified."""

    rows: Array
    labels: Array
    valid: Array

    def scatter_values(self, values: Array, size: int) -> Array:
        """Reorders `values[folds, blocks, rows]` to a vector of `size` examples. Examples in no fold get 0."""
        return jnp.zeros(size, values.dtype).at[jnp.where(self.valid, self.rows, size)].set(values, mode="drop")


def assign_folds(features: Array, labels: Array, among: Array, num_classes: int, key: Array) -> Folds:
    """Assigns the examples in the mask `among` to random stratified folds, in blocks for the mesh of `features`."""
    size = len(labels)
    order = jnp.lexsort((jax.random.bits(key, (size,)), jnp.where(among, labels, num_classes)))
    num_blocks, block_size = plan_blocks(math.ceil(size / _NUM_FOLDS), _CPU_BLOCK_SIZE, features)
    positions = jnp.arange(block_size * num_blocks * _NUM_FOLDS).reshape(block_size, num_blocks, _NUM_FOLDS).T
    rows = order[positions]
    return Folds(rows, labels[rows], (positions < size) & among[rows])


class FoldModels(NamedTuple):
    """For each fold, a regression onto one-hot labels that was fitted to the other folds."""

    coefficients: Array
    """`[folds, width, classes]`."""
    intercepts: Array

    def map_blocks(self, function: Callable[[Array, Folds], Any], design: DesignMatrix, folds: Folds) -> Any:
        """Calls `function(outputs[rows, classes], block)` on every block, and stacks the results."""

        def map_fold(fold: tuple[FoldModels, Folds]) -> Any:
            (beta, intercept), blocks = fold
            return lax.map(lambda b: function(design.gather_rows(b.rows) @ beta + intercept[None], b), blocks)

        return lax.map(map_fold, (self, folds))


class TopOutputs(NamedTuple):
    """For each example: the predicted class, the output for its label, and the two largest outputs."""

    predicted: Array
    label_output: Array
    first: Array
    second: Array


def _compute_top_outputs(outputs: Array, block: Folds) -> TopOutputs:
    rows = jnp.arange(len(outputs))
    predicted = outputs.argmax(1)
    second = outputs.at[rows, predicted].set(-jnp.inf).max(1)
    return TopOutputs(predicted, outputs[rows, block.labels], outputs[rows, predicted], second)


def fit_ridge_models(design: DesignMatrix, folds: Folds, train_mask: Array, num_classes: int) -> FoldModels:
    """For each fold, solves (Cov(x) + ridge) β = Cov(x, y) on the examples of `train_mask` in the other folds.

    Every class has the same total weight, because otherwise a rare class would never be predicted. The ridge penalty
    equals the weight of one average example.
    """
    class_sizes = jnp.zeros(num_classes, jnp.float32).at[folds.labels].add(train_mask.astype(jnp.float32))
    weights = train_mask / jnp.maximum(class_sizes, 1)[folds.labels]
    width = jax.eval_shape(design.gather_rows, folds.rows[0, 0]).shape[1]

    def accumulate_moments(moments: tuple[Array, ...], block: tuple[Array, ...]) -> tuple[tuple[Array, ...], None]:
        """Adds one block to the weighted sums of x xᵀ, y xᵀ and y."""
        xx, yx, y = moments
        rows, labels, weights = block
        x = design.gather_rows(rows)
        weighted = x * weights[:, None]
        return (xx + weighted.T @ x, yx.at[labels].add(weighted), y.at[labels].add(weights)), None

    zeros = tuple(jnp.zeros(shape, jnp.float32) for shape in ((width, width), (num_classes, width), num_classes))
    moments = lax.map(lambda fold: lax.scan(accumulate_moments, zeros, fold)[0], (folds.rows, folds.labels, weights))
    totals = [moment.sum(0) for moment in moments]
    ridge = jnp.eye(width, dtype=jnp.float32) * (1e-6 + 1 / jnp.maximum(class_sizes.sum(), 1))

    def solve_fold(held_out: tuple[Array, ...]) -> FoldModels:
        total_weight = jnp.maximum((totals[2] - held_out[2]).sum(), 1e-6)
        xx, yx, y_mean = ((total - part) / total_weight for total, part in zip(totals, held_out, strict=True))
        x_mean = yx.sum(0)
        beta = jnp.linalg.solve(xx + ridge - jnp.outer(x_mean, x_mean), yx.T - jnp.outer(x_mean, y_mean))
        return FoldModels(beta, y_mean - x_mean @ beta)

    return lax.map(solve_fold, moments)  # Sequential, because a batch can deadlock: see `compute_orthonormal_basis`.


def fit_with_refits(design: DesignMatrix, folds: Folds, keep: Array, num_classes: int) -> tuple[FoldModels, TopOutputs]:
    """Fits SPR's selection `keep`, which holds only easy examples, then refits on labels within `_MARGIN_TOLERANCE`.

    Returns the final models, and the top outputs of the penultimate ones.
    """

    def refit_models(models: FoldModels, _: None) -> tuple[FoldModels, TopOutputs]:
        top = models.map_blocks(_compute_top_outputs, design, folds)
        tolerance = _MARGIN_TOLERANCE * (top.first - top.second).mean(where=folds.valid)
        train_mask = folds.valid & (top.label_output >= top.first - tolerance)
        return fit_ridge_models(design, folds, train_mask, num_classes), top

    models = fit_ridge_models(design, folds, folds.valid & keep[folds.rows], num_classes)
    models, history = lax.scan(refit_models, models, length=_NUM_REFITS)
    return models, jax.tree.map(lambda values: values[-1], history)
