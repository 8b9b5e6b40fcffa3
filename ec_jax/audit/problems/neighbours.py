"""Finds each point's nearest neighbours: exactly in small sets, and with a FAISS index in large ones."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ec_jax.detection.scaling import iterate_subspace

NUM_NEIGHBOURS = 10
_MAX_EXACT_MULTIPLICATIONS = 2**33
_SKETCH_WIDTH = 48
_BLOCK_CELLS = 2**20


class PointSet(NamedTuple):
    """Some rows of a matrix, shifted and scaled. They are converted a block at a time, so it is never copied whole."""

    matrix: np.ndarray
    rows: np.ndarray
    centre: np.ndarray | float = 0.0
    scale: np.ndarray | float = 1.0

    def get_vectors(self, indices: np.ndarray | slice) -> np.ndarray:
        values = self.matrix[self.rows[indices]].astype(np.float32, copy=False)
        values -= self.centre
        values /= self.scale
        return values

    def iter_blocks(self, width: int = 0) -> Iterator[slice]:
        """Yields slices that are short enough for the caller to hold `width` numbers for each point."""
        step = 1 + _BLOCK_CELLS // max(width, self.matrix.shape[1])
        return (slice(start, start + step) for start in range(0, len(self.rows), step))

    def sample_vectors(self) -> np.ndarray:
        return self.get_vectors(np.s_[:: 1 + len(self.rows) // min(4096, 2**23 // self.matrix.shape[1])])


def _project_points(points: PointSet) -> np.ndarray:
    """Returns the points' leading principal components, in which copies are still neighbours."""
    if points.matrix.shape[1] <= _SKETCH_WIDTH:
        return points.get_vectors(np.s_[:])
    sample = points.sample_vectors()
    sample -= sample.mean(0)
    axes = np.random.default_rng(0).standard_normal((sample.shape[1], _SKETCH_WIDTH), np.float32)
    axes = iterate_subspace(lambda: [sample.T], axes, 4)
    return np.concatenate([points.get_vectors(block) @ axes for block in points.iter_blocks()])


def _search_index(points: PointSet, count: int) -> np.ndarray:
    """Returns the nearest points `[n, count]`, with the point itself, or -1 where the index found too few."""
    import faiss

    size = len(points.rows)
    is_small = size**2 * points.matrix.shape[1] <= _MAX_EXACT_MULTIPLICATIONS
    vectors = np.ascontiguousarray(points.get_vectors(np.s_[:]) if is_small else _project_points(points))
    width = vectors.shape[1]
    if size**2 * max(width, _SKETCH_WIDTH) <= _MAX_EXACT_MULTIPLICATIONS:
        return faiss.knn(vectors, vectors, count)[1]
    index = faiss.IndexIVFFlat(faiss.IndexFlatL2(width), width, 2 * math.isqrt(size))
    index.cp.niter = 6
    index.cp.max_points_per_centroid = 48
    index.nprobe = 4
    index.train(vectors)
    index.add(vectors)
    return index.search(vectors, count)[1]


class NeighbourGraph(NamedTuple):
    """Both fields are `[n, k]`, nearest first."""

    indices: np.ndarray
    distances: np.ndarray

    def find_close_pairs(self, ratio: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns both indices and the distance of each pair within `ratio` of its points' neighbourhood radius.

        A fixed threshold fails: two images of plain trousers are closer than a photo and its downscaled copy.
        """
        radius = self.distances[:, -1]
        first, rank = np.nonzero(self.distances < ratio * np.sqrt(radius[:, None] * radius[self.indices]))
        return first, self.indices[first, rank], self.distances[first, rank]


def build_neighbour_graph(points: PointSet) -> NeighbourGraph:
    """Returns up to `NUM_NEIGHBOURS` neighbours for each of at least two points, with their exact distances."""
    indices = _search_index(points, min(NUM_NEIGHBOURS + 1, len(points.rows)))
    # Where the index found too few, arbitrary points are used. They can only widen the neighbourhood.
    rows, ranks = np.nonzero(indices < 0)
    indices[rows, ranks] = (rows + ranks) % len(indices)
    distances = np.empty(indices.shape, np.float32)
    matrix = np.asarray(points.matrix)
    weights = np.ones(points.matrix.shape[1], np.float32) / points.scale
    for block in points.iter_blocks(8 * indices.shape[1] * matrix.shape[1]):  # These blocks fit the processor's cache.
        differences = matrix[points.rows[indices[block]]].astype(np.float32, copy=False)
        differences -= matrix[points.rows[block], None]
        differences *= weights
        distances[block] = np.sqrt(np.vecdot(differences, differences))
    distances[indices == np.arange(len(indices))[:, None]] = np.inf
    order = distances.argsort(1, kind="stable")[:, :-1]
    indices, distances = (np.take_along_axis(array, order, 1) for array in (indices, distances))
    return NeighbourGraph(indices, np.nan_to_num(distances, posinf=0))
