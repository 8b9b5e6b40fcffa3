"""Anchors, transition matrices and the posterior over true classes, for every estimator of label noise.

The functions accept NumPy or JAX arrays and return the same kind. They take the library from `__array_namespace__`,
so this package does not import jax.
"""
