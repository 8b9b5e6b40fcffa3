"""Selects the k smallest values without sorting.

A sort gathers a sharded array onto every device, and on a CPU takes half a second for a million values. A radix
select finds the k-th value bit by bit instead, in 32 passes that each need only an elementwise comparison and a sum.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ec_jax.selection.arrays import convert_array_arguments


def check_vectors(**arrays: ArrayLike) -> None:
    """Raises ValueError unless all arguments have the same shape `[n]`."""
    shapes = {name: jnp.shape(array) for name, array in arrays.items()}
    if len(set(shapes.values())) > 1 or any(len(shape) != 1 for shape in shapes.values()):
        raise ValueError(f"Expected vectors of equal length, got the shapes {shapes}.")


def fraction_to_count(fraction: ArrayLike, among: ArrayLike, name: str = "fraction") -> Array:
    """Returns `fraction` of the size of the mask `among`, rounded. It is at least 1 if both are positive."""
    if isinstance(fraction, int | float) and not 0 <= fraction <= 1:
        raise ValueError(f"{name} must be between 0 and 1, got {fraction}.")
    size = jnp.count_nonzero(among)
    count = jnp.where(fraction == 1, size, jnp.round(fraction * size).astype(size.dtype))
    return jnp.clip(count, jnp.greater(fraction, 0).astype(size.dtype), size)


def _encode_sort_key(values: Array) -> Array:
    """Maps `values` to uint32 codes that sort in the same order, with NaN last and -0.0 equal to 0.0."""
    sign = jnp.uint32(1 << 31)
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return lax.bitcast_convert_type(values.astype(jnp.int32), jnp.uint32) ^ sign
    bits = lax.bitcast_convert_type(values.astype(jnp.float32), jnp.uint32)
    codes = jnp.where(bits > sign, ~bits, bits | sign)
    return jnp.where(jnp.isnan(values), ~jnp.uint32(0), codes)


@convert_array_arguments
@jax.jit
def smallest(keys: Sequence[Array], count: ArrayLike, *, among: Array, groups: Array | None = None) -> Array:
    """Selects exactly `count` examples with the smallest keys, or all of `among` if it has fewer.

    The result equals that of a stable sort, but the arrays stay sharded and `count` may be traced.

    Args:
        keys: sort keys, each `[n]`, compared as 32-bit values with NaN last. Later keys break ties in earlier ones,
            and the row index breaks any that remain.
        count: the number to select. With `groups`, it is `int[num_groups]`: the count for each group.
        among: `bool[n]`, the examples to choose from.
        groups: `int[n]` from 0 to `num_groups - 1`, to choose within each group separately.

    Returns:
        `bool[n]`, true for the selected examples.

    Examples:
        >>> import numpy as np
        >>> smallest([np.array([3.0, 1.0, 2.0, 1.0])], 3, among=np.ones(4, bool)).tolist()
        [False, True, True, True]
    """
    check_vectors(among=among, **{f"keys[{i}]": key for i, key in enumerate(keys)})
    count = jnp.asarray(count, jnp.int32)

    def count_per_group(mask: Array) -> Array:
        if groups is None:
            return mask.sum(dtype=jnp.int32)
        return jax.ops.segment_sum(mask.astype(jnp.int32), groups, len(count))

    def broadcast_to_examples(bound: Array) -> Array:
        return bound if groups is None else bound[groups]

    def apply_sort_key(masks: tuple[Array, Array], bits: Array) -> tuple[tuple[Array, Array], None]:
        """Selects the tied examples with `bits` below the threshold. Those equal to it remain tied for the next key."""
        selected, tied = masks
        remaining = count - count_per_group(selected)

        def set_bound_bit(bound: Array, bit: Array) -> tuple[Array, None]:
            fits = count_per_group(tied & (bits < broadcast_to_examples(bound | bit))) <= remaining
            return jnp.where(fits, bound | bit, bound), None

        powers = jnp.uint32(1 << 31) >> jnp.arange(32, dtype=jnp.uint32)
        bound = broadcast_to_examples(lax.scan(set_bound_bit, jnp.zeros_like(count, jnp.uint32), powers)[0])
        return (selected | (tied & (bits < bound)), tied & (bits == bound)), None

    among = among.astype(bool)
    # Keys outside the mask do not matter; masking them gives every key the same sharding.
    codes = jnp.stack([jnp.where(among, _encode_sort_key(key), 0) for key in (*keys, jnp.arange(len(among)))])
    (selected, _), _ = lax.scan(apply_sort_key, (jnp.zeros_like(among), among), codes)
    return selected


@convert_array_arguments
def small_loss(loss: Array, keep_fraction: ArrayLike, *, among: Array | None = None) -> Array:
    """Selects the examples with the smallest loss.

    Networks tend to fit correct labels before wrong ones, so a small loss suggests a correct label.

    Args:
        loss: `float[n]`, each example's loss. NaN counts as the largest.
        keep_fraction: the fraction of `among` to select, from 0 to 1.
        among: `bool[n]`, the examples to choose from; by default all.

    Returns:
        `bool[n]`, true for the selected examples.

    Examples:
        >>> import numpy as np
        >>> small_loss(np.array([0.1, 2.0, 0.3, 5.0]), 0.5).tolist()
        [True, False, True, False]

    References:
        Han et al., Co-teaching: Robust Training of Deep Neural Networks with Extremely Noisy Labels, NeurIPS 2018.
        https://arxiv.org/abs/1804.06872
    """
    among = jnp.ones_like(loss, bool) if among is None else among
    return smallest([loss], fraction_to_count(keep_fraction, among, "keep_fraction"), among=among)
