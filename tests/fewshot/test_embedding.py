"""Dimension reduction, against scikit-learn."""

import jax
import numpy as np
import scipy.linalg
from sklearn.manifold import LocallyLinearEmbedding
from sklearn.preprocessing import normalize

from ec_jax.fewshot import embedding


def test_compute_lle_spans_the_scikit_learn_embedding():
    points = normalize(np.random.default_rng(0).standard_normal((60, 12)))
    expected = LocallyLinearEmbedding(n_neighbors=5, n_components=5, eigen_solver="dense").fit_transform(points)
    actual = jax.jit(embedding.compute_lle, static_argnums=1)(np.float32(points @ points.T), 5)
    assert scipy.linalg.subspace_angles(actual, expected).max() < 0.01
