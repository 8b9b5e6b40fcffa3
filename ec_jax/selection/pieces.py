"""Computes SPR's score Z for a large data set by splitting it into small problems (Wang et al. 2022).

The classes are divided into groups of about ten, and each group's examples into pieces of a few hundred. Each piece
has a separate regularisation path. Array shapes depend only on the numbers of examples and classes, so new labels
never cause a recompilation.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ec_jax.selection.arrays import plan_blocks, shard_first_axis
from ec_jax.selection.path import build_linear_problem, compute_orthonormal_basis
from ec_jax.selection.solver import Grid, solve_path

_CLASSES_PER_GROUP = 10
_MAX_PIECE_SIZE = 375
_CPU_BLOCK_SIZE = 32
"""The number of pieces that a device solves as one batch. It bounds memory, and the wait for the slowest piece."""
_MAX_COMPONENTS = 256
_MAX_PCA_SAMPLES = 16_384
_GRID = Grid(num_lambdas=40, smallest=0.01, tolerance=0.01)


class PrincipalComponents(NamedTuple):
    """Features projected onto their principal axes: `scores[n, width]` and `mean[width]`.

    Rows are centred only when gathered. Otherwise XLA would make a centred copy of all rows for each use.
    """

    scores: Array
    mean: Array

    def gather_rows(self, rows: Array) -> Array:
        """Returns the centred scores at the indices `rows`, sharded along the first axis of `rows`."""
        return self.scores[shard_first_axis(rows, self.scores)] - jnp.expand_dims(self.mean, range(rows.ndim))


def _compute_top_eigenvectors(covariance: Array, count: int) -> Array:
    return jnp.linalg.eigh(covariance)[1][..., ::-1][..., :count]


def compute_principal_components(features: Array, among: Array) -> PrincipalComponents:
    """Fits PCA to a sample of the rows in the mask `among`, scaled so that their mean squared centred norm is 1."""
    stride = math.ceil(len(features) / _MAX_PCA_SAMPLES)
    sample = features[::stride]
    mask = among[::stride, None]
    size = jnp.maximum(mask.sum(), 1)
    mean = jnp.where(mask, sample, 0).sum(0, keepdims=True) / size
    centred = jnp.where(mask, sample - mean, 0)
    largest = jnp.abs(centred).max()
    scale = jnp.where(largest > 0, 1 / largest, 0)  # Rescale to at most 1, so that squares cannot overflow.
    covariance = (scale * centred).T @ (scale * centred) / size
    axes = _compute_top_eigenvectors(covariance, _MAX_COMPONENTS)
    axes *= scale * lax.rsqrt(jnp.maximum(jnp.vdot(axes, covariance @ axes), 1e-30))
    return PrincipalComponents(features @ axes, (mean @ axes)[0])


def group_classes(prototypes: Array) -> tuple[Array, Array, int]:
    """Divides the classes into groups of about ten dissimilar ones, by their `prototypes[c, width]`.

    Each group is filled greedily, with the class whose prototype has the least total cosine similarity to its members.
    Returns each class's group, each class's index within its group, and the number of groups.
    """
    num_classes = len(prototypes)
    num_groups = max(1, round(num_classes / _CLASSES_PER_GROUP))
    groups = jnp.arange(num_classes) * num_groups // num_classes
    indices = jnp.arange(num_classes) - jnp.searchsorted(groups, groups)
    if num_groups == 1:
        return groups, indices, 1
    prototypes /= jnp.maximum(jnp.linalg.norm(prototypes, axis=1, keepdims=True), 1e-30)

    def select_class(state: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], Array]:
        similarity, assigned = state
        similarity = jnp.where(index == 0, 0, similarity)
        selected = jnp.where(assigned, jnp.inf, similarity).argmin()
        return (similarity + prototypes @ prototypes[selected], assigned.at[selected].set(True)), selected

    _, order = lax.scan(select_class, (jnp.zeros_like(prototypes[:, 0]), jnp.zeros(num_classes, bool)), indices)
    inverse_order = jnp.argsort(order)
    return groups[inverse_order], indices[inverse_order], num_groups


def rank_within_groups(groups: Array, num_groups: int, *keys: Array) -> Array:
    """Returns each example's zero-based rank within its group, when sorted by `keys`."""
    order = jnp.lexsort((*keys[::-1], groups))
    sizes = jnp.bincount(groups, length=num_groups)
    position = jnp.zeros_like(order).at[order].set(jnp.arange(len(order)), unique_indices=True)
    return position - (jnp.cumsum(sizes) - sizes)[groups]


