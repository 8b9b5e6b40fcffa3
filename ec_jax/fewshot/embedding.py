"""Dimension reduction for an episode: from its Gram matrix `[n, n]` to orthonormal columns `[n, dimensions]`."""

import jax.numpy as jnp
from jax import Array, lax


def normalise_rows(features: Array) -> Array:
    """L2-normalises each row."""
    return features / jnp.maximum(jnp.linalg.norm(features, axis=1, keepdims=True), 1e-30)


def centre_gram_matrix(gram: Array) -> Array:
    """Returns the Gram matrix of the same points after their mean is subtracted."""
    return gram - gram.mean(0, keepdims=True) - gram.mean(1, keepdims=True) + gram.mean()


def compute_pca(gram: Array, dimensions: int) -> Array:
    """Returns the leading principal components with unit norm. Those beyond the rank of the points are zero."""
    values, vectors = jnp.linalg.eigh(centre_gram_matrix(gram))
    return (vectors * (values > 1e-5 * values[-1])[None])[:, -dimensions:]


def compute_lle(gram: Array, dimensions: int) -> Array:
    """Returns the locally linear embedding (Roweis and Saul 2000) on 5 neighbours, regularised as in scikit-learn."""
    size = len(gram)
    num_neighbours = min(5, size - 1)
    rows = jnp.arange(size)
    identity = jnp.eye(size, dtype=gram.dtype)
    _, nearest = lax.top_k(jnp.where(identity > 0, -jnp.inf, 2 * gram - jnp.diag(gram)[None]), num_neighbours)
    cross = gram[rows[:, None], nearest]
    local = gram[nearest[:, :, None], nearest[:, None]] - cross[:, None] - cross[:, :, None]
    local += jnp.diag(gram)[:, None, None]
    ridge = 1e-3 * jnp.trace(local, axis1=1, axis2=2) + 1e-6
    local += ridge[:, None, None] * jnp.eye(num_neighbours, dtype=gram.dtype)[None]
    weights = jnp.linalg.solve(local, jnp.ones((size, num_neighbours, 1), gram.dtype))[..., 0]
    residual_map = identity.at[rows[:, None], nearest].add(-weights / weights.sum(1, keepdims=True))
    # The constant vector has eigenvalue 0 but carries no information. Adding a multiple of 11ᵀ raises its eigenvalue
    # to 4, so that it is not among the smallest.
    return jnp.linalg.eigh(residual_map.T @ residual_map + 4 / size)[1][:, :dimensions]


def reduce_dimensions(gram: Array, reduction: str, dimensions: int) -> Array:
    """Returns the features for ICI's path by the `reduction` `lle` or `pca`, with at most n - 2 dimensions."""
    return (compute_lle if reduction == "lle" else compute_pca)(gram, min(dimensions, max(len(gram) - 2, 1)))
