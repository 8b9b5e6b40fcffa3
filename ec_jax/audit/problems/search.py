"""Searches a dataset for duplicates, leaks into other splits, outliers and blank images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ec_jax.audit import identity
from ec_jax.audit.loading import AuditDataset
from ec_jax.audit.problems import outliers
from ec_jax.audit.problems.neighbours import PointSet, build_neighbour_graph
from ec_jax.audit.problems.other_splits import OtherSplit
from ec_jax.data.labels import EncodedLabels

_MIN_EMBEDDING_WIDTH = 32
"""With fewer non-binary features, unrelated rows can be close, so only equal rows count as duplicates."""
_MAX_DISTANCE_RATIO = 0.35
"""Bounds a near-duplicate's distance relative to the tenth neighbour, and to the typical distance within a class."""


class DataProblems(NamedTuple):
    """The result of `find_data_problems`. The arrays have shape `[n]`."""

    duplicates: list[list[int]]
    """Groups of rows, each starting with its largest image or first row. Groups with conflicting labels come first."""
    conflict: np.ndarray
    """Whether a row's group of duplicates has more than one label."""
    leaks: dict[int, int]
    """Maps a row to the index of its duplicate in the concatenated other splits."""
    outlier: np.ndarray
    outlier_score: np.ndarray
    blank: np.ndarray
    centroid_distance: np.ndarray
    """The distance to the centroid of the row's class."""
    alternative_class: np.ndarray
    """The other class with the nearest centroid."""


def _standardize_features(features: np.ndarray, rows: np.ndarray) -> tuple[PointSet, bool]:
    """Returns `features[rows]` with standardized non-binary columns, and whether they look like an embedding."""
    stride = 1 + len(rows) // min(16_384, 2**23 // features.shape[1])
    sample = features[rows[::stride]].astype(float)
    non_binary = ~((sample == 0) | (sample == 1)).all(0)
    std = sample.std(0)
    is_embedding = bool(non_binary.sum() >= _MIN_EMBEDDING_WIDTH)
    # An embedding's columns have a common unit, and scaling up those with low variance would only add noise.
    min_scale = 3 * np.median(std[non_binary]) if is_embedding else 0
    scale = np.where(non_binary & (std > 1e-30), np.maximum(std, min_scale), 1)
    return PointSet(features, rows, sample.mean(0).astype(np.float32), scale.astype(np.float32)), is_embedding


def _find_components(pairs: np.ndarray, num_nodes: int) -> np.ndarray:
    """Returns each node's connected component in the undirected graph with the edges `pairs[2, m]`."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(pairs.shape[1], bool), pairs), (num_nodes, num_nodes))
    return csgraph.connected_components(graph, directed=False)[1]


def _group_duplicates(components: np.ndarray, codes: np.ndarray, areas: np.ndarray) -> tuple[list, np.ndarray]:
    """Returns the `duplicates` and `conflict` of `DataProblems`. `areas` holds each image's number of pixels."""
    rows = np.flatnonzero(np.bincount(components)[components] > 1)
    rows = rows[np.lexsort((-areas[rows], components[rows]))]
    component_labels = np.unique(np.stack([components[rows], codes[rows]])[:, codes[rows] >= 0], axis=1)
    conflict = np.bincount(component_labels[0], minlength=components.max() + 1)[components] > 1
    groups = [part.tolist() for part in np.split(rows, np.flatnonzero(np.diff(components[rows])) + 1) if len(part)]
    return sorted(groups, key=lambda group: (not conflict[group[0]], len(group))), conflict


def _find_leaks(components: np.ndarray, num_rows: int) -> dict[int, int]:
    """Returns `DataProblems.leaks`. The entries of `components` from `num_rows` on belong to the other splits."""
    other_index = np.full(components.max() + 1, -1)
    other_index[components[num_rows:]] = np.arange(len(components) - num_rows)
    rows = np.flatnonzero(other_index[components[:num_rows]] >= 0)
    return dict(zip(rows.tolist(), other_index[components[rows]].tolist(), strict=True))


def _find_first_occurrences(hashes: np.ndarray) -> np.ndarray:
    _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return first_indices[inverse]


def _compare_inputs(
    dataset: AuditDataset, hashes: np.ndarray, splits: Sequence[OtherSplit]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compares the examples of all splits, concatenated, by hash and by thumbnail.

    Returns each example's first exact duplicate, the mask of blank images, and the near-duplicate images as `[2, m]`.
    """
    hashes = np.concatenate([hashes, *(split.hashes for split in splits)])
    if dataset.images is None:
        return _find_first_occurrences(hashes), np.zeros(len(hashes), bool), np.empty((2, 0), int)
    from ec_jax.audit.problems import thumbnails

    collections = [dataset.images, *(split.images for split in splits)]
    pixels = np.concatenate([thumbnails.load_thumbnails(images) for images in collections if images])
    # File checksums alone collide among a million images.
    originals = _find_first_occurrences(hashes + identity.hash_array_rows(pixels.view(np.uint16)))
    contrasts = thumbnails.compute_contrasts(pixels)
    blank = thumbnails.find_blank_images(contrasts)
    rows = np.flatnonzero((originals == np.arange(len(originals))) & ~blank)
    return originals, blank, thumbnails.find_duplicate_pairs(pixels, contrasts, rows)


def find_data_problems(
    dataset: AuditDataset, features: np.ndarray, hashes: np.ndarray, labels: EncodedLabels, splits: Sequence[OtherSplit]
) -> DataProblems:
    """Finds the problems of `dataset`. Rows with equal `hashes` are exact duplicates, and are searched only once."""
    num_rows = len(features)
    originals, blank, image_pairs = _compare_inputs(dataset, hashes, splits)
    pairs = [np.stack([np.arange(len(originals)), originals]), image_pairs]
    blank = blank[:num_rows]
    row_originals = originals[:num_rows]
    rows = np.flatnonzero((row_originals == np.arange(num_rows)) & ~blank)

    scores = np.zeros(num_rows)
    distances = np.zeros(num_rows)
    alternatives = labels.codes.copy()
    is_embedding = False
    if len(rows) > 2:
        points, is_embedding = _standardize_features(features, rows)
        graph = build_neighbour_graph(points)
        centroids = outliers.compute_centroid_distances(points, labels.codes[rows], len(labels.classes))
        scores[rows] = outliers.compute_outlier_scores(graph, centroids)
        distances[rows] = centroids.to_given_class
        alternatives[rows] = centroids.alternative_class
        if is_embedding and dataset.images is None:
            first, second, pair_distances = graph.find_close_pairs(_MAX_DISTANCE_RATIO)
            # In a class of fewer than ten examples the tenth neighbour is distant, so its ratio alone is too lax.
            max_distance = _MAX_DISTANCE_RATIO * np.sqrt(2) * np.median(centroids.to_given_class)
            pairs.append(rows[np.stack([first, second])[:, pair_distances < max_distance]])
    scores, distances, alternatives = (values[row_originals] for values in (scores, distances, alternatives))

    components = _find_components(np.concatenate(pairs, axis=1), len(originals))
    images = dataset.images
    areas = np.zeros(num_rows, int) if images is None else images.metadata.sizes[images.indices].prod(1)
    duplicates, conflict = _group_duplicates(components[:num_rows], labels.codes, areas)
    outlier = outliers.select_outliers(scores, is_embedding=is_embedding) | blank
    leaks = _find_leaks(components, num_rows)
    return DataProblems(duplicates, conflict, leaks, outlier, scores, blank, distances, alternatives)
