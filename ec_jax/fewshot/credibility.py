"""Instance Credibility Inference (Wang et al. 2020, 2021): self-training on the most credible pseudo-labels first.

An episode usually has far fewer examples than feature dimensions, so the computation uses the examples' Gram matrix.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ec_jax.fewshot import embedding
from ec_jax.selection import path, solver
from ec_jax.selection.arrays import convert_array_arguments, use_highest_precision, validate_inputs

MAX_EPISODE_SIZE = 4096
_C = 10.0
_GRID = solver.Grid(num_lambdas=20, smallest=0.01, tolerance=0.03, max_iterations=30)
"""A coarse grid is enough: only the ranking of the examples matters, and their scores are interpolated."""


class _IciOptions(NamedTuple):
    num_classes: int
    variant: str | None
    reduction: str
    dimensions: int
    step: int


def _fit_classifier(basis: Array, targets: Array, train_mask: Array, start: Array) -> Array:
    """Fits logistic regression, minimising C Σ CE + ½‖w‖² over the examples in `train_mask`.

    Examples are the columns of `basis` and `targets`. The last row of `basis` is all ones, for the intercept.
    """
    # The rows of `basis` are orthogonal, so the step size of each weight is the inverse of its curvature bound.
    penalised = (jnp.arange(len(basis)) < len(basis) - 1)[None]
    step_sizes = 1 / (_C / 2 * jnp.square(basis).sum(1)[None] + penalised)

    def take_step(weights: Array) -> Array:
        residual = (targets - jax.nn.softmax(weights @ basis, axis=0)) * train_mask[None]
        return weights + step_sizes * (_C * residual @ basis.T - weights * penalised)

    return solver.run_fista(take_step, start, jnp.float32(2e-4), 300)[0]


def _rank_pseudo_labels(options: _IciOptions, coordinates: Array, labels: Array, candidates: Array) -> Array:
    """Counts, for each example, the `candidates` with the same label that precede it by entry value, then index."""
    targets = jax.nn.one_hot(labels, options.num_classes, dtype=coordinates.dtype)
    if options.variant == "linear":
        problem = path.build_linear_problem(coordinates, targets)
    else:
        problem = path.build_logistic_problem(coordinates, targets, 0.5)
    entry = solver.solve_path(problem, candidates, _GRID).entry
    rows = jnp.arange(len(labels))
    precedes = (entry[None] < entry[:, None]) | ((entry[None] == entry[:, None]) & (rows[None] < rows[:, None]))
    return (precedes & candidates[None] & (labels[None] == labels[:, None])).sum(1)


def _run_episode(options: _IciOptions, support: Array, labels: Array, queries: Array, unlabeled: Array | None) -> Array:
    points = embedding.normalise_rows(jnp.concatenate([support, queries if unlabeled is None else unlabeled]))
    size = len(points)
    gram = points @ points.T
    # Logistic regression's weights lie in the points' span, so it can be solved in their principal axes.
    values, vectors = jnp.linalg.eigh(embedding.centre_gram_matrix(gram))
    singular_values = jnp.sqrt(jnp.where(values > 1e-6 * jnp.maximum(values[-1], 1), values, 0))
    basis = jnp.concatenate([(vectors * singular_values[None]).T, jnp.ones((1, size), gram.dtype)])
    is_support = jnp.arange(size) < len(support)
    labels = jnp.pad(labels, (0, size - len(support)))
    one_hot = functools.partial(jax.nn.one_hot, num_classes=options.num_classes, dtype=gram.dtype)
    zeros = jnp.zeros((options.num_classes, size + 1), gram.dtype)
    weights = _fit_classifier(basis, one_hot(labels).T, is_support, zeros)
    if options.variant is not None:
        coordinates = embedding.reduce_dimensions(gram, options.reduction, options.dimensions)

        def expand_training_set(state: tuple[Array, Array]) -> tuple[Array, Array]:
            weights, train_mask = state
            pseudo_labels = jnp.where(is_support, labels, (weights @ basis).argmax(0))
            train_mask |= _rank_pseudo_labels(options, coordinates, pseudo_labels, ~train_mask) < options.step
            return _fit_classifier(basis, one_hot(pseudo_labels).T, train_mask, weights), train_mask

        weights, _ = lax.while_loop(lambda state: ~state[1].all(), expand_training_set, (weights, is_support))
    mean = points.mean(0, keepdims=True)
    scaled_vectors = vectors * jnp.where(singular_values > 0, 1 / singular_values, 0)[None]
    projected = (embedding.normalise_rows(queries) - mean) @ (points - mean).T @ scaled_vectors
    return (projected @ weights[:, :-1].T + weights[None, :, -1]).argmax(1)


@functools.partial(jax.jit, static_argnums=0)
@use_highest_precision
def _run_episodes(options: _IciOptions, *arrays: Array | None) -> Array:
    map_episodes = functools.partial(lax.map, lambda episode: _run_episode(options, *episode))
    # Under vmap, every loop runs until the slowest episode is done. An accelerator does that extra work in parallel,
    # but a CPU cannot, so there the episodes run sequentially.
    return lax.platform_dependent(arrays, cpu=map_episodes, default=functools.partial(map_episodes, batch_size=512))


def _validate_unlabeled(name: str, features: Array, support: Array) -> Array:
    shape = jnp.shape(features)
    if support.ndim > 3 or shape[:-2] + shape[-1:] != support.shape[:-2] + support.shape[-1:] or len(shape) < 2:
        raise ValueError(f"Expected [n, d] or [episodes, n, d], got support {support.shape} and {name} {shape}.")
    return validate_inputs(features, jnp.zeros(shape[:-1], int), 2)[0]


def _classify_queries(
    options: _IciOptions, support: Array, labels: Array, queries: Array, unlabeled: Array | None
) -> Array:
    support, labels = validate_inputs(support, labels, options.num_classes)
    queries = _validate_unlabeled("queries", queries, support)
    unlabeled = None if unlabeled is None else _validate_unlabeled("unlabeled", unlabeled, support)
    size = support.shape[-2] + (queries if unlabeled is None else unlabeled).shape[-2]
    if size > MAX_EPISODE_SIZE:
        raise ValueError(f"An episode must have <= {MAX_EPISODE_SIZE:,} support and unlabelled examples, got {size:,}.")
    if support.ndim == 3:
        return _run_episodes(options, support, labels, queries, unlabeled)
    return _run_episodes(options, *jax.tree.map(lambda x: x[None], (support, labels, queries, unlabeled)))[0]


@convert_array_arguments
def ici(
    support: Array,
    support_labels: Array,
    queries: Array,
    num_classes: int,
    *,
    unlabeled: Array | None = None,
    variant: str = "linear",
    reduction: str = "lle",
    dimensions: int = 5,
    step: int = 5,
) -> Array:
    """Classifies the queries of a few-shot episode by Instance Credibility Inference (ICI).

    Logistic regression (C = 10) is fitted to the L2-normalised support set, and pseudo-labels the unlabelled examples.
    A regularisation path, as in `selection.spr_path`, ranks the pseudo-labels. The `step` most credible of each class
    join the training set, and the classifier is refitted. This repeats until every unlabelled example has joined.

    To classify a batch of episodes, give every array a leading episode axis. An episode may hold up to 4,096 support
    and unlabelled examples. All arguments but the arrays are static.

    Args:
        support: `float[n, d]`, the features of the labelled examples.
        support_labels: `int[n]`, their labels.
        queries: `float[m, d]`, the features of the examples to classify.
        num_classes: the number of classes in an episode (its "ways").
        unlabeled: `float[u, d]`, the examples to pseudo-label in the semi-supervised setting. By default the queries
            are used, which is the transductive setting.
        variant: the model of the path: `linear` regression (the paper's ICIR) or `logistic` regression (ICIC).
        reduction: how to reduce the features for the path: `lle` (locally linear embedding, 5 neighbours) or `pca`.
        dimensions: the number of dimensions after that reduction.
        step: the number of examples per class that join the training set in each iteration.

    Returns:
        `int[m]`, the predicted class of each query.

    Examples:
        >>> import numpy as np
        >>> queries = np.array([[1.0, 0.2], [0.1, 1.0], [0.9, 0.0], [0.2, 0.8]])
        >>> ici(np.eye(2), np.array([0, 1]), queries, 2).tolist()
        [0, 1, 0, 1]

    References:
        Wang et al., Instance Credibility Inference for Few-Shot Learning, CVPR 2020.
        https://arxiv.org/abs/2003.11853

        Wang et al., How to Trust Unlabeled Data? Instance Credibility Inference for Few-Shot Learning, TPAMI 2021.
        https://arxiv.org/abs/2007.08461
    """
    for name, value, choices in ("variant", variant, ("linear", "logistic")), ("reduction", reduction, ("lle", "pca")):
        if value not in choices:
            raise ValueError(f"{name} must be one of {choices}, got {value!r}.")
    if min(dimensions, step) < 1:
        raise ValueError(f"dimensions and step must be >= 1, got dimensions={dimensions} and step={step}.")
    options = _IciOptions(num_classes, variant, reduction, dimensions, step)
    return _classify_queries(options, support, support_labels, queries, unlabeled)


@convert_array_arguments
def support_only(support: Array, support_labels: Array, queries: Array, num_classes: int) -> Array:
    """Classifies the queries by logistic regression (C = 10) on the L2-normalised support set alone.

    This is the classifier that `ici` starts from, and so its baseline. Every array may have a leading episode axis.

    Args:
        support: `float[n, d]`, the features of the labelled examples.
        support_labels: `int[n]`, their labels.
        queries: `float[m, d]`, the features of the examples to classify.
        num_classes: the number of classes in an episode. Static.

    Returns:
        `int[m]`, the predicted class of each query.

    Examples:
        >>> import numpy as np
        >>> queries = np.array([[1.0, 0.2], [0.1, 1.0], [0.9, 0.0], [0.2, 0.8]])
        >>> support_only(np.eye(2), np.array([0, 1]), queries, 2).tolist()
        [0, 1, 0, 1]
    """
    return _classify_queries(_IciOptions(num_classes, None, "", 0, 0), support, support_labels, queries, None)
