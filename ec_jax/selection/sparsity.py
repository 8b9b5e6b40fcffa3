"""Scalable penalised regression (SPR), which keeps the labels that a linear model fits best (Wang et al. 2022)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ec_jax.selection import pieces
from ec_jax.selection.arrays import convert_array_arguments, jit_with_auto_axes, validate_inputs
from ec_jax.selection.ranking import check_vectors, smallest


class SPRSelection(NamedTuple):
    """The result of `spr`.

    Attributes:
        keep: `bool[n]`, true for the selected examples.
        entry: `float[n]`, Z: the largest penalty at which the example needs a correction. A wrong label tends to
            have a high Z. It is 0 outside `among`.
        converged: `bool[]`, whether the solver met its tolerance on every piece.
    """

    keep: Array
    entry: Array
    converged: Array


def select_lowest_entries(entry: Array, groups: Array, num_groups: int, fraction: ArrayLike, among: Array) -> Array:
    """Selects the `fraction` of each group with the smallest score Z. The count is rounded, and is at least one."""
    sizes = jax.ops.segment_sum(among.astype(jnp.int32), groups, num_groups)
    return smallest([entry], jnp.maximum(jnp.round(fraction * sizes), 1), among=among, groups=groups)


@jit_with_auto_axes(num_static=1)
def _run_spr(num_classes: int, x: Array, labels: Array, among: Array, key: Array, fraction: Array) -> SPRSelection:
    components = pieces.compute_principal_components(x, among)
    entry, converged = pieces.compute_entry_values(components, labels, num_classes, among, key)
    return SPRSelection(select_lowest_entries(entry, labels, num_classes, fraction, among), entry, converged)


def resolve_mask(among: Array | None, labels: Array) -> Array:
    """Returns the mask `among` after checking its shape, or an all-true mask if it is None."""
    among = jnp.ones_like(labels, bool) if among is None else jnp.asarray(among, bool)
    check_vectors(labels=labels, among=among)
    return among


@convert_array_arguments
def spr(
    features: ArrayLike,
    labels: ArrayLike,
    num_classes: int,
    *,
    key: Array,
    keep_fraction: ArrayLike = 0.5,
    among: Array | None = None,
) -> SPRSelection:
    """Selects a fixed fraction of each class by scalable penalised regression (SPR).

    Examples are ranked by the score of `spr_path`, and the lowest scores are kept. To scale to large data sets, the
    classes are divided into groups of about ten dissimilar ones, and each group's examples into pieces of up to 375.
    Each piece is solved separately, on as many principal components as its group has classes. Unlike in the authors'
    code, every example is scored. Every class keeps at least one.

    Args:
        features: `float[n, d]`, such as the activations of a network's penultimate layer.
        labels: `int[n]`, the given labels.
        num_classes: c, at least 2. Static.
        key: a PRNG key, which assigns examples to pieces.
        keep_fraction: the fraction of each class to keep; above 0 and at most 1.
        among: `bool[n]`, the examples to fit on and choose from; by default all.

    Returns:
        An `SPRSelection`, whose `keep` is the mask of selected examples.

    Examples:
        >>> import numpy as np
        >>> labels = np.arange(400) % 4
        >>> features = np.eye(4)[labels] + 0.1 * np.random.default_rng(0).standard_normal((400, 4))
        >>> labels[:3] = 3  # Three wrong labels.
        >>> keep, entry, converged = spr(features, labels, 4, key=jax.random.key(0))
        >>> keep.tolist()[:3], sorted(np.array(entry).argsort()[-3:].tolist()), bool(converged)
        ([False, False, False], [0, 1, 2], True)

    References:
        Wang et al., Scalable Penalized Regression for Noise Detection in Learning with Noisy Labels, CVPR 2022.
        https://yikai-wang.github.io/spr/
    """
    if isinstance(keep_fraction, int | float) and not 0 < keep_fraction <= 1:
        raise ValueError(f"keep_fraction must be > 0 and <= 1, got {keep_fraction}.")
    features, labels = validate_inputs(features, labels, num_classes)
    return _run_spr(num_classes, features, labels, resolve_mask(among, labels), key, keep_fraction)
