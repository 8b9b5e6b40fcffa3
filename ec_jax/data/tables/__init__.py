"""Readers for tables and label lists. pandas is imported on first use, because most training runs read no table."""

from ec_jax.data.tables.reader import is_table_file, read_lines, read_table
from ec_jax.data.tables.table import LABEL_HEADERS, MissingColumnError, Table

__all__ = ["LABEL_HEADERS", "MissingColumnError", "Table", "is_table_file", "read_lines", "read_table"]
