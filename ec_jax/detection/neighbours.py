"""Cross-validated nearest neighbours: each example is scored by the labels of its neighbours in the other folds."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse, spatial

from ec_jax.detection.folds import FoldedDataset
from ec_jax.detection.parameters import PARAMS
from ec_jax.detection.scaling import split_logit_rows, split_rows

_MAX_REFERENCES = 16_384
_MAX_KD_TREE_WIDTH = 8  # In more dimensions, comparing all pairs is faster.


def find_nearest(queries: np.ndarray, references: np.ndarray, count: int, *, tolerance: float = 0) -> np.ndarray:
    """Returns the indices `[queries, count]` of the nearest `references` in order, to a relative `tolerance`."""
    if references.shape[1] <= _MAX_KD_TREE_WIDTH:
        tree = spatial.KDTree(references, leafsize=32, balanced_tree=False)
        return tree.query(queries, np.arange(count) + 1, eps=tolerance)[1]
    half_norms = np.square(references).sum(1) / 2
    blocks = []
    for rows in split_rows(len(queries), len(references)):
        distances = half_norms - queries[rows] @ references.T
        nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
        blocks.append(np.take_along_axis(nearest, np.take_along_axis(distances, nearest, 1).argsort(1), 1))
    return np.concatenate(blocks)


def count_votes(data: FoldedDataset, fold: slice, rows: slice, num_classes: int, limit: int) -> sparse.csr_array:
    """Returns the rank-weighted votes `[rows, num_classes]` for some `rows` of `fold`, among `limit` references."""
    references = data.get_training_rows(fold, limit)
    size = rows.stop - rows.start
    count = min(PARAMS.num_neighbours, len(references))
    if not count or not size:
        return sparse.csr_array((size, num_classes), dtype=np.float32)
    nearest = references[find_nearest(data.features[rows], data.features[references], count, tolerance=1)]
    weights = data.weights[nearest] / np.arange(2, count + 2, dtype=np.float32)
    weights /= weights.sum(1, keepdims=True)
    entries = weights.ravel(), data.labels[nearest].ravel(), count * np.arange(size + 1)
    return sparse.csr_array(entries, shape=(size, num_classes))


class NeighbourVotes:
    """Votes with the given labels. A neighbour's corrected label would depend on the example being scored."""

    def __init__(self, data: FoldedDataset, num_classes: int) -> None:
        self._folds = data.folds
        votes = [count_votes(data, fold, fold, num_classes, _MAX_REFERENCES) for fold in data.folds]
        self._votes = sparse.vstack(votes, "csr")

    def compute_logits(self, targets: sparse.csr_array) -> Iterator[np.ndarray]:
        """Yields the logarithms of the smoothed votes."""
        num_classes = targets.shape[1]
        for fold in self._folds:
            for rows in split_logit_rows(fold, num_classes):
                yield np.log(self._votes[rows].toarray() + 1 / (PARAMS.num_neighbours * num_classes**0.5))
