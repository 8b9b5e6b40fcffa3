"""The model that `ec-jax fit` trains for tables, text and feature vectors."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ec_jax.data import column_roles, tables
from ec_jax.data.arrays import load_vectors
from ec_jax.data.tables import Table
from ec_jax.features.columns.encoding import TableEncoder
from ec_jax.inference.predictions import Predictions, PredictOptions, collect_predictions
from ec_jax.robust.head import RobustHead
from ec_jax.runtime.errors import UserError, format_items
from ec_jax.storage import archive

_BLOCK_SIZE = 16_384


class HeadClassifier(NamedTuple):
    """A head, with the encoder that converts a table's columns to its features."""

    head: RobustHead
    class_names: Sequence[str]
    encoder: TableEncoder | None
    """None if the head was fitted to an array of features."""
    id_column: str | None = None

    def save_model(self, path: Path) -> None:
        metadata = {
            "kind": archive.HEAD_KIND,
            "class_names": list(self.class_names),
            "encoding": self.encoder and self.encoder.to_dict(),
            "id_column": self.id_column,
        }
        archive.write_archive(path, metadata, self.head.arrays)

    @classmethod
    def from_archive(cls, metadata: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        encoder = metadata["encoding"] and TableEncoder.from_dict(metadata["encoding"])
        return cls(RobustHead(arrays), tuple(metadata["class_names"]), encoder, metadata["id_column"])

    def _read_table(self, rows: Any, encoder: TableEncoder) -> Table:
        names = list(encoder.rules)
        string_columns = [name for name, rule in encoder.rules.items() if rule.kind in ("text", "categories")]
        is_single_text = len(names) == len(string_columns) == 1
        if isinstance(rows, pd.DataFrame):
            return Table(Path("The frame"), rows.rename(columns=str))
        if not isinstance(rows, str | os.PathLike):
            if is_single_text and np.array(rows, object).ndim == 1:
                return Table(Path("The list"), pd.DataFrame({names[0]: np.array(rows, object)}))
            raise UserError(f"This model takes a table or a pandas frame with the columns {format_items(names)}.")
        if not (path := Path(rows).expanduser()).is_file():
            expected = "a table or, in Python, a list of texts" if is_single_text else "a table"
            raise UserError(f"{path} is not a file. Give {expected}.")
        if is_single_text and path.suffix.lower() == ".txt":
            return Table(path, pd.DataFrame({names[0]: tables.read_lines(path)}))
        only_header = names[0] if len(names) == 1 else None  # A one-column table is recognised only by its header.
        table = column_roles.read_table_shards([path], only_header, [*string_columns, *filter(None, [self.id_column])])
        # The reader drops a column whose cells are all empty, unless that column is requested.
        if missing := [name for name in names if not table.find_column(name)]:
            return tables.read_table(path, missing, [*string_columns, *column_roles.ID_HEADERS], required=False)
        return table

    def predict(self, rows: Any, *, workers: int = -1, **options: Any) -> Predictions:
        """Classifies new rows, as `ec_jax.predict` describes. It decodes no images, so `workers` has no effect."""
        if self.encoder is None:
            features = load_vectors(rows, len(self.head.arrays["mean"]))
            return self._classify_features(features, np.arange(len(features)).astype(str), options)
        table = self._read_table(rows, self.encoder)
        if missing := [name for name in self.encoder.rules if not table.find_column(name)]:
            raise UserError(f"{table.path} lacks columns that the model was fitted to: {format_items(missing)}.")
        if not len(table.frame):
            raise UserError(f"{table.path} has no rows.")
        columns = {name: table.frame[table.require_column(name)] for name in self.encoder.rules}
        features = self.encoder.encode_new_rows(columns)
        id_column = table.find_column(*filter(None, [self.id_column]), *column_roles.ID_HEADERS)
        use_index = isinstance(rows, pd.DataFrame) and not id_column
        ids = table.frame.index.astype(str).to_numpy() if use_index else column_roles.make_row_ids(table, id_column)
        return dataclasses.replace(self._classify_features(features, ids, options), warnings=table.notes)

    def _classify_features(self, features: np.ndarray, ids: np.ndarray, options: dict[str, Any]) -> Predictions:
        blocks = (features[start : start + _BLOCK_SIZE] for start in range(0, len(features), _BLOCK_SIZE))
        outputs = ((self.head.predict_proba(block), block) for block in blocks)
        return collect_predictions(outputs, ids.tolist(), {}, self.class_names, PredictOptions(**options))
