"""Converts between pytrees of arrays and the flat dictionaries in which they are saved."""

import functools

import jax
import numpy as np

from ec_jax.runtime.sharding import PyTree

Arrays = dict[str, np.ndarray]
_format_path = functools.partial(jax.tree_util.keystr, simple=True, separator=".")


def flatten_tree(tree: PyTree) -> Arrays:
    """Maps each leaf's dotted path, such as `head.kernel`, to the leaf."""
    return {_format_path(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def unflatten_tree(arrays: Arrays, like: PyTree) -> PyTree:
    """Inverts `flatten_tree`. The result has the structure of the pytree `like`."""
    return jax.tree.map_with_path(lambda path, _: arrays[_format_path(path)], like)
