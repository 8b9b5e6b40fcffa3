"""Data set readers, selected by `data.name`."""

from ec_jax.data.readers.registry import read_dataset

__all__ = ["read_dataset"]
