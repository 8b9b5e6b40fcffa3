"""Encoders from parsed columns to features. A fitted model stores them, to encode new rows identically."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ec_jax.data.labels import normalise_label
from ec_jax.features.columns.kinds import ParsedColumn, parse_column_as


class ColumnEncoder(NamedTuple):
    """The encoding of one column. The fields are stored as JSON, and the first three are those of `ParsedColumn`."""

    kind: str
    dated: bool = False
    samples: Sequence[str] = ()
    categories: Sequence[str] = ()
    """The one-hot categories, with "" for a missing cell. Any other category is encoded as zeros."""
    offset: float = 0.0
    """Subtracted from numbers, because float32 cannot resolve a small range far from zero."""
    medians: Sequence[float] = ()
    """The values imputed for missing numbers."""
    marks_missing: bool = False
    """Whether an indicator feature for missing numbers is appended."""

    @classmethod
    def from_column(cls, column: ParsedColumn, max_categories: int) -> Self:
        if column.kind == "text":
            return cls("text")
        if column.kind == "categories":
            counts = np.bincount(column.values + 1)
            kept = np.sort(np.argsort(-counts, kind="stable")[: min(max_categories, np.count_nonzero(counts))])
            names = [("", *column.names)[k] for k in kept.tolist()]
            return cls("categories", categories=names[1:] if np.count_nonzero(counts) == 2 else names)
        offset = 0.0
        if column.kind == "numbers":
            low = np.fmin.reduce(column.values)
            offset = float(low) if column.dated or abs(low) > 1000 * (np.fmax.reduce(column.values) - low) else 0.0
        values = column.values.reshape(len(column.values), -1)
        sample = values[:: 1 + values.size // 2**20]
        medians = np.nanmedian(np.where(np.isnan(sample).all(0), offset, sample), axis=0) - offset
        has_missing = bool(np.isnan(values).any())
        return cls(column.kind, column.dated, column.samples, (), offset, medians.tolist(), has_missing)

    @property
    def width(self) -> int:
        return len(self.categories) + len(self.medians) + self.marks_missing

    def encode_rows(self, column: ParsedColumn, rows: np.ndarray | slice) -> np.ndarray:
        """Returns the features `[rows, width]` of a `column` that is not text."""
        values = column.values[rows]
        if self.kind == "categories":
            # An id column with missing values is read as floats, so `3` must match `3.0`.
            indices = {normalise_label(name): k for k, name in enumerate(self.categories)}
            codes = np.array([indices.get(normalise_label(name), -1) for name in (*column.names, "")])
            return codes[values][:, None] == np.arange(len(self.categories))
        values = values.reshape(len(values), -1)
        values = values - self.offset if self.offset else values
        missing = np.isnan(values)
        if missing.any():
            values = np.where(missing, np.array(self.medians, values.dtype)[None], values)
        return np.hstack([values, missing.any(1, keepdims=True)]) if self.marks_missing else values


def embed_text_columns(columns: Sequence[ParsedColumn], rows: np.ndarray | slice, model: str) -> np.ndarray:
    """Embeds the concatenated texts of `columns` for each of `rows`."""
    from ec_jax.features.text_embedding import embed_texts

    texts = [np.array([*column.names, ""], object)[column.values[rows]] for column in columns]
    return embed_texts([". ".join(filter(None, row)) for row in zip(*texts, strict=True)], model)


class TableEncoder(NamedTuple):
    """The encoders of all used columns. Texts come last, shortest first, because `text_model` truncates its input."""

    rules: Mapping[str, ColumnEncoder]
    text_model: str

    def to_dict(self) -> dict[str, Any]:
        return {"rules": {name: rule._asdict() for name, rule in self.rules.items()}, "text_model": self.text_model}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        return cls({name: ColumnEncoder(**rule) for name, rule in values["rules"].items()}, values["text_model"])

    def encode_parsed_columns(self, columns: Mapping[str, ParsedColumn]) -> np.ndarray:
        """Returns finite features, `float32[n, d]`."""
        rules = self.rules.items()
        parts = [rule.encode_rows(columns[name], slice(None)) for name, rule in rules if rule.kind != "text"]
        if texts := [columns[name] for name, rule in rules if rule.kind == "text"]:
            parts.append(embed_text_columns(texts, slice(None), self.text_model))
        features = np.empty((len(parts[0]), sum(part.shape[1] for part in parts)), np.float32)
        for start in range(0, len(features), 8192):  # Writing whole columns would miss the CPU cache on every row.
            block = slice(start, start + 8192)
            np.concatenate([part[block] for part in parts], axis=1, out=features[block], casting="unsafe")
        return features

    def encode_new_rows(self, series: Mapping[str, Any]) -> np.ndarray:
        """Returns the features of another table, given a pandas series for every name in `rules`."""
        columns = {
            name: parse_column_as(series[name], rule.kind, rule.dated, rule.samples, len(rule.medians))
            for name, rule in self.rules.items()
        }
        return self.encode_parsed_columns(columns)
