"""Assigns cross-validation folds that keep copies together, so that a copy of a wrong label is no evidence for it."""

import itertools
from typing import NamedTuple

import numpy as np

from ec_jax.detection.parameters import PARAMS
from ec_jax.detection.scaling import find_nonbinary_columns, scale_features, split_slice

_SKETCH_WIDTH = 32
_WINDOW = 256


def _estimate_independent_distance(sketch: np.ndarray) -> float:
    """Returns the squared distance within which independent rows seldom fall.

    In D dimensions the number of neighbours grows as the distance to the power D. That growth is measured on the 8th
    to 64th neighbours of a few rows, which are beyond most copies, and extrapolated to `false_copy_rate` neighbours.
    """
    stride = 1 + len(sketch) // 16_384
    sketch = np.ascontiguousarray(sketch[::stride])
    ranks = np.arange(PARAMS.small_group_size, min(len(sketch), 65), PARAMS.small_group_size)
    if len(ranks) < 2:
        return np.inf if sketch.shape[1] == _SKETCH_WIDTH else 0.0
    probes = np.s_[:: 1 + len(sketch) // 64]
    norms = np.square(sketch).sum(1)
    distances = [np.partition(norms - sketch @ (2 * row), ranks[-1])[: ranks[-1] + 1].copy() for row in sketch[probes]]
    logs = np.log((np.sort(distances)[:, ranks] + norms[probes, None]).clip(1e-12))
    exponent = np.median(np.diff(logs) / np.diff(np.log(ranks)))
    return float(np.exp(np.quantile(logs[:, -1], 0.1)) * (PARAMS.false_copy_rate / ranks[-1] / stride) ** exponent)


def _group_near_copies(sketch: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Groups near-copies that have the same label, and returns the row `[n]` that represents each row's group.

    Copies are adjacent once a class is sorted along any direction, so only rows close in that order are compared.
    """
    order = np.lexsort((sketch[:, 0], labels))
    limit = _estimate_independent_distance(sketch)
    sketch = sketch[order]
    _, starts, labels, sizes = np.unique(labels[order], return_index=True, return_inverse=True, return_counts=True)
    centred = sketch - (np.add.reduceat(sketch, starts) / sizes[:, None]).astype(np.float32)[labels]
    norms = np.square(centred).sum(1)
    limit = min(limit, 2 * float(np.median(norms)) * PARAMS.max_copy_distance**2)
    # With these extra columns, one product gives half of the limit minus the squared distance.
    left = np.c_[centred, -norms / 2, np.ones_like(norms)]
    right = np.c_[centred, np.ones_like(norms), (limit - norms) / 2].T.copy()
    roots = np.arange(len(labels))
    for rows in split_slice(slice(0, len(labels)), _WINDOW):
        window = slice(max(0, rows.start - _WINDOW), rows.stop)
        is_near = left[rows] @ right[:, window] >= 0
        if labels[window.start] != labels[rows.stop - 1]:
            is_near &= labels[rows, None] == labels[window]
        np.fill_diagonal(is_near[:, rows.start - window.start :], True)
        roots[rows] = window.start + is_near.argmax(1)
    while (roots != roots[roots]).any():
        roots = roots[roots]
    is_cluster = np.bincount(roots)[roots] > (sizes[labels] * PARAMS.max_group_fraction).clip(PARAMS.small_group_size)
    return order[np.where(is_cluster, np.arange(len(labels)), roots)][np.argsort(order)]


def group_copies(features: np.ndarray, labels: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Returns the row `[n]` that represents each row's group of copies, given scaled `features`.

    Equal rows form a group whatever their labels, or the majority of a group would be scored by its minority. Rows of
    categories are often equal by coincidence, and then they are independent evidence. A large group counts as a
    coincidence if large groups have mixed labels, if it is much of a class, or if no column has over two values.
    """
    size, width = features.shape
    projection = rng.standard_normal((width, _SKETCH_WIDTH)).astype(np.float32)
    sketch = features @ projection if width > _SKETCH_WIDTH else features
    keys = np.einsum("nd,d->n", sketch, rng.standard_normal(sketch.shape[1]))
    _, firsts, groups, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    independent = counts[groups] > PARAMS.small_group_size
    if independent.any():
        has_mixed_labels = np.mean((labels != labels[firsts[groups]])[independent]) > PARAMS.false_copy_rate
        if not has_mixed_labels and find_nonbinary_columns(features[firsts[:1024]]).any():
            independent &= counts[groups] > np.bincount(labels + 1)[labels + 1] * PARAMS.max_group_fraction
    return np.where(independent, np.arange(size), firsts[_group_near_copies(sketch[firsts], labels[firsts])][groups])


class FoldedDataset(NamedTuple):
    """The examples, sorted by fold."""

    order: np.ndarray  # int[n]: each example's row in the caller's arrays.
    features: np.ndarray  # float32[n, width], centred and scaled to a mean squared norm of about 1.
    labels: np.ndarray  # int[n], with 0 for an unlabelled example.
    folds: list[slice]
    weights: np.ndarray  # float32[n]. They sum to 1 over a group of copies, and are 0 for unlabelled examples.

    def get_training_rows(self, fold: slice, limit: int) -> np.ndarray:
        """Returns up to `limit` evenly spaced rows that are labelled and outside `fold`."""
        rows = np.flatnonzero(self.weights)
        rows = rows[(rows < fold.start) | (rows >= fold.stop)]
        return rows[:: max(1, -(-len(rows) // limit))]


def assign_folds(features: np.ndarray, labels: np.ndarray, rng: np.random.RandomState) -> FoldedDataset:
    """Returns stratified folds, in random order within each. A label of -1 marks an unlabelled example."""
    scaled = scale_features(features, rng)
    groups = group_copies(scaled, labels, rng)
    shuffled = rng.permutation(len(labels))
    roots = shuffled[groups[shuffled] == shuffled]
    fold_ids = np.empty(len(labels), np.int8)
    fold_ids[roots[np.argsort(labels[roots], kind="stable")]] = np.arange(len(roots)) % PARAMS.num_folds
    order = shuffled[np.argsort(fold_ids[groups[shuffled]], kind="stable")]
    for columns in split_slice(slice(0, scaled.shape[1]), 64):  # A few columns at a time, to save memory.
        scaled[:, columns] = scaled[order, columns]
    ends = np.cumsum(np.bincount(fold_ids[groups], minlength=PARAMS.num_folds)).tolist()
    folds = list(itertools.starmap(slice, itertools.pairwise([0, *ends])))
    weights = (labels >= 0) / np.bincount(groups, labels >= 0).clip(1)[groups]
    return FoldedDataset(order, scaled, labels[order].clip(0), folds, weights[order].astype(np.float32))
