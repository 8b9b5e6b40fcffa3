"""Knockoffs-SPR, which selects examples at a requested false-selection rate (Wang et al. 2023).

The false-selection rate is the fraction of wrong labels among the selected examples. `cross_fit.py` has the linear
model that scores the examples, and `label_odds.py` the noise model of the default rule.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ec_jax.selection import cross_fit, label_odds, pieces
from ec_jax.selection.arrays import convert_array_arguments, jit_with_auto_axes, validate_inputs
from ec_jax.selection.ranking import smallest
from ec_jax.selection.sparsity import resolve_mask, select_lowest_entries

_MIN_Z_SCORE = 5
_MIN_SCATTER_RATIO = 1.2
"""The between-class scatter must exceed its null expectation by this factor, and by `_MIN_Z_SCORE` deviations."""
_MAX_ERROR_PROBABILITY = 0.99
"""A label that is wrong with this probability is never selected, whatever q allows."""


class KnockoffSelection(NamedTuple):
    """The result of `knockoffs_spr`, which defines the symbols.

    Attributes:
        keep: `bool[n]`, the selected examples: those in `passed`, plus the best-scoring example of each class in
            which none passed. If no example passed at all, none is selected.
        passed: `bool[n]`, the examples that met their threshold. The false-selection rate is controlled for these.
            If there are none, correct and wrong labels are indistinguishable at this q.
        statistic: `float[n]`, which is negative where a label seems correct. With confident knockoffs it is the log
            of the odds that the label is wrong, and with random ones W.
        thresholds: `float[c]`, each class's threshold T. If none meets q it is -∞, or with random knockoffs 0.
        first_stage: `bool[n]`, the half of each class that SPR selected for fitting the linear models.
        converged: `bool[]`, whether SPR's solver met its tolerance on every piece.
    """

    keep: Array
    passed: Array
    statistic: Array
    thresholds: Array
    first_stage: Array
    converged: Array


def compute_knockoff_thresholds(statistic: Array, groups: Array, num_groups: int, level: ArrayLike) -> Array:
    """Returns, for each group, the largest t with (1 + #{0 < W ≤ t}) / max(#{-t ≤ W < 0}, 1) ≤ `level`, or 0."""
    groups, t, statistic = lax.sort((groups, jnp.abs(statistic), statistic), num_keys=2)

    def accumulate_counts(mask: Array) -> Array:
        totals = jax.ops.segment_sum(mask.astype(jnp.int32), groups, num_groups)
        return jnp.cumsum(mask) - (jnp.cumsum(totals) - totals)[groups]

    last_of_tie = jnp.append((t[1:] != t[:-1]) | (groups[1:] != groups[:-1]), True)
    feasible = 1 + accumulate_counts(statistic > 0) <= level * jnp.maximum(accumulate_counts(statistic < 0), 1)
    return jnp.maximum(jax.ops.segment_max(jnp.where(feasible & last_of_tie, t, 0), groups, num_groups), 0)


def compute_odds_threshold(log_odds: Array, among: Array, q: ArrayLike) -> Array:
    """Returns the largest T such that at most the fraction `q` of the labels with `log_odds` ≤ T is wrong, or -∞.

    The number of wrong labels is bounded by V + √V + 1, where V is its expectation and √V its standard deviation.
    """
    log_odds = jnp.sort(jnp.where(among, log_odds, jnp.inf))
    error_probs = jax.nn.sigmoid(log_odds)
    expected = jnp.cumsum(error_probs)
    feasible = expected + jnp.sqrt(expected) + 1 <= q * jnp.arange(1, len(log_odds) + 1)
    last_of_tie = jnp.append(log_odds[1:] != log_odds[:-1], True)
    return log_odds.max(where=feasible & last_of_tie & (error_probs < _MAX_ERROR_PROBABILITY), initial=-jnp.inf)


def _compute_class_thresholds(statistic: Array, labels: Array, among: Array, num_classes: int, q: Array) -> Array:
    level = q * max(num_classes - 2, 1) / (2 * max(num_classes, 3))
    sizes = jax.ops.segment_sum(among.astype(jnp.int32), labels, num_classes)
    # No threshold exists unless at least 1 / level examples pass. A class with fewer than 4 / level examples uses the
    # threshold of all classes pooled.
    pooled = compute_knockoff_thresholds(statistic, jnp.zeros_like(labels), 1, level)
    return jnp.where(sizes * level >= 4, compute_knockoff_thresholds(statistic, labels, num_classes, level), pooled)


def _test_class_separation(components: pieces.PrincipalComponents, folds: cross_fit.Folds, num_classes: int) -> Array:
    """Returns whether the null hypothesis that labels and features are independent is rejected.

    Accuracy is no valid statistic, because the refitted model comes to agree even with random labels. So the test uses
    the between-class scatter, which under the null hypothesis is a weighted sum of χ² variables.
    """

    def accumulate_sums(totals: tuple[Array, Array], block: cross_fit.Folds) -> tuple[tuple[Array, Array], None]:
        x = jnp.where(block.valid[:, None], components.gather_rows(block.rows), 0)
        return (totals[0].at[block.labels].add(x), totals[1] + jnp.square(x).sum(0)), None

    blocks = jax.tree.map(lambda array: array.reshape(-1, array.shape[2]), folds)
    zeros = jnp.zeros_like(components.mean)
    class_sums, squares = lax.scan(accumulate_sums, (jnp.tile(zeros, (num_classes, 1)), zeros), blocks)[0]
    sizes = jnp.zeros(num_classes, jnp.float32).at[folds.labels].add(folds.valid.astype(jnp.float32))
    mean, mean_square = (total / jnp.maximum(sizes.sum(), 1) for total in (class_sums.sum(0), squares))
    variances = jnp.maximum(mean_square - jnp.square(mean), 0)
    scatter = (jnp.square(class_sums - jnp.outer(sizes, mean)) / jnp.maximum(sizes, 1)[:, None]).sum(0)
    weights = 1 / (variances + variances.mean() + 1e-6)
    degrees_of_freedom = jnp.count_nonzero(sizes) - 1
    null_mean = degrees_of_freedom * weights @ variances
    null_std = jnp.sqrt(2 * degrees_of_freedom) * jnp.linalg.norm(weights * variances)
    return weights @ scatter > jnp.maximum(null_mean + _MIN_Z_SCORE * null_std, _MIN_SCATTER_RATIO * null_mean) + 1e-3


def _score_examples(
    features: Array, labels: Array, among: Array, key: Array, num_classes: int, knockoff: str
) -> tuple[Array, ...]:
    """Returns the statistic, Z, the result of `_test_class_separation`, and SPR's selection and convergence flag."""
    fold_key, piece_key, knockoff_key = jax.random.split(key, 3)
    components = pieces.compute_principal_components(features, among)
    spr_entry, converged = pieces.compute_entry_values(components, labels, num_classes, among, piece_key)
    first_stage = select_lowest_entries(spr_entry, labels, num_classes, 0.5, among)

    design = cross_fit.DesignMatrix.from_components(components, among, num_classes)
    folds = cross_fit.assign_folds(features, labels, among, num_classes, fold_key)
    models, top_outputs = cross_fit.fit_with_refits(design, folds, first_stage, num_classes)
    noise = label_odds.fit_label_odds_model(design, folds, models, top_outputs) if knockoff == "confident" else None
    knockoff_labels = (labels + jax.random.randint(knockoff_key, labels.shape, 1, num_classes)) % num_classes

    def score_block(outputs: Array, block: cross_fit.Folds) -> tuple[Array, Array]:
        rows = jnp.arange(len(outputs))
        label_output = outputs[rows, block.labels]
        # With β fixed, the path has a closed form: Z = ‖y - xβ‖.
        entry = jnp.sqrt(jnp.maximum(1 - 2 * label_output + jnp.square(outputs).sum(1), 1e-12))
        if noise is not None:
            return noise.compute_log_odds(outputs, block.labels), entry
        # Z < Z̃ exactly when the label's output exceeds the knockoff's. A tie gives W > 0.
        return jnp.where(label_output > outputs[rows, knockoff_labels[block.rows]], -entry, entry), entry

    statistic, entry = (folds.scatter_values(x, len(labels)) for x in models.map_blocks(score_block, design, folds))
    return statistic, entry, _test_class_separation(components, folds, num_classes), first_stage, converged


@jit_with_auto_axes(num_static=2)
def select_and_score(
    num_classes: int, knockoff: str, x: Array, labels: Array, among: Array, key: Array, q: Array
) -> tuple[KnockoffSelection, Array]:
    """Runs `knockoffs_spr` on the features `x` without validation, and also returns Z."""
    statistic, entry, separated, first_stage, converged = _score_examples(x, labels, among, key, num_classes, knockoff)
    if knockoff == "random":
        thresholds = jnp.where(separated, _compute_class_thresholds(statistic, labels, among, num_classes, q), 0)
        passed = (statistic < 0) & (entry <= thresholds[labels])
        sort_keys = [statistic > 0, entry]
    else:
        threshold = jnp.where(separated, compute_odds_threshold(statistic, among, q), -jnp.inf)
        thresholds = jnp.full(num_classes, threshold)
        passed = among & (statistic <= threshold)
        sort_keys = [statistic]
    empty_classes = (jax.ops.segment_sum(passed.astype(jnp.int32), labels, num_classes) == 0) & passed.any()
    keep = passed | smallest(sort_keys, empty_classes, among=among, groups=labels)
    return KnockoffSelection(keep, passed, statistic, thresholds, first_stage, converged), entry


@convert_array_arguments
def knockoffs_spr(
    features: ArrayLike,
    labels: ArrayLike,
    num_classes: int,
    *,
    key: Array,
    q: ArrayLike = 0.05,
    knockoff: str = "confident",
    among: Array | None = None,
) -> KnockoffSelection:
    """Selects examples by Knockoffs-SPR, aiming for a fraction of at most `q` wrong labels among them.

    Each example is scored by a linear model, fitted to the most reliable labels outside its fold. Its label is then
    compared with knockoffs: other labels, which serve as controls. There are two rules.

    - `confident`: the other classes are weighted by the model's confidence in them, and by how often they are given
      this label by mistake. That yields the probability that the label is wrong. Examples are kept in increasing
      order of it, while their mean probability is at most q.
    - `random` is the paper's rule. Z is the distance from the model's output to the one-hot label, Z̃ the distance to a
      random other label, and W = Z sign(Z - Z̃). Each class keeps its examples with -T ≤ W < 0, for the largest T with
      (1 + #{0 < W ≤ T}) / #{-T ≤ W < 0} ≤ q (c - 2) / 2c. With two classes, the factor for three is used.

    Unlike the authors' code, this never increases q: if no threshold meets it, or the features and labels are not
    significantly dependent, nothing is kept. Real label noise can violate either rule's assumptions, which
    `docs/sparsity.md` states.

    Args:
        features: `float[n, d]`, such as the activations of a network's penultimate layer.
        labels: `int[n]`, the given labels.
        num_classes: c, at least 2. Static.
        key: a PRNG key, which draws the folds, SPR's pieces and any random knockoffs.
        q: the false-selection rate to allow; above 0 and at most 1.
        knockoff: the rule, `confident` or `random`. Static.
        among: `bool[n]`, the examples to fit on and choose from; by default all.

    Returns:
        A `KnockoffSelection`, whose `keep` is the mask of selected examples.

    Examples:
        >>> import numpy as np
        >>> labels = np.arange(400) % 4
        >>> features = np.eye(4)[labels] + 0.1 * np.random.default_rng(0).standard_normal((400, 4))
        >>> labels[:3] = 3  # Three wrong labels.
        >>> result = knockoffs_spr(features, labels, 4, key=jax.random.key(0))
        >>> result.keep.tolist()[:5], np.flatnonzero(np.array(result.statistic) > 0).tolist()
        ([False, False, False, True, True], [0, 1, 2])

    References:
        Wang et al., Knockoffs-SPR: Clean Sample Selection in Learning with Noisy Labels, TPAMI 2023.
        https://arxiv.org/abs/2301.00545
    """
    if isinstance(q, int | float) and not 0 < q <= 1:
        raise ValueError(f"q must be > 0 and <= 1, got {q}.")
    if knockoff not in ("confident", "random"):
        raise ValueError(f"knockoff must be 'confident' or 'random', got {knockoff!r}.")
    features, labels = validate_inputs(features, labels, num_classes)
    return select_and_score(num_classes, knockoff, features, labels, resolve_mask(among, labels), key, q)[0]
