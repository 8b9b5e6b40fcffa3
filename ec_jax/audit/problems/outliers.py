"""Scores outliers by their distances to their nearest neighbours and to the class centroids."""

from typing import NamedTuple

import numpy as np

from ec_jax.audit.problems.neighbours import NeighbourGraph, PointSet

_EMBEDDING_THRESHOLD = 3.0
_LOW_DIMENSION_THRESHOLD = 6.0
"""Higher, because distances in few dimensions are skewed even for normally distributed features."""
_MAX_OUTLIER_FRACTION = 0.02


class CentroidDistances(NamedTuple):
    """Each point's distances to the class centroids. All fields have shape `[n]`."""

    to_nearest_class: np.ndarray
    to_given_class: np.ndarray
    alternative_class: np.ndarray
    """The class with the nearest centroid, excluding the given class."""


def compute_centroid_distances(points: PointSet, codes: np.ndarray, num_classes: int) -> CentroidDistances:
    """Compares `points` with the centroids of the classes in `codes[n]`, where -1 marks an unlabelled point."""
    from scipy.sparse import csr_array

    labelled = codes >= 0
    centroids = np.zeros((num_classes, points.matrix.shape[1]), np.float32)
    for block in points.iter_blocks():
        classes, inverse = np.unique(codes[block].clip(0), return_inverse=True)
        membership = csr_array((labelled[block].astype(np.float32), (inverse, np.arange(len(inverse)))))
        centroids[classes] += membership @ points.get_vectors(block)
    class_sizes = np.bincount(codes[labelled], minlength=num_classes)
    centroids /= class_sizes.clip(1)[:, None]
    squared_norms = np.where(class_sizes > 0, np.square(centroids).sum(1), np.inf).astype(np.float32)
    result = CentroidDistances(np.empty(len(codes)), np.empty(len(codes)), np.empty(len(codes), int))
    for block in points.iter_blocks(num_classes):
        vectors = points.get_vectors(block)
        squared = np.einsum("ij,ij->i", vectors, vectors)[:, None] + squared_norms - 2 * (vectors @ centroids.T)
        squared = squared.clip(0)
        given = np.arange(len(vectors)), codes[block]
        result.to_nearest_class[block] = np.sqrt(squared.min(1))
        result.to_given_class[block] = np.sqrt(squared[given])
        squared[given] = np.inf
        result.alternative_class[block] = squared.argmin(1)
    return result


def _compute_robust_z_scores(values: np.ndarray) -> np.ndarray:
    """Estimates the scale from the 90th percentile (z = 1.28), so that up to 10% of `values` may be outliers."""
    median, upper = np.quantile(values, [0.5, 0.9], method="lower")
    return np.nan_to_num((values - median) / max((upper - median) / 1.28, median / 100, 1e-6), posinf=0)


def compute_outlier_scores(graph: NeighbourGraph, centroids: CentroidDistances) -> np.ndarray:
    """Returns the larger of two z-scores: of the mean neighbour distance, and of the nearest centroid's distance.

    The first detects isolated outliers. The second detects clustered outliers, which are each other's neighbours.
    """
    neighbour_scores = _compute_robust_z_scores(graph.distances.mean(1))
    return np.maximum(neighbour_scores, _compute_robust_z_scores(centroids.to_nearest_class.clip(max=1e30))).clip(0)


def select_outliers(scores: np.ndarray, *, is_embedding: bool) -> np.ndarray:
    """Returns the mask of outliers. Their number is capped, because real features have heavy tails."""
    max_count = max(10, int(_MAX_OUTLIER_FRACTION * len(scores)))
    cutoff = np.sort(scores)[-max_count - 1] if max_count < len(scores) else 0
    return scores > max(_EMBEDDING_THRESHOLD if is_embedding else _LOW_DIMENSION_THRESHOLD, cutoff)
