"""Encodes the columns of a table as a feature matrix."""

from ec_jax.features.columns.api import EncodedTable, encode_columns

__all__ = ["EncodedTable", "encode_columns"]