def _assign_pieces(groups: Array, num_groups: int, labels: Array, key: Array, like: Array) -> tuple[Array, Array]:
    """Returns the row indices `[blocks, pieces, rows]`, padded with n, and each example's flat index in that array.

    A group's m examples are sorted by label and assigned round-robin to ⌈m / piece_size⌉ pieces, so the pieces are
    stratified and of nearly equal size. Examples with `groups == num_groups` are omitted.
    """
    size = len(labels)
    piece_size = min(_MAX_PIECE_SIZE, size)
    num_blocks, block_size = plan_blocks(size // piece_size + num_groups, _CPU_BLOCK_SIZE, like)
    num_slots = num_blocks * block_size * piece_size
    rank = rank_within_groups(groups, num_groups + 1, labels, jax.random.bits(key, (size,)))
    piece_counts = -(-jnp.bincount(groups, length=num_groups + 1)[:-1] // piece_size)
    first_piece = (jnp.cumsum(piece_counts) - piece_counts)[groups]
    row, piece = jnp.divmod(rank, jnp.maximum(piece_counts[groups], 1))
    slots = jnp.where(groups < num_groups, (first_piece + piece) * piece_size + row, num_slots)
    rows = jnp.full(num_slots, size).at[slots].set(jnp.arange(size), mode="drop")
    return rows.reshape(num_blocks, block_size, piece_size), slots


def _solve_piece(x: Array, valid: Array, targets: Array) -> tuple[Array, Array]:
    # Use at most one component per four examples. With more, a small piece would fit its wrong labels too.
    x = x * (jnp.arange(x.shape[1]) < jnp.maximum(valid.sum() // 4, 1))[None]
    basis, _ = compute_orthonormal_basis(jnp.concatenate([x, valid[:, None]], axis=1))
    path = solve_path(build_linear_problem(basis, targets * valid[:, None]), valid, _GRID)
    return path.entry, path.converged


def compute_entry_values(
    components: PrincipalComponents, labels: Array, num_classes: int, among: Array, key: Array
) -> tuple[Array, Array]:
    """Returns each example's `Path.entry` in its piece, or 0 outside the mask `among`, and whether all converged."""
    size, width = components.scores.shape
    dtype = components.scores.dtype
    masked_labels = jnp.where(among, labels, num_classes)
    class_sums = jax.ops.segment_sum(components.scores, masked_labels, num_classes)
    class_sizes = jax.ops.segment_sum(jnp.ones(size, dtype), masked_labels, num_classes)
    class_groups, class_indices, num_groups = group_classes(class_sums - jnp.outer(class_sizes, components.mean))
    group_size = math.ceil(num_classes / num_groups)
    groups = jnp.where(among, class_groups[labels], num_groups)
    blocks, slots = _assign_pieces(groups, num_groups, labels, key, components.scores)

    def gather_block(rows: Array) -> tuple[Array, Array, Array]:
        valid = rows < size
        piece_groups = jnp.where(valid[:, 0], groups[rows[:, 0]], 0)
        return jnp.where(valid[..., None], components.gather_rows(rows), 0), valid, piece_groups

    def accumulate_scatter(total: Array, rows: Array) -> tuple[Array, None]:
        x, valid, piece_groups = gather_block(rows)
        sums = x.sum(1, keepdims=True)
        scatter = x.mT @ x - sums.mT @ sums / jnp.maximum(valid.sum(1), 1)[:, None, None]
        return total.at[piece_groups].add(scatter), None

    if num_groups == 1:  # The leading global components are already the group's components.
        components = PrincipalComponents(components.scores[:, :group_size], components.mean[:group_size])
    else:
        scatters, _ = lax.scan(accumulate_scatter, jnp.zeros((num_groups, width, width), dtype), blocks)
        # Factorise sequentially, because a batch can deadlock: see `compute_orthonormal_basis`.
        group_axes = lax.map(lambda scatter: _compute_top_eigenvectors(scatter, group_size), scatters)

    def solve_block(rows: Array) -> tuple[Array, Array]:
        x, valid, piece_groups = gather_block(rows)
        x = x @ group_axes[piece_groups] if num_groups > 1 else x
        return jax.vmap(_solve_piece)(x, valid, jax.nn.one_hot(class_indices[labels[rows]], group_size, dtype=dtype))

    entry, converged = lax.map(solve_block, blocks)
    return jnp.where(among, entry.reshape(-1)[slots], 0), converged.all()
